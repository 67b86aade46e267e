"""Search and fetch, with a stand-in resolver and transport, so that no request leaves."""

import asyncio
import json
from types import SimpleNamespace

import httpx2
import pytest

from evalkit.core.errors import PageError, SearchError, StopRun
from evalkit.harness.tools.web import WebFetch, WebSearch
from evalkit.web import search
from evalkit.web.service import WebService
from evalkit.web.settings import WebSettings, is_blocked
from tests.support.vision import pdf

PUBLIC = "93.184.216.34"
NAMES = {"site.test": [PUBLIC], "answers.test": [PUBLIC], "mixed.test": [PUBLIC, "10.0.0.1"]}


@pytest.fixture
def web(tmp_path, monkeypatch):
    monkeypatch.setenv("EVALKIT_CACHE_DIR", str(tmp_path))
    monkeypatch.setenv("KEY", "a-search-key")
    monkeypatch.setattr("evalkit.web.pages.getproxies", dict)
    monkeypatch.setattr(search, "_WAITS_SEC", (0, 0))

    def make(answer, **settings):
        async def resolve(host):
            if host == "gone.test":
                raise OSError("no such name")
            return NAMES.get(host, [host])

        def handle(request):
            service.requests.append(request)
            return answer(request)

        service = WebService(WebSettings(**settings), resolve, httpx2.MockTransport(handle))
        service.requests = []
        return service

    return make


def read(service, url, blocked=()):
    return asyncio.run(service.read(url, blocked))


def test_a_page_is_text_with_whole_links_and_is_fetched_once(web):
    markup = "<title>Café</title><script>x()</script><p>See <a href='/b'>this</a><table><td>1<td>2"
    headers = {"content-type": "text/html; charset=latin-1"}
    service = web(lambda _: httpx2.Response(200, content=markup.encode("latin-1"), headers=headers))
    texts = {read(service, "https://site.test/a") for _ in range(2)}
    assert texts == {"Café\n\nSee [this](https://site.test/b)\n\n1  2"}
    [request] = service.requests
    assert (request.url.host, request.headers["host"]) == (PUBLIC, "site.test")


@pytest.mark.parametrize(
    ("header", "start", "encoding", "text"),
    [
        ("", "", "utf-8", "Café"),
        ("", "<meta charset=koi8-r>", "koi8-r", "Привет"),
        ("", "<?xml version='1.0' encoding='koi8-r'?>", "koi8-r", "Привет"),
        ("", "<!-- <meta charset=koi8-r> -->", "utf-8", "Café"),
        ("", "\ufeff", "utf-16-le", "Café"),
        ("; charset=latin-1", "\ufeff", "utf-8", "Café"),
        ("; charset=utf-8", "<meta charset=koi8-r>", "utf-8", "Café"),
        ("; charset=iso-8859-1", "", "cp1252", "“5 €”"),
        ("; charset=unknown", "<meta charset=koi8-r>", "koi8-r", "Привет"),
    ],
)
def test_a_page_is_decoded_as_the_html_standard_says(web, header, start, encoding, text):
    content, headers = f"{start}<p>{text}".encode(encoding), {"content-type": f"text/html{header}"}
    service = web(lambda _: httpx2.Response(200, content=content, headers=headers))
    assert read(service, "https://site.test/a") == text


def test_a_pdf_is_text_by_page_and_long_text_comes_in_parts(web):
    text = read(web(lambda _: httpx2.Response(200, content=pdf("One", "Two"))), "site.test/a.pdf")
    assert text == "[Page 1]\nOne\n\n[Page 2]\nTwo"
    parts = [WebFetch(part_size=14)._part(text, number) for number in (2, 3)]
    assert parts == ["[Page 2]\nTwo\n[Part 2 of 2.]", "Error: `part` must be from 1 to 2."]


@pytest.mark.parametrize(
    "url",
    [
        *(f"http://{host}/" for host in ("127.0.0.1", "10.1.2.3", "169.254.1.1", "100.64.0.1")),
        *(f"http://[{host}]/" for host in ("::1", "::ffff:10.0.0.1", "64:ff9b::a00:1", "fd00::1")),
        "http://mixed.test/",
        "file:///etc/passwd",
        "https://answers.test/key",
        "https://site.test/copy/https%3A%2F%2FAnswers.test/key",
    ],
)
def test_private_and_blocked_addresses_are_refused_after_redirects_too(web, url):
    service = web(lambda _: httpx2.Response(302, headers={"location": url}))
    for address in (url, "https://site.test/moved"):
        with pytest.raises(PageError, match=r"not a public address|only http|blocked"):
            read(service, address, ["answers.test"])
    assert [request.url.path for request in service.requests] == ["/moved"]


def test_a_page_that_another_row_cached_is_still_blocked(web):
    service = web(lambda _: httpx2.Response(200, text="The key"))
    assert read(service, "https://answers.test/") == "The key"
    with pytest.raises(PageError, match="blocked"):
        read(service, "https://answers.test/", ["answers.test"])


def test_a_host_that_reaches_no_site_stops_the_run(web):
    service = web(None)
    for _ in range(49):
        with pytest.raises(PageError):
            read(service, "https://gone.test/")
    with pytest.raises(StopRun, match="Check this machine's network"):
        read(service, "https://gone.test/")


@pytest.mark.parametrize(
    ("name", "body", "header"),
    [
        ("searxng", {"results": [{"title": "T", "url": "u", "content": "E"}]}, None),
        ("serper", {"organic": [{"title": "T", "link": "u", "snippet": "E"}]}, "x-api-key"),
        (
            "brave",
            {"web": {"results": [{"title": "T", "url": "u", "description": "E"}]}},
            "x-subscription-token",
        ),
    ],
)
def test_each_service_is_retried_read_and_cached(web, name, body, header):
    answers = iter([httpx2.Response(429), httpx2.Response(200, content=json.dumps(body))])
    service = web(lambda _: next(answers), search=name, url="http://s.test", api_key_env="KEY")
    assert [asyncio.run(service.search("q", ())) for _ in range(2)] == [[("T", "u", "E")]] * 2
    assert not header or service.requests[0].headers[header] == "a-search-key"


@pytest.mark.parametrize(
    ("status", "body", "error"),
    [
        (503, {}, SearchError),
        (200, {"results": [], "unresponsive_engines": [["e", "timeout"]]}, SearchError),
        (200, [], SearchError),
        (403, {}, StopRun),
    ],
)
def test_a_failed_search_is_an_outage_and_not_an_empty_result(web, status, body, error):
    service = web(
        lambda _: httpx2.Response(status, json=body), search="searxng", url="http://s.test"
    )
    with pytest.raises(error):
        asyncio.run(service.search("q", ()))


def test_a_query_without_results_is_no_outage_while_other_engines_answer(web):
    def answer(request):
        found = [] if "rare" in request.url.params["q"] else [{"url": "u"}]
        down = [["one of many", "CAPTCHA"]]
        return httpx2.Response(200, json={"results": found, "unresponsive_engines": down})

    service = web(answer, search="searxng", url="http://s.test")
    assert asyncio.run(service.search('"a rare phrase"', ())) == []


@pytest.mark.parametrize(
    ("name", "body"),
    [
        ("searxng", {"results": [], "unresponsive_engines": []}),
        ("searxng", {"results": ["moved"]}),
        ("serper", {"message": "Upstream error"}),
        ("brave", {"type": "ErrorResponse"}),
        ("brave", {"web": None}),
    ],
)
def test_a_service_that_finds_nothing_for_any_query_is_an_outage(web, name, body):
    settings = {"search": name, "url": "http://s.test", "api_key_env": "KEY"}
    with pytest.raises(SearchError):
        asyncio.run(web(lambda _: httpx2.Response(200, json=body), **settings).search("q", ()))


def test_a_hosted_service_may_find_nothing_for_a_rare_query(web):
    bodies = iter([{}, {"organic": [{"link": "u"}]}])
    service = web(
        lambda _: httpx2.Response(200, json=next(bodies)), search="serper", api_key_env="KEY"
    )
    assert asyncio.run(service.search("q", ())) == []


def searxng(*engines, down=()):
    found = [{"url": f"https://{it}.test", "engine": it, "engines": [it]} for it in engines]
    suspended = [[it, "Suspended: too many requests"] for it in down]
    return httpx2.Response(200, json={"results": found, "unresponsive_engines": suspended})


def test_results_of_minor_engines_alone_are_an_outage_and_are_not_cached(web):
    down = ["google", "duckduckgo", "brave", "startpage"]
    settings = {"search": "searxng", "url": "http://s.test"}
    degraded = web(lambda _: searxng("wikipedia", down=down), **settings)
    with pytest.raises(SearchError, match="down: brave, duckduckgo, google, startpage"):
        asyncio.run(degraded.search("q", ()))
    healthy = web(lambda _: searxng("brave", down=["google"]), **settings)
    assert asyncio.run(healthy.search("q", ())) == [("", "https://brave.test", "")]
    assert len(healthy.requests) == 1
    own = web(lambda _: searxng("mojeek", down=down), main_engines=["mojeek"], **settings)
    assert asyncio.run(own.search("q", ())) == [("", "https://mojeek.test", "")]


@pytest.mark.parametrize(("probed", "found"), [("brave", "wikipedia"), ("google", "google")])
def test_a_minor_engine_s_results_stand_only_if_a_main_one_had_nothing(web, probed, found):
    answers = iter([searxng("wikipedia", down=["google"]), searxng(probed), searxng("google")])
    service = web(lambda _: next(answers), search="searxng", url="http://s.test")
    assert asyncio.run(service.search("q", ())) == [("", f"https://{found}.test", "")]


@pytest.mark.parametrize(
    ("allowed", "wanted", "asked", "footnotes"),
    [
        (10, 10, [20, 10, 10], set()),
        (10, 15, [20, 10, 10], {"search results: 10 instead of 15"}),
        (100, 15, [20, 20], set()),
    ],
)
def test_a_free_serper_account_gets_ten_results(web, allowed, wanted, asked, footnotes):
    def serper(request):
        if (count := json.loads(request.content)["num"]) > allowed:
            return httpx2.Response(400, json={"message": "Not allowed for free accounts"})
        return httpx2.Response(200, json={"organic": [{"link": "https://site.test"}] * count})

    async def search_twice():
        async with WebSearch(results=wanted).open(None, context) as [function]:
            return [await function.call({"query": query}) for query in "ab"]

    service, noted = web(serper, search="serper", api_key_env="KEY"), []
    context = SimpleNamespace(web=service, note_deviation=noted.append)
    assert [it.count("site.test") for it in asyncio.run(search_twice())] == [
        min(allowed, wanted)
    ] * 2
    assert [json.loads(it.content)["num"] for it in service.requests] == asked
    assert set(map(str, noted)) == footnotes


def test_a_site_that_declines_shows_that_the_network_works(web):
    service = web(lambda _: httpx2.Response(404))
    for host in ("gone.test", "site.test") * 60:
        with pytest.raises(PageError):
            read(service, f"https://{host}/")


@pytest.mark.parametrize(
    "entry", ["https://www.answers.test/", "*.answers.test", ".answers.test", "answers.test/*"]
)
def test_a_blocked_site_may_be_written_in_the_usual_ways(entry):
    blocked = WebSettings(blocked=[entry]).blocked
    assert is_blocked("https://answers.test/key", blocked)
    assert is_blocked("https://www.answers.test/key", blocked)
    assert not is_blocked("https://site.test/key", blocked)


@pytest.mark.parametrize("entry", ["", "https://", "a.test, b.test", "a.test/*/key"])
def test_an_entry_that_would_block_everything_or_nothing_is_refused(entry):
    for holder in (WebSettings, WebFetch):
        with pytest.raises(ValueError, match="not one host, path or word"):
            holder(blocked=[entry])


@pytest.mark.parametrize("status", [400, 422])
def test_a_rejected_query_stops_the_run_only_if_every_query_is_rejected(web, status):
    def picky(request):
        return httpx2.Response(status if request.url.params["q"] == "odd(" else 200, json={})

    async def told(answer):
        context = SimpleNamespace(web=web(answer, search="brave", api_key_env="KEY"))
        async with WebSearch().open(None, context) as [function]:
            return await function.call({"query": "odd("})

    assert "does not take this query" in asyncio.run(told(picky))
    with pytest.raises(StopRun, match="Check the key in KEY"):
        asyncio.run(told(lambda _: httpx2.Response(status, json={})))
