"""The words that stand for a missing value or a boolean."""

# Missing in a column of numbers, dates or booleans, and text in a column of text.
MARKERS = (
    *("", "NA", "N/A", "n/a", "#N/A", "#NA", "<NA>", "NaT"),
    *("NULL", "Null", "null", "None", "\\N"),
)
# As MARKERS, but a value among floats.
NANS = ("NaN", "nan", "NAN", "-nan", "-NaN")
NULL_WORDS = (*MARKERS[1:], *NANS)
# Often meant as missing, but only --null makes them so. They earn their column a warning.
PLACEHOLDERS = (
    *("?", "-", "--", "---", ".", "..", "...", "*", "\u2013", "\u2014", "na", "n.a.", "none"),
    *("nil", "missing", "unknown", "Unknown", "#DIV/0!", "#VALUE!", "#REF!", "#NUM!"),
)

# In lower case: the true one, then the false one. Spreadsheets translate the first pair.
TRUE_FALSE = (
    ("true", "false"),
    ("wahr", "falsch"),
    ("vrai", "faux"),
    ("verdadero", "falso"),
    ("verdadeiro", "falso"),
    ("vero", "falso"),
    ("waar", "onwaar"),
)
YES_NO = (("yes", "no"), ("y", "n"))
T_F = (("t", "f"),)
