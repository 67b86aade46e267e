import hashlib
import os
import ssl
import subprocess
from types import SimpleNamespace
from urllib.parse import urlsplit

import pytest

from evalkit.catalog.benchmark import OfficialPrompts
from evalkit.catalog.source import DataSource
from evalkit.core.errors import UnmetNeed
from evalkit.data.fetch import retries
from evalkit.data.prompts import fetch_texts
from evalkit.data.sources import is_cached, locate
from tests.support.files import serving

CONTENT = b"question,answer\n" + b"q,007\nr,NA\n" * 5000
SHA256 = hashlib.sha256(CONTENT).hexdigest()
COMMIT = "c" * 40


@pytest.fixture(autouse=True)
def waits(monkeypatch):
    """The seconds that retries wait for, without the waiting."""
    waits = []
    monkeypatch.setattr(retries, "time", SimpleNamespace(sleep=waits.append))
    return waits


def whole(_):
    return 200, {}, CONTENT


def at(server, sha256=SHA256, **options):
    return DataSource(url=f"{server.url}/quiz.csv", sha256=sha256, **options)


def test_a_broken_download_resumes_and_then_works_offline(tmp_path):
    def in_pieces(request):
        start = int(request.headers.get("Range", "bytes=0-")[6:-1])
        rest = CONTENT[start:]
        is_down = 2 <= len(server.requests) <= 3
        return (
            206 if start else 200,
            {"Content-Length": len(rest)},
            rest[: 0 if is_down else 10_000],
        )

    with serving(in_pieces) as server:
        source = at(server)
        with pytest.raises(UnmetNeed, match="Cannot download"):
            locate(source, tmp_path, None)
        assert not is_cached(source)
        assert locate(source, tmp_path, None).read_bytes() == CONTENT
    assert [span for _, span in server.requests] == [None] + [
        f"bytes={n}000-" for n in (10, 10, 10, 20, 30, 40, 50)
    ]
    assert is_cached(source)
    assert locate(source, tmp_path, None).name == "quiz.csv"


def test_a_changed_file_is_refused(tmp_path):
    with serving(whole) as server, pytest.raises(UnmetNeed, match=f"SHA-256 {SHA256}, not 000"):
        locate(at(server, "0" * 64), tmp_path, None)


def test_a_refusal_says_how_to_get_the_data(tmp_path):
    with serving(lambda _: (403, {}, b"")) as server:
        with pytest.raises(UnmetNeed, match=r"answered 403\. Ask its makers\. .*--data"):
            locate(at(server, access="Ask its makers."), tmp_path, None)
        assert len(server.requests) == 1


@pytest.mark.parametrize(
    ("status", "headers", "waited"),
    [
        (429, {"Retry-After": "120"}, 120),
        (429, {"RateLimit": '"api";r=0;t=55'}, 55),
        (403, {"Retry-After": "60"}, 60),
        (503, {"RateLimit": '"api";r=0;t=55', "Retry-After": "soon"}, 1),
    ],
)
def test_a_busy_server_is_asked_again_when_it_says(tmp_path, waits, status, headers, waited):
    answers = iter([(status, headers, b""), (200, {}, CONTENT)])
    with serving(lambda _: next(answers)) as server:
        assert locate(at(server), tmp_path, None).read_bytes() == CONTENT
    assert waits == [waited]


@pytest.mark.parametrize(
    ("status", "headers", "cause", "waited"),
    [
        (429, {}, r"rate limit is reached \(429\)", [1, 2, 4, 8]),
        (429, {"Retry-After": "3600"}, "asks for a wait of 3,600 s", []),
        (502, {}, r"is failing \(502\)", [1, 2, 4, 8]),
    ],
)
def test_a_lasting_outage_is_named_and_not_blamed_on_access(
    tmp_path, waits, status, headers, cause, waited
):
    failing = serving(lambda _: (status, headers, b""))
    with failing as server, pytest.raises(UnmetNeed, match=cause) as caught:
        locate(at(server, access="Ask its makers."), tmp_path, None)
    assert waits == waited
    assert "Ask its makers" not in str(caught.value) and "network" not in str(caught.value)


def test_the_proxy_and_the_certificate_bundle_are_honoured(tmp_path, monkeypatch):
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    make = (
        "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=t -addext subjectAltName=IP:127.0.0.1"
    )
    subprocess.run([*make.split(), "-keyout", key, "-out", certificate], check=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    for name in ("https_proxy", "no_proxy", "HTTPS_PROXY", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    with serving(whole, tls) as server, serving(whole) as refusing_proxy:
        with pytest.raises(UnmetNeed, match="CERTIFICATE_VERIFY_FAILED"):
            locate(at(server), tmp_path, None)
        monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
        monkeypatch.setenv("HTTPS_PROXY", refusing_proxy.url)
        with pytest.raises(UnmetNeed, match="501"):
            locate(at(server), tmp_path, None)
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        assert locate(at(server), tmp_path, None).read_bytes() == CONTENT


@pytest.fixture
def repo(tmp_path):
    """A repository whose head has moved on since the commit that is tagged v1."""
    folder = tmp_path / "repo"
    (folder / "tasks").mkdir(parents=True)
    (folder / "tasks/a.txt").write_text("first")
    (folder / "big.bin").write_text("version https://git-lfs.github.com/spec/v1\n")
    (folder / "prompts.py").write_text('A = " Ask"\nB = (A + " me. ").strip()\nC = input()\n1 / 0')
    script = """git init -q; git config user.name t; git config user.email t@example.org
        git config uploadpack.allowFilter true; git add .; git commit -qm one; git tag v1
        echo second > tasks/a.txt; git commit -qam two; git rev-parse v1"""
    return folder, subprocess.check_output(["sh", "-ec", script], cwd=folder, text=True).strip()


@pytest.mark.parametrize("by_tag", [False, True])
def test_git_gives_only_the_path_at_the_pin_and_then_works_offline(repo, tmp_path, by_tag):
    folder, commit = repo
    source = DataSource(
        git=folder.as_uri(), revision="refs/tags/v1" if by_tag else commit, path="tasks"
    )
    assert not is_cached(source)
    tasks = locate(source, tmp_path, None)
    assert [path.name for path in tasks.parent.iterdir()] == ["tasks"]
    clone = folder.rename(tmp_path / "moved")
    assert is_cached(source)
    assert (locate(source, tmp_path, None) / "a.txt").read_text() == "first"
    assert locate(source, tmp_path, clone) == clone / "tasks"


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"path": "nope"}, "has no nope"),
        ({"revision": COMMIT}, "no such revision"),
        ({}, "Git LFS"),
    ],
)
def test_what_git_cannot_give_is_an_unmet_need_each_time(repo, tmp_path, change, message):
    source = DataSource(**{"git": str(repo[0]), "revision": repo[1]} | change)
    for _ in range(2):
        with pytest.raises(UnmetNeed, match=message):
            locate(source, tmp_path, None)


def test_git_fetches_whatever_hash_the_user_and_the_repository_prefer(repo, tmp_path, monkeypatch):
    monkeypatch.setenv("GIT_DEFAULT_HASH", "sha256")
    script = """git init -q; echo newer > a.txt; git add .
        git -c user.name=t -c user.email=t@example.org commit -qm one; git tag v1"""
    (newer := tmp_path / "newer").mkdir()
    subprocess.run(["sh", "-ec", script], cwd=newer, check=True)
    old = DataSource(git=repo[0].as_uri(), revision=repo[1], path="tasks/a.txt")
    new = DataSource(git=newer.as_uri(), revision="refs/tags/v1", path="a.txt")
    assert [locate(it, tmp_path, None).read_text() for it in (old, new)] == ["first", "newer\n"]


def git_backend(request, root):
    """Answers by git's own server."""
    url = urlsplit(request.path)
    variables = {
        "GIT_PROJECT_ROOT": str(root),
        "GIT_HTTP_EXPORT_ALL": "1",
        "GIT_PROTOCOL": request.headers.get("Git-Protocol", ""),
        "PATH_INFO": url.path,
        "QUERY_STRING": url.query,
        "REQUEST_METHOD": request.command,
        "CONTENT_TYPE": request.headers.get("Content-Type", ""),
    }
    command = ["git", "http-backend"]
    reply = subprocess.check_output(command, input=request.body, env=os.environ | variables)
    head, _, body = reply.partition(b"\r\n\r\n")
    return 200, dict(line.split(": ") for line in head.decode().splitlines()), body


@pytest.mark.parametrize("limited", [1, 4], ids=["at the start", "for the files"])
def test_git_waits_out_a_rate_limit(repo, tmp_path, waits, limited):
    def answer(request):
        is_limited = len(server.requests) == limited
        return (429, {"Retry-After": "77"}, b"") if is_limited else git_backend(request, tmp_path)

    with serving(answer) as server:
        source = DataSource(git=f"{server.url}/repo", revision=repo[1], path="tasks/a.txt")
        assert locate(source, tmp_path, None).read_text() == "first"
    assert waits == [77]


@pytest.mark.parametrize(
    ("status", "cause", "tries"),
    [(401, "no access", 1), (404, "no such repository", 1), (429, "rate limit", 5)],
)
def test_git_names_the_cause_and_no_password(tmp_path, waits, status, cause, tries):
    with serving(lambda _: (status, {}, b"")) as server:
        source = DataSource(git=server.url.replace("//", "//me:hunter2@"), revision=COMMIT)
        with pytest.raises(UnmetNeed, match=cause) as caught:
            locate(source, tmp_path, None)
    assert len(waits) + 1 == tries and "hunter2" not in str(caught.value)


def test_an_official_prompt_is_read_without_running_its_file(repo):
    def fetch(name):
        pointer = {"git": str(repo[0]), "revision": repo[1], "file": "prompts.py", "name": name}
        return fetch_texts(OfficialPrompts(texts={"text": pointer}))

    assert fetch("B") == {"text": "Ask me."}
    with pytest.raises(UnmetNeed, match=r"no plain constant C.*--prompts own"):
        fetch("C")
