"""A download as readable text."""

import re
import tempfile
from pathlib import Path

from evalkit.core.errors import PageError
from evalkit.documents.pdf import UnreadablePdf, page_texts
from evalkit.web.pages import Download

_MOST_MARKUP = 5 << 20
_PDF_SEC = 120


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
