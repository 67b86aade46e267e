"""Downloads from a stand-in hub on loopback, through the hub's own libraries."""

import hashlib
import json
import shutil
import time
from urllib.parse import unquote, urlsplit

import pytest
from huggingface_hub import HfApi, constants

from evalkit.catalog.source import DataSource
from evalkit.core.errors import UnmetNeed
from evalkit.data.fetch.hub_errors import translated
from evalkit.data.fetch.hub_files import Repository, is_whole_split
from evalkit.data.rows import read_rows
from evalkit.data.sources import hub_files_entry, locate
from tests.support.files import serving

COMMIT, TOKEN = "c" * 40, "hf_theusersowntoken"
FILES = {
    "README.md": b"A quiz.",
    "test.csv": b"question,answer\nq,007\nr,NA\n",
    "train.csv": b"question,answer\nt,1\n",
    "pdfs/a[1].pdf": b"first",
    "pdfs/b.pdf": b"other",
}
PDFS = DataSource(hub="acme/quiz", path="pdfs", beside=["*.md"], revision=COMMIT)


def entry(name):
    body = FILES[name]
    oid = hashlib.sha1(b"blob %d\0%b" % (len(body), body)).hexdigest()
    listed = {"type": "file", "path": name, "size": len(body), "oid": oid}
    if name.endswith(".pdf"):
        lfs = {"oid": hashlib.sha256(body).hexdigest(), "size": len(body), "pointerSize": 130}
        listed |= {"oid": "0" * 40, "lfs": lfs}
    return listed


def answer(request):
    path = unquote(urlsplit(request.path).path)
    if "/resolve/" in path:
        if (name := path.partition(f"/{COMMIT}/")[2]) not in FILES:
            return 404, {"X-Error-Code": "EntryNotFound", "X-Repo-Commit": COMMIT}, b""
        checksum = entry(name).get("lfs", entry(name))["oid"]
        return 200, {"X-Repo-Commit": COMMIT, "ETag": checksum}, FILES[name]
    if path.endswith(f"/tree/{COMMIT}") or "/paths-info/" in path:
        return 200, {}, json.dumps(list(map(entry, FILES)) if "/tree/" in path else []).encode()
    if "/tree/" in path:
        return 404, {"X-Error-Code": "EntryNotFound"}, b""
    siblings = [{"rfilename": name} for name in FILES]
    return 200, {}, json.dumps({"id": "acme/quiz", "sha": COMMIT, "siblings": siblings}).encode()


@pytest.fixture
def hub(tmp_path, monkeypatch):
    for name in ("HF_TOKEN", "HF_HUB_CACHE", "HF_HUB_OFFLINE"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("EVALKIT_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("HF_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("HF_HUB_DISABLE_TELEMETRY", "1")
    with serving(answer) as server:
        monkeypatch.setenv("HF_ENDPOINT", server.url)
        server.snapshot = tmp_path / "home/hub/datasets--acme--quiz/snapshots" / COMMIT
        yield server


def downloaded(hub):
    paths = (unquote(path) for path, _ in hub.requests if "/resolve/" in path)
    return {path.partition(f"/{COMMIT}/")[2] for path in paths} & FILES.keys()


def put(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)


def held(folder):
    files = (it for it in folder.rglob("*") if it.is_file())
    return {str(it.relative_to(folder)): it.read_bytes() for it in files}


def test_a_split_is_fetched_alone_stays_text_and_serves_offline(hub, tmp_path, monkeypatch):
    source = DataSource(hub="acme/quiz", split="test", revision=COMMIT)
    locate(source, tmp_path, None)
    assert downloaded(hub) == {"README.md", "test.csv"}
    shutil.rmtree(tmp_path / "cache")
    hub.requests.clear()
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    rows = read_rows(locate(source, tmp_path, None), source, ["answer"])
    assert [row.fields["answer"] for row in rows] == ["007", "NA"] and not hub.requests


def test_only_what_the_users_cache_lacks_is_downloaded_and_it_is_stored_once(hub, tmp_path):
    put(hub.snapshot, {"pdfs/a[1].pdf": b"first"})
    copy = locate(PDFS.model_copy(update={"revision": "unpinned"}), tmp_path, None).parent
    assert downloaded(hub) == {"README.md", "pdfs/b.pdf"}
    assert (copy / "pdfs/b.pdf").samefile(hub.snapshot / "pdfs/b.pdf")
    shutil.rmtree(tmp_path / "home")
    assert held(copy) == {it: FILES[it] for it in ("README.md", "pdfs/a[1].pdf", "pdfs/b.pdf")}


def test_what_evalkit_fetched_before_a_pin_is_reused_where_it_is_the_same(hub, tmp_path):
    old = {"README.md": b"A quiz.", "pdfs/b.pdf": b"other", "pdfs/a[1].pdf": b"stale"}
    put(hub_files_entry("acme/quiz", "unpinned", ["pdfs", "pdfs/**", "*.md"]), old)
    put(tmp_path / "home", {"hub": b"No cache can be made here."})
    assert held(locate(PDFS, tmp_path, None)) == {"a[1].pdf": b"first", "b.pdf": b"other"}
    assert downloaded(hub) == {"pdfs/a[1].pdf"}


def test_offline_a_part_of_a_folder_does_not_pass_for_the_whole(hub, tmp_path, monkeypatch):
    put(hub.snapshot, {it: FILES[it] for it in ("README.md", "test.csv", "pdfs/b.pdf")})
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    with pytest.raises(UnmetNeed, match=r"offline mode is on.* Unset HF_HUB_OFFLINE\. A local"):
        locate(PDFS.model_copy(update={"access": "Accept its terms."}), tmp_path, None)
    file = DataSource(hub="acme/quiz", path="test.csv", revision=COMMIT)
    assert locate(file, tmp_path, None).read_bytes() == FILES["test.csv"]
    assert not hub.requests


def test_a_file_that_was_changed_in_the_users_cache_is_not_the_pinned_one(hub, tmp_path):
    first = locate(PDFS, tmp_path, None).parent
    (hub.snapshot / "pdfs/a[1].pdf").unlink()
    changes = {"README.md": b"A test.", "pdfs/a[1].pdf": b"fir"}  # Edited, and copied in part.
    put(hub.snapshot, changes)
    assert (first / "README.md").read_bytes() == b"A quiz."
    shutil.rmtree(tmp_path / "cache")
    hub.requests.clear()
    copy = locate(PDFS, tmp_path, None).parent
    assert held(copy) == {it: FILES[it] for it in ("README.md", "pdfs/a[1].pdf", "pdfs/b.pdf")}
    assert downloaded(hub) == changes.keys()
    assert held(hub.snapshot).items() >= changes.items()


@pytest.mark.parametrize(
    ("config", "paths", "is_whole"),
    [
        ("algebra", "algebra/test-*", True),
        ("all", "[algebra/test-*, geometry/test-*]", False),
        ("all", "'*/test-*'", False),
        (None, "algebra/test-*", True),
    ],
)
def test_the_shards_of_one_subject_do_not_pass_for_all(tmp_path, config, paths, is_whole):
    card = tmp_path / "README.md"
    card.write_text(
        f"---\nconfigs:\n- config_name: {config or 'default'}\n"
        f"  data_files: [{{split: test, path: {paths}}}]\n"
        "- config_name: other\n  data_files: [{split: test, path: algebra/test-*}]\n---\n"
    )
    source = DataSource(hub="acme/quiz", config=config, split="test", revision=COMMIT)
    shards = [f"algebra/test-0000{number}-of-00002.parquet" for number in range(2)]
    assert is_whole_split(shards, card, source) == is_whole
    assert not is_whole_split(shards[1:], card, source)


def test_nothing_is_downloaded_to_a_cache_that_is_writable_only_at_its_top(tmp_path, monkeypatch):
    put(tmp_path / "team", {".locks": b"Even root can write nothing inside a file."})
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "team"))
    Repository("acme/quiz", COMMIT, tmp_path, tmp_path / "earlier")
    assert str(tmp_path / "HUB") == constants.HF_HUB_CACHE


def test_a_rate_limit_is_waited_out(hub, tmp_path):
    times = []

    def limited(request):
        if "/revision/" in request.path:
            times.append(time.monotonic())
        return (429, {"Retry-After": "2"}, b"") if len(times) == 1 else answer(request)

    hub.answer = limited
    assert len(held(locate(PDFS, tmp_path, None))) == 2
    assert times[1] - times[0] >= 2


def test_a_gated_split_says_how_to_get_it(hub, tmp_path):
    gate = 401, {"X-Error-Code": "GatedRepo"}, b""
    hub.answer = lambda it: gate if it.path.endswith((".csv", ".py")) else answer(it)
    source = DataSource(hub="acme/quiz", split="test", revision=COMMIT, access="Ask Acme.")
    with pytest.raises(UnmetNeed, match=r"gave no token: accept its terms.*HF_TOKEN.*Ask Acme"):
        locate(source, tmp_path, None)


@pytest.mark.parametrize(
    ("token", "status", "headers", "cause"),
    [
        (TOKEN, 403, {"X-Error-Code": "GatedRepo"}, "your token's account has no access"),
        (TOKEN, 403, {"X-Error-Message": "Enable access in its settings"}, "A fine-grained token"),
        (TOKEN, 401, {"X-Error-Message": f"{TOKEN} has expired"}, "does not accept your token"),
        (TOKEN, 404, {"X-Error-Code": "RevisionNotFound"}, "no such revision"),
        (TOKEN, 404, {"X-Error-Code": "RepoNotFound"}, "does not exist, or is private"),
        (None, 401, {}, "is private. Check its name, and set HF_TOKEN"),
    ],
)
def test_a_refusal_is_named_though_the_library_blames_the_network(
    hub, tmp_path, monkeypatch, token, status, headers, cause
):
    monkeypatch.setattr("evalkit.data.fetch.hub_errors.get_token", lambda: token)
    # With telemetry, it would also call its default address.
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_DISABLE_TELEMETRY", True)
    hub.answer = lambda _: (status, headers, b"")
    with pytest.raises(UnmetNeed, match=cause) as caught, translated():
        HfApi(hub.url, token=token or False).hf_hub_download(
            "acme/quiz", "test.csv", repo_type="dataset", revision=COMMIT, cache_dir=tmp_path
        )
    assert hub.requests and TOKEN not in str(caught.value)
