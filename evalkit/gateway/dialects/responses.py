"""OpenAI Responses."""

import itertools
import json
import time
from collections.abc import Iterator

from evalkit.core.messages import Completion, ToolCall, Usage
from evalkit.endpoint.wire import as_json_object
from evalkit.gateway.dialects.base import Call, Dialect, Json, Problem, Readings, Refusal, frame
from evalkit.gateway.dialects.responses_request import FREE_TEXT, Origin, read_request

_INCOMPLETE = {"length": "max_output_tokens", "content_filter": "content_filter"}


class Responses(Dialect):
    def __init__(self, model: str, readings: Readings | None = None) -> None:
        super().__init__(model, readings)
        self._origins: dict[str, Origin] = {}
        self._is_compaction = False
        self._sequence = itertools.count()

    def read(self, body: bytes) -> Call:
        request = read_request(body, self._readings)
        self._origins, self._is_compaction = request.origins, request.is_compaction
        return request.call

    def whole(self, completion: Completion) -> Json:
        reason = _INCOMPLETE.get(completion.finish_reason)
        return self._response(
            "incomplete" if reason else "completed",
            output=[
                {"id": f"{prefix}_{self.id}_{index}", **item}
                for index, (prefix, item) in enumerate(self._items(completion))
            ],
            incomplete_details=reason and {"reason": reason},
            usage=_usage(completion.usage),
        )

    def opening(self) -> bytes:
        return self._event("created", response=self._response("in_progress"))

    def heartbeat(self) -> bytes:
        return self._event("in_progress", response=self._response("in_progress"))

    def events(self, completion: Completion) -> Iterator[bytes]:
        response = self.whole(completion)
        for index, item in enumerate(response["output"]):
            is_text = item["type"] == "message"
            opened = item | {"content": []} if is_text else item
            yield self._event("output_item.added", output_index=index, item=opened)
            if is_text:
                place = {"item_id": item["id"], "output_index": index, "content_index": 0}
                yield from self._text_events(item["content"][0], place)
            yield self._event("output_item.done", output_index=index, item=item)
        yield self._event(response["status"], response=response)

    def refusal_event(self, refusal: Refusal) -> bytes:
        # Codex retries a failure whose code it does not know.
        is_final = refusal.problem in (Problem.INVALID, Problem.FILTERED)
        code = "invalid_prompt" if is_final else refusal.problem.code
        error = {"code": code, "message": refusal.message}
        return self._event("failed", response=self._response("failed", error=error))

    def refuses_in_stream(self, refusal: Refusal) -> bool:
        return refusal.problem in (Problem.OVERFLOW, Problem.QUOTA)

    def _items(self, completion: Completion) -> Iterator[tuple[str, Json]]:
        message = completion.message
        if self._is_compaction:
            # Programs treat the content as opaque, and send it back in place of their history.
            yield "cmp", {"type": "compaction", "encrypted_content": message.visible_text}
            return
        if message.reasoning:
            thought = {"type": "reasoning_text", "text": message.reasoning}
            yield "rs", {"type": "reasoning", "summary": [], "content": [thought]}
        if message.text:
            text = {"type": "output_text", "text": message.text, "annotations": []}
            said = {"role": "assistant", "status": "completed", "content": [text]}
            yield "msg", {"type": "message", **said}
        yield from (("fc", self._call(call)) for call in message.tool_calls)

    def _call(self, call: ToolCall) -> Json:
        origin = self._origins.get(call.name, Origin(call.name))
        item = {"call_id": call.id, "name": origin.name, "status": "completed"}
        if origin.namespace:
            item["namespace"] = origin.namespace
        if not origin.is_custom:
            return {"type": "function_call", "arguments": call.arguments, **item}
        text = json.loads(as_json_object(call.arguments)).get(FREE_TEXT, call.arguments)
        return {"type": "custom_tool_call", "input": str(text), **item}

    def _text_events(self, part: Json, place: Json) -> Iterator[bytes]:
        yield self._event("content_part.added", part=part | {"text": ""}, **place)
        yield self._event("output_text.delta", delta=part["text"], logprobs=[], **place)
        yield self._event("output_text.done", text=part["text"], logprobs=[], **place)
        yield self._event("content_part.done", part=part, **place)

    def _response(self, status: str, **fields: object) -> Json:
        return {
            "id": f"resp_{self.id}",
            "object": "response",
            "created_at": int(time.time()),
            "model": self.model,
            "status": status,
            "output": [],
            "tools": [],
            "tool_choice": "auto",
            "parallel_tool_calls": True,
            **fields,
        }

    def _event(self, name: str, **fields: object) -> bytes:
        kind = f"response.{name}"
        return frame({"type": kind, "sequence_number": next(self._sequence), **fields}, kind)


class Compaction(Responses):
    """The route /responses/compact, whose output takes the place of the program's history."""

    def read(self, body: bytes) -> Call:
        request = read_request(body, self._readings, is_compaction=True)
        self._is_compaction, self._prompts = True, request.prompts
        return request.call

    def whole(self, completion: Completion) -> Json:
        response = super().whole(completion)
        prompts = [
            {"type": "message", "role": "user", "content": [{"type": "input_text", "text": text}]}
            for text in self._prompts
        ]
        return response | {"object": "response.compaction", "output": prompts + response["output"]}


def _usage(usage: Usage) -> Json:
    return {
        "input_tokens": usage.prompt_tokens,
        "input_tokens_details": {"cached_tokens": usage.cached_tokens or 0},
        "output_tokens": usage.completion_tokens,
        "output_tokens_details": {"reasoning_tokens": usage.reasoning_tokens or 0},
        "total_tokens": usage.prompt_tokens + usage.completion_tokens,
    }
