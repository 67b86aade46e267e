"""Puts one program together from the Python blocks of a reply. They are parsed, and never run."""

import ast
import builtins
import re
import symtable
import warnings
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from textwrap import dedent

_FENCE = re.compile(
    r"[ \t]*+(?:(?:[-*]|\d++\.) )?(?P<marks>`{3,}+|~{3,}+)[ \t]*+(?P<language>\w*+)"
)
_PYTHON = ("", "py", "py3", "python", "python3")
_DEFINITION = re.compile(r"^(?:async def|def|class) ++(\w++)", re.M)
_LAMBDA = re.compile(r"^(\w++) *+= *+lambda\b", re.M)
_ASSIGNMENT = re.compile(r"^(\w{1,99}+) *+= *+(?!.*\b\1\b)[A-Za-z_]", re.M)
_SIGNATURE = re.compile(r"\s*+(?:(?:async def|def|class) (?!.*\breturn\b).*|[#@].*|\.\.\.)?")
_FUTURE = re.compile(r"^from __future__ import [\w, ]++\n", re.M)
_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
_UNPARSABLE = (SyntaxError, ValueError, RecursionError, MemoryError)
_MOST_PARSED = 100_000
_BUILT_IN = frozenset(dir(builtins))


@dataclass(frozen=True)
class _Part:
    """A statement at the top level of a block."""

    block: int
    code: str
    gives: frozenset[str]
    """The names that it binds."""
    changes: frozenset[str]
    """Those whose value it fills in, as in `table[0] = 1`."""
    is_definition: bool
    is_stub: bool = False


def extract_code(reply: str, tests: str = "") -> str:
    """The last block that defines what the tests use, with what it needs from the other blocks.

    Drafts, examples of use and the reply's own tests are left out, since they may fail.
    """
    blocks = list(_blocks(reply)) or ([reply] if _DEFINITION.search(reply) else [])
    if not blocks:
        return ""
    if len(blocks) == 1:
        return blocks[0].strip("\n")
    wanted, room = _needs(tests), _MOST_PARSED
    parts = [list[_Part]() for _ in blocks]
    for place in reversed(range(len(blocks))):
        if len(blocks[place]) <= room:
            room -= len(blocks[place])
            parts[place] = _parts(blocks[place], place)
    main = max(range(len(blocks)), key=lambda it: (*_rank(blocks[it], parts[it], wanted), it))
    return _completed(blocks[main].strip("\n"), parts, main, wanted)


def _rank(block: str, parts: list[_Part], wanted: set[str]) -> tuple[bool, bool, bool]:
    """Whether a block defines what the tests use, anything but tests, and any stub."""
    if not parts and all(map(_SIGNATURE.fullmatch, block.split("\n"))):
        return False, False, False
    stubs = _names(it for it in parts if it.is_stub) - _names(it for it in parts if not it.is_stub)
    defined = {*_DEFINITION.findall(block), *_LAMBDA.findall(block)} - stubs
    assigned = set(_ASSIGNMENT.findall(block)) - _BUILT_IN
    is_more = any(not it.lower().startswith("test") for it in defined)
    return bool((defined | assigned) & wanted), is_more, bool(stubs) and not is_more


def _names(parts: Iterable[_Part]) -> set[str]:
    return {name for it in parts for name in it.gives}


def _blocks(reply: str) -> Iterator[str]:
    """The last may be unclosed. If it breaks off, it does not replace a whole one."""
    opening, lines, is_first, quotes = None, list[str](), True, 0
    for line in reply.replace("\r\n", "\n").split("\n"):
        fence = _FENCE.match(line)
        if opening is None or (fence and _gives_way(opening, fence)):
            is_inline = fence and fence["marks"] in line[fence.end() :]
            opening, lines, quotes = None if is_inline else fence, [], 0
        elif fence and _closes(opening, fence, in_string=quotes % 2 == 1):
            if opening["language"].lower() in _PYTHON:
                yield dedent("\n".join(lines))
                is_first = False
            opening = None
        else:
            lines.append(line)
            quotes += line.count('"""') + line.count("'''")
    if opening and opening["language"].lower() in _PYTHON:
        last = dedent("\n".join(lines))
        if is_first or (len(last) <= _MOST_PARSED and _parts(last, 0)):
            yield last


def _gives_way(opening: re.Match[str], fence: re.Match[str]) -> bool:
    """Whether what seemed to open a block was a heading's underline, or quotes some Markdown."""
    language = opening["language"].lower()
    is_underline = not language and opening["marks"][0] == "~" and fence["marks"][0] == "`"
    return is_underline or (language in ("markdown", "md") and bool(fence["language"]))


def _closes(opening: re.Match[str], fence: re.Match[str], *, in_string: bool) -> bool:
    """A shorter or deeper fence closes a block too, unless a docstring holds it."""
    is_deeper = fence.start("marks") > opening.start("marks")
    is_inner = is_deeper or len(fence["marks"]) < len(opening["marks"])
    return fence["marks"][0] == opening["marks"][0] and not (is_inner and in_string)


def _completed(code: str, parts: list[list[_Part]], main: int, wanted: set[str]) -> str:
    if not parts[main]:
        return code
    own = _names(parts[main])
    others = [it for block in parts for it in block if it.block != main]
    working = own | _names(it for it in others if not it.is_stub)
    drafts = {it.block for it in others if it.is_definition and it.gives & own & wanted}
    others = [it for it in others if not (it.is_stub and it.gives <= working)]
    # A later block may correct one of the main block's helpers.
    revised = _names(it for it in others if it.block > main and it.is_definition)
    needed = (((wanted - _BUILT_IN) | _needs(code)) - own) | (own & revised)
    chosen = _providers(others, needed, own, main, drafts)
    # What builds on the main block's names comes after it.
    before, after, late = list[str](), list[str](), set(own)
    for part in chosen:
        is_function = part.code.startswith(("def ", "async def "))
        builds_on = not is_function and (part.changes | _needs(part.code)) & late
        if part.block > main and (part.gives & own or builds_on):
            after.append(part.code)
            late |= part.gives
        else:
            before.append(part.code)
    if before:
        before[:0] = _FUTURE.findall(code)
        code = _FUTURE.sub("", code)
    return "\n\n".join([*before, code, *after])


def _providers(
    parts: list[_Part], needed: set[str], own: set[str], main: int, drafts: set[int]
) -> list[_Part]:
    """In order, the statements that make these names and whatever those need in turn."""
    # The last one counts, but a variable after the main block is an example's if one came before.
    ranked = sorted(parts, key=lambda it: it.is_definition or it.block < main)
    last_block = {name: it.block for it in ranked for name in it.gives}
    makers: dict[str, list[int]] = {}
    for place, part in enumerate(parts):
        # Neither a draft nor an example's variable may hide a built-in function from the solution.
        may_hide = part.block not in drafts and (part.is_definition or "import " in part.code)
        for name in part.gives | part.changes:
            if part.block == last_block.get(name) and (may_hide or name not in _BUILT_IN):
                makers.setdefault(name, []).append(place)
    chosen, waiting = set[int](), list(needed)
    while waiting:
        name = waiting.pop()
        if name not in last_block and name not in _BUILT_IN:
            name = "*"  # Only such an import can still give it.
        for place in set(makers.pop(name, ())) - chosen:
            chosen.add(place)
            waiting += _needs(parts[place].code) - own
    return [parts[place] for place in sorted(chosen)]


def _parts(block: str, place: int) -> list[_Part]:
    """None if the block is no valid Python, as with a program's output."""
    try:
        with warnings.catch_warnings(action="ignore"):
            statements = ast.parse(block).body
            return [_part(it, place) for it in statements if not _is_main_guard(it)]
    except _UNPARSABLE:
        return []


def _is_main_guard(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.If) and "__name__" in ast.unparse(statement.test)


def _is_stub(statement: ast.stmt) -> bool:
    """Whether it only stands for code, as a function with no more than `...` in it does."""
    match statement:
        case ast.FunctionDef(body=body) | ast.AsyncFunctionDef(body=body):
            return all(_is_stub(it) for it in body)
        case ast.ClassDef(body=body):
            return all(map(_is_stub, body)) and any(isinstance(it, _DEFINITIONS) for it in body)
        case ast.Raise():
            return "NotImplementedError" in ast.unparse(statement)
        case ast.Pass() | ast.Expr(value=ast.Constant()):
            return True
    return False


def _part(statement: ast.stmt, place: int) -> _Part:
    code = ast.unparse(statement)
    if isinstance(statement, _DEFINITIONS):
        return _Part(
            place, code, frozenset([statement.name]), frozenset(), True, _is_stub(statement)
        )
    gives, changes = set(), set()
    for node in ast.walk(statement):
        match node:
            case ast.alias(name=name, asname=alias):
                gives.add(alias or name.partition(".")[0])
            case ast.Name(id=name, ctx=ast.Store()) | ast.FunctionDef(name=name):
                gives.add(name)
            case (
                ast.Subscript(value=ast.Name(id=name), ctx=ast.Store())
                | ast.Attribute(value=ast.Name(id=name), ctx=ast.Store())
                | ast.Expr(value=ast.Call(func=ast.Attribute(value=ast.Name(id=name))))
            ):
                changes.add(name)
    return _Part(place, code, frozenset(gives), frozenset(changes), False)


def _needs(code: str) -> set[str]:
    """The global names that code reads and does not bind."""
    try:
        with warnings.catch_warnings(action="ignore"):
            tables = [top := symtable.symtable(code, "block", "exec")]
    except _UNPARSABLE:
        return set()
    read = set()
    while tables:
        table = tables.pop()
        tables += table.get_children()
        read |= {
            it.get_name() for it in table.get_symbols() if it.is_global() and it.is_referenced()
        }
    return read - {
        it.get_name() for it in top.get_symbols() if it.is_assigned() or it.is_imported()
    }
