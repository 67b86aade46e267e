"""Puts one program together from the Python blocks of a reply. They are parsed, and never run."""

import ast
import builtins
import re
import symtable
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from textwrap import dedent

_FENCE = re.compile(
    r"[ \t]*+(?:(?:[-*]|\d++\.) )?(?P<marks>`{3,}+|~{3,}+)[ \t]*+(?P<language>\w*+)"
)
_PYTHON = ("", "py", "py3", "python", "python3")
_DEFINITION = re.compile(r"^(?:async def|def|class) ++(\w++)", re.M)
_ASSIGNMENT = re.compile(r"^(\w++) *+= *+lambda\b", re.M)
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


def extract_code(reply: str, tests: str = "") -> str:
    """The last block that defines what the tests use, with what it needs from the other blocks.

    Drafts, examples of use and the reply's own tests are left out, since they may fail.
    """
    blocks = list(_blocks(reply)) or ([reply] if _DEFINITION.search(reply) else [])
    if not blocks:
        return ""
    wanted = _needs(tests)
    defined = [{*_DEFINITION.findall(it), *_ASSIGNMENT.findall(it)} for it in blocks]
    ranks = [
        (bool(names & wanted), any(not it.lower().startswith("test") for it in names), place)
        for place, names in enumerate(defined)
    ]
    main = max(ranks)[-1]
    if len(blocks) == 1 or len(blocks[main]) > _MOST_PARSED:
        return blocks[main].strip("\n")
    return _completed(blocks, main, wanted)


def _blocks(reply: str) -> Iterator[str]:
    """The last may be unclosed. If it breaks off, it does not replace a whole one."""
    opening, lines, is_first = None, list[str](), True
    for line in reply.replace("\r\n", "\n").split("\n"):
        fence = _FENCE.match(line)
        if opening is None:
            is_inline = fence and fence["marks"] in line[fence.end() :]
            opening, lines = None if is_inline else fence, []
        elif fence and fence["marks"].startswith(opening["marks"]):
            if opening["language"].lower() in _PYTHON:
                yield dedent("\n".join(lines))
                is_first = False
            opening = None
        else:
            lines.append(line)
    if opening and opening["language"].lower() in _PYTHON:
        last = dedent("\n".join(lines))
        if is_first or (len(last) <= _MOST_PARSED and _parts(last, 0)):
            yield last


def _completed(blocks: list[str], main: int, wanted: set[str]) -> str:
    code = blocks[main].strip("\n")
    own = {name for part in _parts(code, main) for name in part.gives}
    others, room = list[_Part](), _MOST_PARSED
    for place in reversed(range(len(blocks))):
        if place != main and (room := room - len(blocks[place])) >= 0:
            others[:0] = _parts(blocks[place], place)
    # A later block may correct one of the main block's helpers.
    revised = {name for it in others if it.block > main and it.is_definition for name in it.gives}
    chosen = _providers(others, ((wanted | _needs(code)) - own) | (own & revised), own)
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


def _providers(parts: list[_Part], needed: set[str], own: set[str]) -> list[_Part]:
    """In order, the statements that make these names and whatever those need in turn."""
    last_block = {name: it.block for it in parts for name in it.gives}
    makers: dict[str, list[int]] = {}
    for place, part in enumerate(parts):
        for name in part.gives | part.changes:
            # An example's variable must not hide a built-in function from the solution.
            hides = name in _BUILT_IN and not (part.is_definition or "import " in part.code)
            if part.block == last_block.get(name) and not hides:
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


def _part(statement: ast.stmt, place: int) -> _Part:
    code = ast.unparse(statement)
    if isinstance(statement, _DEFINITIONS):
        return _Part(place, code, frozenset([statement.name]), frozenset(), True)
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
