"""Scripted providers that sign their reasoning, and refuse a turn that comes back changed.

Each wraps a script of `tests.support.server`, which sees the request as Chat Completions has it.
The refusals have the providers' own words.
"""

import hashlib
import json
from dataclasses import replace

from tests.support.server import Raw, Refusal, Reply, frame

BOUND = (
    "messages.1.content.0: Invalid `signature` in `thinking` block. The block is bound to a "
    "different conversation."
)


def sse(*events, **details):
    lines = (f"event: {event['type']}\n".encode() + frame(event) for event in events)
    return Raw(b"".join(lines), **details)


def _digest(*values):
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:24]


def _call(id, name, arguments):
    return {"id": id, "type": "function", "function": {"name": name, "arguments": arguments}}


def _function(name, parameters):
    return {"type": "function", "function": {"name": name, "parameters": parameters}}


class _Provider:
    def __init__(self, script, check=lambda body: None):
        self.script, self.check = script, check
        self.refusals, self.verified = [], 0
        self._turns = {}
        """What it has said, by the id of each call."""

    def __call__(self, asked):
        assert asked.path == self.PATH
        self.check(asked.body)
        if problem := self.problem_with(asked.body):
            self.refusals.append(problem)
            return Refusal(400, problem, type="invalid_request_error")
        answer = self.script(replace(asked, body=self.as_chat(asked.body)))
        answer = Reply(answer) if isinstance(answer, str) else answer
        return self.respond(answer, asked) if isinstance(answer, Reply) else answer

    def _is_intact(self, call_id, turn):
        is_known = call_id in self._turns
        self.verified += is_known and self._turns[call_id] == turn
        return not is_known or self._turns[call_id] == turn


class Claude(_Provider):
    """It thinks before its text and again before each call. A signature holds for one history."""

    PATH = "/v1/messages"

    def __init__(self, script, check=lambda body: None, interleaves=True):
        super().__init__(script, check)
        self._interleaves, self._voided = interleaves, set()

    def problem_with(self, body):
        for place, message in enumerate(body["messages"]):
            blocks = _blocks(message["content"])
            thoughts = [it for it in blocks if it["type"] == "thinking"]
            history = _history(body, place)
            if any(it["signature"] != _digest(it["thinking"], history) for it in thoughts):
                self._voided |= self._turns.keys()
                return BOUND
            id = next((it["id"] for it in blocks if it["type"] == "tool_use"), None)
            if id not in self._voided and not self._is_intact(id, self.kept_of(blocks)):
                return "`thinking` or `redacted_thinking` blocks cannot be modified"
        return None

    def kept_of(self, blocks):
        return [it if "thinking" in it["type"] else it["type"] for it in blocks]

    def as_chat(self, body):
        messages = []
        for message in body["messages"]:
            blocks = _blocks(message["content"])
            for it in (it for it in blocks if it["type"] == "tool_result"):
                messages.append({"role": "tool", "content": _parts(it.get("content", ""))})
            if message["role"] == "assistant" or _parts(blocks):
                messages.append({"role": message["role"], "content": _parts(blocks)})
        tools = [_function(it["name"], it["input_schema"]) for it in body.get("tools", ())]
        return body | {"messages": messages, "tools": tools}

    def respond(self, reply, asked):
        blocks = list(self.blocks(reply, asked))
        self._turns |= {it["id"]: self.kept_of(blocks) for it in blocks if "id" in it}
        reason = reply.finish or ("tool_use" if reply.calls else "end_turn")
        return sse(*claude_events(blocks, reason, len(json.dumps(asked.messages)) // 4))

    def blocks(self, reply, asked):
        def thinking(text):
            signature = _digest(text, _history(asked.body, len(asked.messages)))
            return {"type": "thinking", "thinking": text, "signature": signature}

        yield thinking(reply.reasoning or f"Thought {asked.number}, é.")
        yield {"type": "redacted_thinking", "data": f"opaque{asked.number}=="}
        if reply.content:
            yield {"type": "text", "text": reply.content}
        for index, call in enumerate(reply.calls):
            if self._interleaves:
                yield thinking("")
            id = f"toolu_{asked.number}_{index}"
            yield {"type": "tool_use", "id": id, "name": call.name, "input": call.arguments}


def _blocks(content):
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def _history(body, place):
    """What a signature is bound to: all that came before it, except earlier thoughts."""
    turns = [_blocks(message["content"]) for message in body["messages"][:place]]
    said = [[it for it in blocks if "thinking" not in it["type"]] for blocks in turns]
    return body.get("system"), body.get("tools"), said


def _parts(content):
    parts = []
    for it in _blocks(content):
        if "text" in it:
            parts.append({"type": "text", "text": it["text"]})
        elif "image" in it["type"]:
            url = it.get("image_url") or "data:{media_type};base64,{data}".format(**it["source"])
            parts.append({"type": "image_url", "image_url": {"url": url}})
    return parts


def claude_events(blocks, reason="end_turn", input_tokens=10, output_tokens=20):
    usage = {"input_tokens": input_tokens, "output_tokens": 1}
    usage |= {"cache_read_input_tokens": 100, "cache_creation_input_tokens": 7}
    message = {"id": "msg_1", "type": "message", "role": "assistant", "model": "m", "content": []}
    yield {"type": "message_start", "message": message | {"usage": usage}}
    for index, block in enumerate(blocks):
        empty, deltas = {}, []
        if (kind := block["type"]) == "tool_use":
            text = json.dumps(block["input"]) if block["input"] else ""
            empty, deltas = {"input": {}}, _deltas("input_json_delta", "partial_json", text)
        elif kind in ("text", "thinking"):
            empty, deltas = {kind: ""}, _deltas(f"{kind}_delta", kind, block[kind])
        if kind == "thinking":
            empty["signature"] = ""
            deltas.append({"type": "signature_delta", "signature": block["signature"]})
        yield {"type": "content_block_start", "index": index, "content_block": block | empty}
        yield from ({"type": "content_block_delta", "index": index, "delta": it} for it in deltas)
        yield {"type": "content_block_stop", "index": index}
    details = {"thinking_tokens": output_tokens * 3 // 5}
    usage = {"output_tokens": output_tokens, "output_tokens_details": details}
    yield {"type": "message_delta", "delta": {"stop_reason": reason}, "usage": usage}
    yield {"type": "message_stop"}


def _deltas(kind, key, text):
    return [{"type": kind, key: piece} for piece in (text[:3], text[3:]) if piece]


class Gpt(_Provider):
    """It stores nothing, so each call must come back after its encrypted reasoning."""

    PATH = "/v1/responses"

    def problem_with(self, body):
        thought = None
        for item in body["input"]:
            if item.get("type") == "reasoning":
                thought = item.get("encrypted_content")
            elif item.get("type") == "function_call" and not self._is_intact(
                item["call_id"], thought
            ):
                return "Item of type 'function_call' was provided without its 'reasoning' item"
        return None

    def as_chat(self, body):
        messages = []
        for item in body["input"]:
            if item.get("type") == "function_call_output":
                messages.append({"role": "tool", "content": _parts(item["output"])})
            elif item.get("role", "assistant") != "assistant":
                messages.append({"role": item["role"], "content": _parts(item["content"])})
            elif messages[-1]["role"] != "assistant":
                messages.append({"role": "assistant"})
        tools = [_function(it["name"], it["parameters"]) for it in body.get("tools", ())]
        return body | {"messages": messages, "tools": tools}

    def respond(self, reply, asked):
        number = asked.number
        summary = {"type": "summary_text", "text": reply.reasoning or f"Thought {number}, é."}
        thought = {"id": f"rs_{number}", "encrypted_content": f"gAAAA{_digest(number)}"}
        items = [{"type": "reasoning", "summary": [summary], **thought}]
        if reply.content:
            items.append(said(reply.content, phase="commentary" if reply.calls else "final_answer"))
        for index, call in enumerate(reply.calls):
            ids = {"id": f"fc_{number}_{index}", "call_id": f"call_{number}_{index}"}
            made = {"name": call.name, "arguments": json.dumps(call.arguments)}
            items.append({"type": "function_call", "status": "completed", **ids, **made})
            self._turns[ids["call_id"]] = thought["encrypted_content"]
        return sse(*gpt_events(items, reply.finish, len(json.dumps(asked.body["input"])) // 4))


def said(text, **fields):
    part = {"type": "output_text", "text": text, "annotations": []}
    message = {"type": "message", "id": "msg_1", "role": "assistant", "status": "completed"}
    return message | {"content": [part], **fields}


def gpt_events(items, incomplete=None, input_tokens=10, output_tokens=20):
    events = _gpt_events(items, incomplete, input_tokens, output_tokens)
    return [{**event, "sequence_number": number} for number, event in enumerate(events)]


def _gpt_events(items, incomplete, input_tokens, output_tokens):
    response = {"id": "resp_1", "object": "response", "created_at": 1, "model": "m", "output": []}
    response |= {"tools": [], "tool_choice": "auto", "parallel_tool_calls": True}
    yield {"type": "response.created", "response": response | {"status": "in_progress"}}
    for index, item in enumerate(items):
        place = {"output_index": index, "item_id": item["id"]}
        if item["type"] == "reasoning":
            opened, kind = {"summary": [], "encrypted_content": "gAAAA"}, "reasoning_summary_text"
            text, place["summary_index"] = "".join(it["text"] for it in item["summary"]), 0
        elif item["type"] == "message":
            opened, kind = {"content": []}, "output_text"
            text = "".join(it.get("text", "") for it in item["content"])
            place |= {"content_index": 0, "logprobs": []}
        else:
            opened, kind, text = {"arguments": ""}, "function_call_arguments", item["arguments"]
        yield {"type": "response.output_item.added", "output_index": index, "item": item | opened}
        yield from (it | place for it in _deltas(f"response.{kind}.delta", "delta", text))
        yield {"type": "response.output_item.done", "output_index": index, "item": item}
    usage = {
        "input_tokens": input_tokens + 107,
        "input_tokens_details": {"cached_tokens": 100, "cache_write_tokens": 7},
        "output_tokens": output_tokens,
        "output_tokens_details": {"reasoning_tokens": output_tokens * 3 // 5},
        "total_tokens": input_tokens + 107 + output_tokens,
    }
    status = "incomplete" if incomplete else "completed"
    response |= {"status": status, "output": items, "usage": usage}
    if incomplete:
        response["incomplete_details"] = {"reason": incomplete}
    yield {"type": f"response.{status}", "response": response}


class Gemini(_Provider):
    """Its first call carries the signature. It counts the thought only in the total."""

    PATH = "/v1/chat/completions"

    def problem_with(self, body):
        for calls in filter(None, (message.get("tool_calls") for message in body["messages"])):
            signature = calls[0].get("extra_content")
            if not (signature and self._is_intact(calls[0]["id"], signature)):
                return "Function call is missing a thought_signature in functionCall parts."
        return None

    def as_chat(self, body):
        return body

    def respond(self, reply, asked):
        calls = [
            _call(f"call_{asked.number}_{index}", call.name, json.dumps(call.arguments))
            for index, call in enumerate(reply.calls)
        ]
        for call in calls[:1]:
            call["extra_content"] = {"google": {"thought_signature": _digest(asked.number)}}
            self._turns[call["id"]] = call["extra_content"]
        choice = {"delta": {"content": reply.content, "tool_calls": calls}, "finish_reason": "stop"}
        usage = {"prompt_tokens": 117, "completion_tokens": 8, "total_tokens": 137}
        return Raw(frame({"choices": [choice], "usage": usage}))


SIGNERS = {"anthropic": Claude, "responses": Gpt, "chat": Gemini}
