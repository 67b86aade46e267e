"""Input past a limit of docs/failures.md is refused without being read to its end."""

import io
import json
import struct
import threading
import time
import tracemalloc
import zipfile
import zlib
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace

import openpyxl
import pyarrow
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pyarrow import parquet

from evalkit.catalog.document import read_document
from evalkit.catalog.source import DataSource
from evalkit.core.errors import EndpointError, UsageError
from evalkit.data.formats.json import read_json
from evalkit.data.harbor.config import read_task_file
from evalkit.data.rows import read_rows
from evalkit.endpoint.apis.chat import ChatReply
from evalkit.endpoint.stream import LINE_LIMIT, BrokenStream
from tests.endpoint.test_client import ask
from tests.support.cli import right

MB = 1 << 20
LINES = ("x" * 999 + "\n") * 1000


@contextmanager
def within(megabytes):
    started = time.process_time()
    tracemalloc.start()
    try:
        yield
        assert tracemalloc.get_traced_memory()[1] < megabytes * MB
    finally:
        tracemalloc.stop()
    assert time.process_time() - started < 5


@pytest.fixture
def rows(monkeypatch):
    """Counts a file's rows, with a limit of 1 MB for each."""
    for module in ("csv", "json", "lines", "parquet", "xlsx"):
        monkeypatch.setattr(f"evalkit.data.formats.{module}.ROW_LIMIT", MB)
    return lambda path: sum(1 for _ in read_rows(path, DataSource(path=path.name), ["a"]))


def chain_of_aliases(links):
    return "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(links))


DEFINITIONS = {
    "large.yaml": ("a: " + "x" * 5 * MB, "over the limit"),
    "deep.yaml": ("a: " + "[" * MB, "line 1: .*nest"),
    "closed.yaml": ("a: " + "[" * 50 + "]" * 50, "line 1: nested more than 40"),
    "aliased.yaml": (chain_of_aliases(100), "nested more than 40"),
    "repeated.yaml": (f"a: &a {'x' * MB}\nb: [{'*a,' * 10_000}]", "expands to more than"),
    "large.toml": ("#" * 5 * MB, "over the limit"),
    "deep.toml": ("a = " + "[" * MB, "nested more than 40"),
    "closed.toml": ("a = " + "[" * 50 + "]" * 50, "nested more than 40"),
    "dotted.toml": ("a." * MB + "a = 1", "nested more than 40"),
    "table.toml": ("[" + '"a" . ' * 100_000 + "a]", "nested more than 40"),
    "inline.toml": ("a = {" + "a." * MB + "a = 1}", "nested more than 40"),
    "digits.toml": ("a = " + "9" * 10_000, "not valid TOML"),
}


@pytest.mark.parametrize("name", DEFINITIONS)
def test_a_definition(cli, name):
    text, message = DEFINITIONS[name]
    path, read = cli.write(name, text), read_task_file if name.endswith("toml") else read_document
    with within(20), pytest.raises(UsageError, match=message):
        read(path)


@pytest.mark.parametrize(
    ("name", "start", "piece", "line"),
    [
        ("line.jsonl", '{"a": 1}\n{"a": "', "x" * MB, 2),
        ("array.json", '[\n{"a": 1},\n{"a": [\n', f'"{"x" * 995}",\n' * 1000, 3),
        ("text.json", '[\n{"a": 1},\n{"a": "', LINES, 3),
        ("line.csv", "a,b\n1,2\n", "x" * MB, 3),
        ("cell.csv", 'a,b\n1,2\n"', LINES, 3),
        ("cells.csv", "a,b\n1,2\n", f'"{LINES[:10_000]}",' * 100, 3),
    ],
    ids=lambda value: str(value)[:10],
)
def test_a_row_of_text(cli, rows, name, start, piece, line):
    path = cli.write(name, start + piece * 30)
    with within(15), pytest.raises(UsageError, match=f"line {line}: over the limit"):
        rows(path)


def test_a_long_array_is_read_in_pieces(cli, rows):
    path = cli.write("rows.json", json.dumps([{"a": "x" * 5000}] * 4000, indent=1))
    with within(5):
        assert rows(path) == 4000


@given(st.lists(st.dictionaries(st.text(), st.lists(st.text() | st.integers())), min_size=2))
def test_an_array_reads_the_same_wherever_its_pieces_end(tmp_path_factory, values):
    path = tmp_path_factory.getbasetemp() / "pieces.json"
    path.write_text(text := json.dumps(values, indent=1))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("evalkit.data.formats.json._PIECE", 9)
        places, read = zip(*read_json(path, None, []), strict=True)
    starts = [n for n, line in enumerate(text.split("\n"), 1) if line.startswith(" {")]
    assert (list(read), list(places)) == (values, [f"line {n}" for n in starts])


@pytest.mark.parametrize(("small", "large", "place"), [(0, 30, "row 1"), (50, 2, "row 51")])
def test_a_row_of_parquet(tmp_path, rows, small, large, place):
    table = pyarrow.table({"a": ["x"] * small + ["x" * large * MB]})
    parquet.write_table(table, path := tmp_path / "rows.parquet")
    with within(10), pytest.raises(UsageError, match=f"{place}: over the limit"):
        rows(path)


def test_a_workbook(tmp_path, rows, monkeypatch):
    book = openpyxl.Workbook()
    book.active.append(["a"])
    book.active.append(["x" * 30_000] * 40)
    book.save(path := tmp_path / "rows.xlsx")
    with pytest.raises(UsageError, match="row 2: over the limit"):
        rows(path)
    monkeypatch.setattr("evalkit.data.formats.xlsx._UNPACKED_LIMIT", 10 * MB)
    with zipfile.ZipFile(path, "a", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/more.xml", " " * 30 * MB)
    with within(5), pytest.raises(UsageError, match="unpacks to over the limit"):
        rows(path)


def test_an_images_pixels(cli, serve):
    png = io.BytesIO()
    png.write(b"\x89PNG\r\n\x1a\n")
    for chunk in (b"IHDR" + struct.pack(">IIB4x", 20_000, 20_000, 8), b"IDAT"):
        png.write(struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk)))
    cli.write("vast.png", png.getvalue())
    server = serve(right)
    assert "million pixels" in cli.run(cli.sums(1, images="vast.png"), server, status=3).err
    assert not server.requests


def test_a_line_of_a_stream():
    builder = ChatReply()
    with within(50), pytest.raises(BrokenStream, match="size limit"):
        for _ in range(LINE_LIMIT // 4096 + 1):
            builder.feed(b"x" * 4096)


@pytest.mark.parametrize(
    ("status", "kind"),
    [(200, "text/event-stream"), (200, "application/json"), (500, "text/html")],
)
def test_a_response(monkeypatch, status, kind):
    for module in ("stream", "transport"):
        monkeypatch.setattr(f"evalkit.endpoint.{module}.LINE_LIMIT", MB)
    sent = []

    class Flood(BaseHTTPRequestHandler):
        def do_POST(self):
            self.send_response(status)
            self.send_header("Content-Type", kind)
            self.end_headers()
            with suppress(ConnectionError):
                for _ in range(200):
                    sent.append(self.wfile.write(b"x" * MB))

    with HTTPServer(("127.0.0.1", 0), Flood) as server:
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        with pytest.raises(EndpointError, match="size limit" if status == 200 else "500"):
            ask(SimpleNamespace(url=f"http://127.0.0.1:{server.server_port}"), retries=0)
        server.shutdown()
    assert 0 < len(sent) < 50
