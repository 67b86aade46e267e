"""Downloads what a model asks for, from public addresses only, and gives its text."""

import asyncio
import re
import socket
import tempfile
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from ipaddress import IPv6Address, ip_address, ip_network
from pathlib import Path
from urllib.request import getproxies, proxy_bypass

import httpx2

from evalkit.core.errors import PageError
from evalkit.core.text import one_line
from evalkit.documents.pdf import UnreadablePdf, page_texts
from evalkit.web.settings import is_blocked

Resolve = Callable[[str], Awaitable[list[str]]]

SIZE_LIMIT = 50 << 20
_MOST_REDIRECTS, _DEADLINE_SEC = 10, 90
_NAT64 = ip_network("64:ff9b::/96")
_MOST_MARKUP = 5 << 20
_PDF_SEC = 120


class Unreachable(PageError):
    """No server answered."""


class Declined(PageError):
    """A server answered, but not with the page."""


@dataclass(frozen=True)
class Download:
    urls: list[str]
    """The one that was asked for, and each that it led to."""
    content: bytes
    media_type: str
    charset: str | None


async def resolve_by_dns(host: str) -> list[str]:
    found = await asyncio.get_running_loop().getaddrinfo(host, 0, type=socket.SOCK_STREAM)
    return [str(entry[4][0]) for entry in found]


async def download(
    address: str, blocked: Sequence[str], client: httpx2.AsyncClient, resolve: Resolve
) -> Download:
    urls: list[str] = []
    try:
        url = httpx2.URL(address if "://" in address else f"https://{address}")
        async with asyncio.timeout(_DEADLINE_SEC):
            while len(urls) <= _MOST_REDIRECTS:
                urls.append(str(url))
                refuse_blocked(urls, blocked)
                response = await client.send(await _request(url, client, resolve), stream=True)
                try:
                    if not response.has_redirect_location:
                        return await _received(response, urls)
                    url = url.join(response.headers["location"])
                finally:
                    await response.aclose()
    except (httpx2.InvalidURL, ValueError) as error:
        raise PageError(f"that is not a valid address: {one_line(str(error))}") from None
    except (httpx2.HTTPError, OSError) as error:
        reason = one_line(str(error)) or type(error).__name__
        raise Unreachable(f"the site cannot be reached: {reason}") from None
    raise PageError("the page redirects too many times")


def refuse_blocked(urls: Sequence[str], blocked: Sequence[str]) -> None:
    if any(is_blocked(url, blocked) for url in urls):
        raise PageError("this site is blocked for this task")


async def _request(url: httpx2.URL, client: httpx2.AsyncClient, resolve: Resolve) -> httpx2.Request:
    if url.scheme not in ("http", "https") or not url.host:
        raise PageError("only http and https addresses can be fetched")
    host = url.raw_host.decode()
    addresses = await resolve(host)
    if not addresses or not all(map(_is_public, addresses)):
        raise PageError(f"{host} is not a public address")
    if url.scheme in getproxies() and not proxy_bypass(host):
        return client.build_request("GET", url)
    # To the very address that was checked: a second look-up could give another.
    return client.build_request(
        "GET",
        url.copy_with(host=min(addresses, key=lambda address: ":" in address)),
        headers={"Host": url.netloc.decode()},
        extensions={"sni_hostname": host},
    )


def _is_public(text: str) -> bool:
    address = ip_address(text)
    if isinstance(address, IPv6Address):
        inner = ip_address(address.packed[-4:]) if address in _NAT64 else None
        address = address.ipv4_mapped or address.sixtofour or inner or address
    return address.is_global and not address.is_multicast


async def _received(response: httpx2.Response, urls: list[str]) -> Download:
    if not response.is_success:
        raise Declined(f"the site answered HTTP {response.status_code}")
    content = bytearray()
    async for piece in response.aiter_bytes():
        content += piece
        if len(content) > SIZE_LIMIT:
            raise PageError(f"the page is over {SIZE_LIMIT >> 20} MB")
    media_type = response.headers.get("content-type", "").partition(";")[0].strip().lower()
    return Download(urls, bytes(content), media_type, response.charset_encoding)


def text_of(page: Download) -> str:
    """A PDF's text by page, or a page's text, decoded as a browser would decode it."""
    from w3lib.encoding import html_to_unicode

    if page.content[:2048].lstrip().startswith(b"%PDF"):
        return _of_pdf(page.content)
    _, text = html_to_unicode(f"charset={page.charset or ''}", page.content[:_MOST_MARKUP])
    if "\0" in text[:2048]:
        raise PageError(f"it is not a page or a PDF, but {page.media_type or 'a binary file'}")
    is_html = "html" in page.media_type or re.match(r"(?i)\s*<(!doctype )?html", text)
    return _of_html(text, page.urls[-1]) if is_html else text


def _of_html(markup: str, url: str) -> str:
    from inscriptis.html_engine import Inscriptis
    from inscriptis.model.config import ParserConfig
    from lxml import etree, html

    try:
        tree = html.document_fromstring(re.sub(r"^\s*<\?xml[^>]*>", "", markup))
    except etree.ParserError:
        return ""
    tree.make_links_absolute(url, handle_failures="ignore")
    text = Inscriptis(tree, ParserConfig(display_links=True)).get_text()
    # Tables are laid out with runs of spaces, which cost tokens.
    lines = (re.sub(r" {3,}", "  ", line).strip() for line in text.splitlines())
    title = (tree.findtext(".//title") or "").strip()
    return re.sub(r"\n{3,}", "\n\n", "\n".join([title, "", *lines])).strip()


def _of_pdf(content: bytes) -> str:
    with tempfile.NamedTemporaryFile(suffix=".pdf") as file:
        Path(file.name).write_bytes(content)
        try:
            pages = page_texts(Path(file.name), "pdfium", _PDF_SEC)
        except UnreadablePdf as error:
            raise PageError(f"the PDF cannot be read: {error}") from None
    return "\n\n".join(f"[Page {number}]\n{text}" for number, text in enumerate(pages, 1))
