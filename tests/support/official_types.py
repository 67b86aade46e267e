"""Holds a request to the types of the official `anthropic` and `openai` packages.

Pydantic would pass too much: it ignores unknown keys, and checks an `Iterable` only when read.
"""

from collections.abc import Iterable
from functools import cache
from types import UnionType
from typing import Literal, Required, Union, get_args, get_origin

from typing_extensions import get_type_hints, is_typeddict


def check_messages(body):
    from anthropic.types.message_create_params import MessageCreateParamsStreaming

    assert not (found := breach(MessageCreateParamsStreaming, body)), found


def check_responses(body):
    from openai.types.responses.response_create_params import ResponseCreateParamsStreaming

    assert not (found := breach(ResponseCreateParamsStreaming, body)), found


def breach(kind, value, at="body"):
    """The first way in which a JSON value is not of a type, or None."""
    origin, arguments = get_origin(kind), get_args(kind)
    if is_typeddict(kind):
        return _breach_of_object(kind, value, at)
    if origin in (Union, UnionType):
        found = [breach(each, value, at) for each in arguments]
        return max(found, key=len) if all(found) else None
    if origin is Literal:
        fits = any(type(it) is type(value) and it == value for it in arguments)
    elif origin is dict:
        fits = isinstance(value, dict)
    elif origin and (issubclass(origin, Iterable) or origin.__name__ == "SequenceNotStr"):
        if not isinstance(value, list):
            return f"{at} is no list"
        return _first(breach(arguments[0], it, f"{at}[{n}]") for n, it in enumerate(value))
    else:
        fits = kind is object or type(value) in ((int, float) if kind is float else (kind,))
    return None if fits else f"{at} cannot be {value!r:.40}"


def _breach_of_object(kind, value, at):
    if not isinstance(value, dict):
        return f"{at} is no object"
    fields, required = _fields(kind)
    if wrong := (value.keys() - fields.keys()) | (required - value.keys()):
        return f"{at}: {min(wrong)}?"
    return _first(breach(fields[name], it, f"{at}.{name}") for name, it in value.items())


@cache
def _fields(kind):
    marked = get_type_hints(kind, include_extras=True)
    return get_type_hints(kind), {n for n, it in marked.items() if get_origin(it) is Required}


def _first(breaches):
    return next(filter(None, breaches), None)
