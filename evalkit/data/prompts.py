"""Official prompts, read from their makers' files without running them."""

import ast
from collections.abc import Iterator
from typing import Any

import yaml

from evalkit.catalog.benchmark import OfficialPrompts, PromptPointer
from evalkit.core.errors import UnmetNeed
from evalkit.core.text import read_text
from evalkit.data.sources import fetch_git_file

_OTHERWISE = "`--prompts own` uses evalkit's own wording, as a deviation."


def fetch_texts(official: OfficialPrompts) -> dict[str, Any]:
    texts = {}
    for alias, pointer in official.texts.items():
        try:
            path = fetch_git_file(pointer.git, pointer.revision, pointer.file)
            texts[alias] = _text_at(pointer, read_text(path))
        except UnmetNeed as unmet:
            raise UnmetNeed(f"The official prompt is out of reach. {unmet} {_OTHERWISE}") from None
        except (LookupError, TypeError, ValueError, SyntaxError, yaml.YAMLError):
            wanted = pointer.name or f"with {pointer.containing!r}"
            raise UnmetNeed(
                f"{pointer.file} in {pointer.git} has no plain constant {wanted}. " + _OTHERWISE
            ) from None
    return texts


def _text_at(pointer: PromptPointer, text: str) -> Any:
    if pointer.containing:
        [literal] = {each for each in _literals(ast.parse(text)) if pointer.containing in each}
        return literal
    if (name := pointer.name) is None:
        return text
    if pointer.file.endswith(".py"):
        return _constant(_assignments(ast.parse(text).body), name)
    value = yaml.safe_load(text)
    for key in name.split("."):
        value = value[key]
    return value


def _literals(node: ast.AST) -> Iterator[str]:
    if isinstance(node, ast.JoinedStr):
        yield "".join(str(p.value) if isinstance(p, ast.Constant) else "{}" for p in node.values)
    elif isinstance(node, ast.Constant):
        yield str(node.value)
    else:
        for child in ast.iter_child_nodes(node):
            yield from _literals(child)


def _assignments(body: list[ast.stmt]) -> dict[str, ast.expr]:
    """Those of a class are named `CLASS.NAME`."""
    found: dict[str, ast.expr] = {}
    for node in body:
        if isinstance(node, ast.ClassDef):
            found |= {f"{node.name}.{name}": it for name, it in _assignments(node.body).items()}
        elif isinstance(node, ast.Assign | ast.AnnAssign) and node.value:
            for target in node.targets if isinstance(node, ast.Assign) else [node.target]:
                found[ast.unparse(target)] = node.value
    return found


def _constant(assignments: dict[str, ast.expr], name: str) -> Any:
    def value_of(node: ast.expr) -> Any:
        match node:
            case ast.Call(ast.Attribute(text, "strip" | "lstrip" | "rstrip" as method), [], []):
                return getattr(value_of(text), method)()
            case ast.BinOp(left, ast.Add(), right):
                return value_of(left) + value_of(right)
            case ast.Name(other) if other != name:
                return _constant(assignments, other)
        return ast.literal_eval(node)

    return value_of(assignments[name])
