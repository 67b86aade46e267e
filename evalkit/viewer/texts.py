"""A trial's texts for the browser. Long ones wait in pieces, which it loads when it wants them."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Literal, TypeVar

from msgspec import Struct

from evalkit.core.text import without_colours
from evalkit.viewer import colours, markup

_INLINE_CHARACTERS = _PIECE_CHARACTERS = _LONGEST_RENDERED = 200_000
_SHORTEST_END, _LONGEST_END = 80, 1500
_Item = TypeVar("_Item")

Form = Literal["prose", "code", "output", "boilerplate"]


class Rest(Struct):
    """Where the whole of a text is, of which only the two ends came with its trial."""

    piece: str
    index: int
    size: int
    end: str


class Text(Struct, omit_defaults=True):
    form: Form
    text: str
    language: str = ""
    html: str | None = None
    rest: Rest | None = None

    @property
    def plain(self) -> str:
        """What a reader sees of its source, and so what a search looks through."""
        return colours.visible(without_colours(self.text))

    def render(self) -> None:
        source, self.text = self.text, self.plain
        if self.rest or len(source) > _LONGEST_RENDERED:
            return
        if self.form == "prose":
            self.html = markup.markdown(self.text)
        elif self.form == "code" and self.language:
            self.html = colours.code(self.text, self.language)
        else:
            self.html = colours.terminal(source)


def set_long_ones_aside(texts: Sequence[Text]) -> dict[str, list[Text]]:
    """Shorten the longest until all fit in a trial's file, and give them whole, by piece."""
    longest = _longest_inline([len(it.text) for it in texts])
    long = [it for it in texts if len(it.text) > longest]
    kept = min(longest // 2, _LONGEST_END)
    pieces: dict[str, list[Text]] = {}
    for number, group in enumerate(in_pieces(long, lambda it: len(it.text))):
        whole = pieces[f"t{number}"] = [Text(it.form, it.text, it.language) for it in group]
        for index, it in enumerate(group):
            end = Text(it.form, it.text[-kept:]).plain
            it.rest = Rest(f"t{number}", index, len(whole[index].text), end)
            it.text = it.text[:kept]
    return pieces


def in_pieces(items: Iterable[_Item], size_of: Callable[[_Item], int]) -> Iterator[list[_Item]]:
    """Groups of neighbours that are quick to load. An item that is larger has one to itself."""
    group: list[_Item] = []
    total = 0
    for item in items:
        if group and total + size_of(item) > _PIECE_CHARACTERS:
            yield group
            group, total = [], 0
        group.append(item)
        total += size_of(item)
    if group:
        yield group


def _longest_inline(sizes: list[int]) -> int:
    """The length to which all would have to be cut to fit."""
    room = _INLINE_CHARACTERS
    for done, size in enumerate(sorted(sizes)):
        if size > (share := room // (len(sizes) - done)):
            return max(share, 2 * _SHORTEST_END)
        room -= size
    return _INLINE_CHARACTERS
