"""The warnings about how CSV columns were typed. Each says how to get the other reading."""

from collections.abc import Mapping
from shlex import quote

from tfshard.errors import quoted
from tfshard.sources.csv.header import quoted_list
from tfshard.sources.csv.timestamps import USUAL_YEARS
from tfshard.sources.csv.words import NULL_WORDS
from tfshard.sources.text.messages import IN_SCHEMA

_KEEP = f"To keep the text, give the column the type string {IN_SCHEMA}"
_YEARS = f"outside the years {USUAL_YEARS[0]} to {USUAL_YEARS[-1]}"

# By kind, with a place for the names of the columns.
NOTES = {
    "grouped": f"thousands separators were removed from {{}}. {_KEEP}",
    "comma": "commas in {} were read as decimal marks. Add --decimal . to keep such cells as text.",
    "either": "numbers such as 1,234 in {} were read as thousands. Add --decimal , if they are "
    f"fractions. {_KEEP}",
    "points": "numbers such as 1.234 in {} were read as fractions. Add --decimal , if the points "
    "separate thousands.",
    "rounded": "some whole numbers in {} have more digits than a float holds, and were rounded. "
    f"{_KEEP}",
    "tiny": f"some numbers in {{}} are too small for a float, and became 0. {_KEEP}",
    "exponent": f"cells such as 1e5 in {{}} were read as numbers with an exponent. {_KEEP}",
    "plus": f"plus signs in {{}} were dropped, since the cells were read as numbers. {_KEEP}",
    "code": "leading zeros or plus signs in {} were dropped, since the schema asks for numbers.",
    "letters": f"words such as yes and no in {{}} were read as booleans. {_KEEP}",
    "translated": f"the one word in {{}} was read as a spreadsheet's true or false. {_KEEP}",
    "unusual": f"some cells in {{}} were read as dates {_YEARS}. {_KEEP}",
    "offsets": "in times like hh:mm-hh:mm in {}, the second part was read as the offset from "
    f"UTC, not as the end of a range. {_KEEP}",
    "hours": f"a number after the date in {{}} was read as the hour. {_KEEP}",
    "mixed": "{} stayed text, because the cells are numbers or dates of more than one form.",
    "year": "{} stayed text, because the years have two digits. Add --date-order dmy or mdy to "
    "read them as 1969 to 2068.",
    "ids": "{} stayed text, because cells such as 12e4 may be ids. If they are numbers, give the "
    f"column the type float64 {IN_SCHEMA}",
    "codes": f"{{}} stayed text, because as dates all cells would lie {_YEARS}. If they are "
    f"dates, give the column the type date32 {IN_SCHEMA}",
    "ranges": "{} stayed text, because times such as 10:00-11:00 may be ranges. If the second part "
    f"is the offset from UTC, give the column the type timestamp[s, UTC] {IN_SCHEMA}",
    "amounts": "{} stayed text, because the numbers have currency or percent signs. To get "
    "numbers, remove the signs in the file or with --transform.",
    "lists": "{} stayed text, though the cells look like lists. To get lists, give the column a "
    f"type such as list<float32> or list<string> {IN_SCHEMA}",
}


def null_word_warnings(in_text: Mapping[str, int], read_as_missing: int) -> list[str]:
    """Warns of each word that stayed text, though it likely means a missing value.

    The numbers hold a bit for each of NULL_WORDS.
    """
    warnings = []
    for bit, word in enumerate(NULL_WORDS):
        names = [name for name, words in in_text.items() if words >> bit & 1]
        # NA is also Namibia and None a category, but \N is nothing else.
        if names and (read_as_missing >> bit & 1 or word == "\\N"):
            joint = "=" if word.startswith("-") else " "
            warnings.append(
                f"{quoted(word)} stayed text in {quoted_list(names)}, though it means a missing "
                f"value among numbers. Add --null{joint}{quote(word)} to read it as missing in "
                "every column, with or without quotes."
            )
    return warnings
