"""Markdown as GitHub's own library renders it."""

import cmarkgfm
from cmarkgfm.cmark import Options
from lxml import html


def as_on_github(markdown):
    """Raw HTML is let through, so that a name which escapes as markup shows."""
    options = Options.CMARK_OPT_FOOTNOTES | Options.CMARK_OPT_UNSAFE
    return cmarkgfm.github_flavored_markdown_to_html(markdown, options)


class Page:
    """A table in HTML, as a reader meets it."""

    def __init__(self, text):
        self.root = html.fragment_fromstring(text, create_parent=True)
        self.headings = [it.text_content() for it in self.root.iter("th")]
        self.notes = [_words(it) for it in self.root.iter("li")]
        self._lines = {line[0].text_content(): line[1:] for line in self.root.iterfind(".//tr[td]")}

    @property
    def cells(self):
        """By the row's label, without their marks."""
        return {row: [(it.text or "").strip() for it in line] for row, line in self._lines.items()}

    def notes_at(self, row, column=0):
        """The notes that a cell's links lead to."""
        links = self._lines[row][column].iter("a")
        return [_words(self.root.get_element_by_id(it.get("href")[1:])) for it in links]


def _words(note):
    return note.text_content().partition("↩")[0].strip()
