"""A runner that calls the gateway: `guest.py SETTINGS streams N`, or `guest.py SETTINGS API N`.

With an API it takes N steps as an agent would, and writes what each had cost evalkit by then.
"""

import json
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any
from urllib.request import Request, urlopen

import msgspec
import psutil  # type: ignore[import-untyped]

Json = dict[str, Any]
_ROUTES = {"chat": "chat/completions", "responses": "responses", "anthropic": "messages"}
_RESULT = 'src/parser.py:120:    raise ValueError(f"cannot read {name}")  # see the notes\n' * 36
_FUNCTION = {"name": "bash", "description": "Runs a command."}
_TOOLS: dict[str, Json] = {
    "chat": {"type": "function", "function": _FUNCTION},
    "responses": {"type": "function", **_FUNCTION},
    "anthropic": {**_FUNCTION, "input_schema": {"type": "object"}},
}
_SETTINGS = json.loads(Path(sys.argv[1]).read_text())


def _post(api: str, body: bytes) -> bytes:
    headers = {"Authorization": f"Bearer {_SETTINGS['token']}"}
    with urlopen(Request(f"{_SETTINGS['url']}/v1/{_ROUTES[api]}", body, headers)) as response:
        return bytes(response.read())


def _is_answered(number: int) -> bool:
    request = {"messages": [{"role": "user", "content": f"Go, {number}."}], "stream": True}
    return b"Answer: 42" in _post("chat", json.dumps(request).encode())


def _turn(api: str, reply: Json, result: str) -> list[Json]:
    """The reply and its call's result, as the next request holds them."""
    if api == "chat":
        message = reply["choices"][0]["message"]
        id = message["tool_calls"][0]["id"]
        return [message, {"role": "tool", "tool_call_id": id, "content": result}]
    if api == "responses":
        id = reply["output"][-1]["call_id"]
        return [*reply["output"], {"type": "function_call_output", "call_id": id, "output": result}]
    block = {"type": "tool_result", "tool_use_id": reply["content"][-1]["id"], "content": result}
    return [
        {"role": "assistant", "content": reply["content"]},
        {"role": "user", "content": [block]},
    ]


def _take_steps(api: str, steps: int) -> None:
    evalkit = next(it for it in psutil.Process().parents() if "questions.yaml" in it.cmdline())
    history: list[Json] = [{"role": "user", "content": "Go."}]
    costs = []
    for step in range(steps):
        key = "input" if api == "responses" else "messages"
        body = msgspec.json.encode({key: history, "tools": [_TOOLS[api]]})
        history += _turn(api, json.loads(_post(api, body)), f"{step}\n{_RESULT}")
        costs.append((len(body) / 1e6, sum(evalkit.cpu_times()[:2])))
    Path(__file__).with_name("costs.json").write_text(json.dumps(costs))


if sys.argv[2] == "streams":
    with ThreadPoolExecutor(int(sys.argv[3])) as pool:
        assert all(pool.map(_is_answered, range(int(sys.argv[3]))))
else:
    _take_steps(sys.argv[2], int(sys.argv[3]))
Path(_SETTINGS["reply_file"]).write_text("42")
