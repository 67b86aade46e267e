import json
import random
import tracemalloc
from datetime import datetime

import openpyxl
import pyarrow
import pytest
from pyarrow import parquet

from evalkit.catalog.source import DataSource
from evalkit.core.errors import UsageError
from evalkit.data.rows import read_rows

ANSWERS = ["007", "1.10", "NA", "None", "no"]
ROWS = [{"the_question": f"café {n}", "answer": answer} for n, answer in enumerate(ANSWERS)]
CSV = "the_question,answer\n" + "".join(f"{r['the_question']},{r['answer']}\n" for r in ROWS)
JSONL = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in ROWS)
SAVED = {
    "plain.csv": CSV.encode(),
    "mark.csv": CSV.encode("utf-8-sig"),
    "utf16.tsv": CSV.replace(",", "\t").replace("\n", "\r\n").encode("utf-16"),
    "mac.csv": CSV.replace("\n", "\r").encode(),
    "semicolons.csv": ("sep=;\n" + CSV.replace(",", ";")).encode(),
    "title.csv": ('"My quiz, draft 2\n,\n' + CSV).encode(),
    "blanks.csv": CSV.replace("\n", ",,\n\n,,,\n").encode(),
    "padded.csv": CSV.replace(",", ", ").encode(),
    "header.csv": CSV.replace("the_question,answer", " The Question ,ANSWER").encode(),
    "plain.jsonl": JSONL.encode(),
    "windows.jsonl": JSONL.replace("\n", "\r\n\r\n").encode("utf-16"),
    "utf32.jsonl": JSONL.encode("utf-32"),
    "unmarked16.jsonl": JSONL.encode("utf-16-be"),
    "unmarked32.jsonl": JSONL.encode("utf-32-le"),
    "commas.jsonl": JSONL.replace("\n", ",\n").encode(),
    "array.jsonl": json.dumps(ROWS, indent=2).encode(),
    "spread.jsonl": "\n".join(json.dumps(row, indent=2) for row in ROWS).encode(),
    "lines.json": JSONL.encode("utf-8-sig"),
    "wrapped.json": json.dumps({"version": 2, "data": ROWS}).encode(),
}


@pytest.fixture
def read(tmp_path):
    def read(name, content=None, wanted=("the_question", "answer"), **options):
        if content is not None:
            (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return list(read_rows(tmp_path / name, DataSource(**{"path": name} | options), wanted))

    return read


def save_sheets(path, **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append([cell[0] if isinstance(cell, tuple) else cell for cell in row])
            if row and isinstance(row[-1], tuple):
                sheet.cell(sheet.max_row, len(row)).number_format = row[-1][1]
    book.save(path)


@pytest.mark.parametrize("name", SAVED)
def test_a_file_gives_the_same_rows_however_it_was_saved(read, name):
    rows = read(name, SAVED[name])
    assert [{key: row.fields[key] for key in ROWS[0]} for row in rows] == ROWS
    assert [row.digest for row in rows] == [row.digest for row in read("clean.jsonl", JSONL)]


def test_a_code_page_is_named_and_never_guessed(read):
    with pytest.raises(UsageError, match=r"line 2: .*encoding: cp1252"):
        read("a.csv", CSV.encode("cp1252"))
    assert [row.fields for row in read("a.csv", encoding="cp1252")] == ROWS


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"])
def test_a_byte_order_mark_outranks_the_named_code_page(read, encoding):
    rows = read("a.csv", f"\ufeff{CSV}".encode(encoding), encoding="cp1252")
    assert [row.fields for row in rows] == ROWS


def test_a_bad_byte_after_a_byte_order_mark_is_placed_on_its_line(read):
    with pytest.raises(UsageError, match="line 3: this is not UTF-8"):
        read("a.csv", b"\xef\xbb\xbfthe_question,answer\na,1\n\xe9,2\n")


@pytest.mark.parametrize("form", ["{}", "[{}]"])
@pytest.mark.parametrize(
    ("written", "printed"),
    [
        ("1e5", "1e5"),
        ("0.0000001", "0.0000001"),
        ("123456789012345678901234567890", "123456789012345678901234567890"),
        ("NaN", "None"),
        ("-Infinity", "-Infinity"),
        ('"a\tb\nc"', "a\tb\nc"),
        (r'"\ud83d"', "\ud83d"),
    ],
    ids=ascii,
)
def test_json_values_that_strict_parsers_change_or_refuse(read, form, written, printed):
    [row] = read("a.json", form.format(f'{{"answer": {written}}}'), ["answer"])
    assert str(row.fields["answer"]) == printed


def test_a_json_number_prints_as_written_and_still_counts(read):
    answer = read("a.jsonl", '{"answer": 1.10}', ["answer"])[0].fields["answer"]
    assert (str(answer), answer * 2) == ("1.10", 2.2)


def test_rows_keyed_by_their_ids(read):
    rows = read("a.json", '{"7": {"answer": "x"}, "9": {"answer": "y"}}', ["key", "answer"])
    assert [row.fields for row in rows] == [
        {"key": "7", "answer": "x"},
        {"key": "9", "answer": "y"},
    ]


def test_places_count_lines_and_not_rows(read):
    rows = read("a.csv", 'Quiz\nthe_question,answer\n"a\nb",1\n\nc,2\n')
    assert [row.place.rpartition(", ")[2] for row in rows] == ["line 3", "line 6"]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", CSV + "one, two,3\n", "line 7: the row has more cells"),
        ("a.csv", CSV + '"open,3\nb,4\n', "line 7: the row cannot be read"),
        ("a.csv", "answer,the_question,answer\n1,a,2", "two columns are named 'answer'"),
        ("a.csv", "Answer,the_question,ANSWER\n1,a,2", "could be 'Answer' or 'ANSWER'"),
        ("a.csv", b"PK\x03\x04", "an xlsx or zip file"),
        ("a.jsonl", JSONL + '{"answer": "cu', "line 6: not valid JSON"),
        (
            "a.jsonl",
            JSONL + '{"answer": 1, "answer": 2}',
            "line 6: the key 'answer' is there twice",
        ),
        ("a.jsonl", JSONL + "7", "line 6: a row should be an object"),
        ("a.jsonl", f"```json\n{JSONL}```", "line 1: .*Remove the ``` lines"),
        ("a.jsonl", f"// Sums\n{JSONL}", "line 1: .*Remove the // comment"),
        ("a.jsonl", JSONL + '{"answer": 1,}', "line 6: .*comma"),
        ("a.json", json.dumps(ROWS)[:-1], "cut short"),
        ("a.json", '{"a":' * 5000, "nested too deeply"),
        ("a.parquet", "text", "not a readable Parquet file"),
        ("a.xlsx", "text", "not a readable workbook"),
        ("a.txt", "text", "set `data.format`"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_a_broken_file_is_refused_with_the_cause(read, name, content, message):
    with pytest.raises(UsageError, match=message):
        read(name, content)


def test_a_sheet_gives_its_cells_as_shown_but_unrounded(read, tmp_path):
    cells = [(7, "000"), (1.1, "0.00"), (0.125, "0.00"), (0.5, "0%"), 0.1 + 0.2, 100, "NA"]
    cells += [True, datetime(2024, 1, 2)]
    quiz = [["My quiz"], [], ["The Question", "Answer"], *(["q", cell] for cell in cells)]
    save_sheets(tmp_path / "a.xlsx", notes=[["Read", "me"]], quiz=quiz)
    expected = ["007", "1.10", "0.125", "50%", "0.3", "100", "NA", "TRUE", "2024-01-02"]
    assert [row.fields["answer"] for row in read("a.xlsx")] == expected


def test_sheets_that_fit_alike_must_be_told_apart(read, tmp_path):
    header = ["the_question", "answer"]
    save_sheets(tmp_path / "a.xlsx", old=[header, ["q", "#REF!"]], new=[header, ["q", 2]])
    with pytest.raises(UsageError, match=r"several sheets \(old, new\)"):
        read("a.xlsx")
    with pytest.raises(UsageError, match="row 2: a cell holds the error #REF!"):
        read("a.xlsx", sheet="old")
    assert read("a.xlsx", sheet="new")[0].fields["answer"] == "2"


def test_images_are_not_held_in_memory(read, tmp_path):
    """Reported elsewhere: images pile up in memory.

    https://github.com/UKGovernmentBEIS/inspect_ai/pull/3437
    """
    images = [{"bytes": random.Random(n).randbytes(200_000), "path": None} for n in range(100)]
    parquet.write_table(pyarrow.table({"image": images}), tmp_path / "a.parquet")
    tracemalloc.start()
    rows = read("a.parquet", wanted=["image"])
    held, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert held < 2_000_000
    assert [row.fields["image"] for row in rows] == images
    assert len({row.digest for row in rows}) == 100


def test_a_copy_of_a_hub_repository_gives_only_its_config_and_split(read, tmp_path):
    for name in ("main/test-0", "main/test-1", "main/train-0", "other/test-0"):
        file = tmp_path / f"copy/{name}.parquet"
        file.parent.mkdir(parents=True, exist_ok=True)
        parquet.write_table(pyarrow.table({"answer": [name]}), file)
    hub = {"hub": "a/b", "revision": "a" * 40, "config": "main"}
    rows = read("copy", split="test", **hub)
    assert [row.fields["answer"] for row in rows] == ["main/test-0", "main/test-1"]
    with pytest.raises(UsageError, match="no data file of the split 'dev'"):
        read("copy", split="dev", **hub)
