from tfshard.text_table import table_text


def test_text_is_aligned_left_and_numbers_right_by_their_width_on_screen():
    assert table_text(["name", "rows"], [["名前", "5"], ["abcdef", "12,000"], ["x", ""]]) == (
        "name      rows\n名前         5\nabcdef  12,000\nx"
    )


def test_a_cell_is_never_markup_and_never_controls_the_terminal():
    cells = ["[bold]a[/bold]", "[/]", ":smile:", "a\\", "\x1b[2J\n"]
    shown = table_text(["name"], [[cell] for cell in cells])
    assert shown.splitlines() == ["name", *cells[:-1], "\\x1b[2J\\n"]


def test_a_long_row_stays_on_one_plain_line_whatever_the_environment_says(monkeypatch):
    monkeypatch.setenv("COLUMNS", "20")
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "dumb")
    long = "word " * 2000 + "end"
    assert table_text(["a", "b"], [[long, "1"]]).splitlines()[1:] == [f"{long}  1"]
