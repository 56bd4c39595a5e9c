"""Each text source finds the same encoding in a file that declares none."""

import json

import pytest

from support.read_files import read_files
from tfshard.sources.registered import source_named

SAVE = {
    "csv": lambda texts: "".join(f"{text},x\n" for text in ["text", *texts]),
    "json": lambda texts: "".join(
        json.dumps({"text": t}, ensure_ascii=False) + "\n" for t in texts
    ),
    "lines": lambda texts: "".join(f"{text}\n" for text in texts),
}


@pytest.fixture(params=SAVE)
def read(request, tmp_path):
    """Saves texts as one column. A lone surrogate in them stands for a stray byte."""

    def read(texts, saved_as, copies=1, **options):
        paths = [tmp_path / f"{number}.txt" for number in range(copies)]
        for path in paths:
            path.write_bytes(SAVE[request.param](texts).encode(saved_as, "surrogateescape"))
        result = read_files(source_named(request.param), paths, lenient=True, **options)
        return [row.get("text") for row in result.rows], result

    return read


@pytest.mark.parametrize(
    "texts",
    [
        ["Viñas"],
        ["LÉVÊQUE", "BÈGUE", "ÉTIENNE"],
        ["Etta Borzomì", "Niccolò"],
        ["café €"],
        ["¥ 3", "É 3"],
        ["CRIAÇÃO", "Þórður", "dit\xa0«\xa0ok"],
        ["½ cup", "5°C", "it\u2019s", "§ a"],
        ["Müller"] * 200 + ["plain"] * 200,
    ],
    ids=lambda texts: texts[0],
)
def test_a_few_accents_or_symbols_are_windows_1252(read, texts):
    found, result = read(texts, "cp1252", partition_bytes=100)
    assert found == texts
    assert sum("read as Windows-1252" in warning for warning in result.warnings) == 1


def test_many_files_share_the_warning(read):
    warnings = read(["Zoë"], "cp1252", copies=3)[1].warnings
    [warning] = [warning for warning in warnings if "Windows-1252" in warning]
    assert "2 more of the files" in warning


def test_bytes_that_are_utf8_by_accident_leave_a_file_windows_1252(read):
    found, result = read(["NESCAFÉ®", *["Zoë"] * 200], "cp1252", partition_bytes=30)
    assert (found[1:], result.bad) == (["Zoë"] * 200, [])


def test_a_byte_that_windows_1252_lacks_spoils_only_its_row(read):
    found, result = read(["Jürgen Müller", "a\udc9d", "Zoë Lévy"], "cp1252")
    [(row, fault, _)] = result.bad
    assert (found[::2], row) == (["Jürgen Müller", "Zoë Lévy"], 1)
    assert "not valid cp1252" in fault.reason


def test_utf8_far_below_broken_rows_is_not_garbled(read):
    found, result = read(["Zo\udceb"] * 3000 + ["Zoë"] * 100, "utf-8", partition_bytes=9000)
    assert (found[3000:], len(result.bad)) == (["Zoë"] * 100, 3000)


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("Москва и Петербург", "cp1251"),
        ("Юлия", "cp1251"),
        ("Москва и Петербург", "koi8-r"),
        ("БОЛЬШАКОВА СТЕПАНОВ ДМИТРИЕВ", "cp1251"),
        ("Θεσσαλονίκη και Αθήνα", "cp1253"),
        ("東京都の表", "shift_jis"),
        ("北京是中国的首都", "gbk"),
        ("서울은 한국의 수도입니다", "cp949"),
    ],
)
def test_another_script_is_read_only_as_named(read, text, encoding):
    [(_, fault, _)] = read([text], encoding)[1].bad
    assert "--encoding" in fault.advice
    assert read([text], encoding, encoding=encoding)[0] == [text]


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
@pytest.mark.parametrize(
    "texts", [["a"], ["Zoë", "Юля"], ["東京都の表"] * 900, ["हिन्दी दुनिया"] * 3], ids=len
)
def test_utf16_needs_no_mark(read, texts, encoding):
    assert read(texts, encoding)[0] == texts


def test_stray_zero_bytes_do_not_make_a_file_utf16(read_csv):
    result = read_csv(b"a,b\nba\0a,1b\naa\xe9,\0b\n")
    assert result.columns == {"a": ["ba\0a", "aaé"], "b": ["1b", "\0b"]}


def test_stray_zero_bytes_below_an_accent_do_not_make_a_file_utf16(read_csv):
    result = read_csv(b"Zo\xeb\r\nM\xfcller\r\nit\0\xeb CRIA\0\xc7\xc3O 23\0 caf\xe9s\n")
    assert result.columns == {"Zoë": ["Müller", "it\0ë CRIA\0ÇÃO 23\0 cafés"]}


def test_a_row_in_another_encoding_does_not_turn_numbers_into_text(read_csv):
    result = read_csv("n,x\n5,éé\n".encode() + b"1\xa0234,a\n", lenient=True)
    assert result.good_rows == [(5, "éé")]


@pytest.mark.parametrize(
    "content", [b"n,x\n1\xa0234,a\n5,b\n", "n,x\n1\xa0234,a\n".encode() + b"5,\xc3\n"]
)
def test_types_are_inferred_from_the_decoded_cells(read_csv, content):
    assert read_csv(content, lenient=True).columns["n"][0] == 1234


def test_a_broken_byte_in_a_cell_of_several_lines_makes_one_bad_row(read_csv):
    result = read_csv("a,b\n1,é\n".encode() + b'2,"x\xe9,1\ny,2\nz,3"\n3,ok\n', lenient=True)
    [(_, origin, fault)] = result.faults
    assert (origin.place, result.good_rows) == ("line 3", [(1, "é"), (3, "ok")])
    assert "--encoding" in fault.advice
