"""Stands in for TokenSpeed's GPU scheduler behind its real front end.

It passes each raw prompt to a scripted server and streams the text back as tokens. As the real one
does, it refuses a prompt that fills the window, and silently lowers a cap that does not fit.

Usage: scheduler.py PORT MODEL_FOLDER NAME WINDOW SCRIPTED_URL
"""

import json
import re
import sys
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc
from smg_grpc_proto.generated import tokenspeed_scheduler_pb2 as proto
from smg_grpc_proto.generated import tokenspeed_scheduler_pb2_grpc as service


class Scheduler(service.TokenSpeedSchedulerServicer):
    def __init__(self, folder, name, window, url):
        self.folder, self.name, self.window, self.url = folder, name, int(window), url
        added = json.loads(Path(folder, "tokenizer_config.json").read_text())
        self.ids = {it["content"]: int(id) for id, it in added["added_tokens_decoder"].items()}
        self.markers = {id: marker.encode() for marker, id in self.ids.items()}

    def HealthCheck(self, request, context):
        return proto.HealthCheckResponse(healthy=True)

    def Abort(self, request, context):
        return proto.AbortResponse(success=True)

    def GetServerInfo(self, request, context):
        return proto.GetServerInfoResponse(max_total_num_tokens=self.window)

    def GetModelInfo(self, request, context):
        return proto.GetModelInfoResponse(
            model_path=self.folder,
            tokenizer_path=self.folder,
            served_model_name=self.name,
            model_type="kimi_k3",
            max_context_length=self.window,
            max_req_input_len=self.window - 1,
            eos_token_ids=[self.ids["<|end_of_msg|>"]],
        )

    def Generate(self, request, context):
        prompt = request.tokenized.input_ids
        if len(prompt) >= self.window:
            context.abort(
                grpc.StatusCode.INVALID_ARGUMENT,
                f"The input ({len(prompt)} tokens) is longer than the model's context length "
                f"({self.window} tokens).",
            )
        cap = min(request.sampling_params.max_new_tokens or self.window, self.window - len(prompt))
        output = []
        for text in self.continuation(prompt):
            tokens = self.encode(text)[: cap - len(output)]
            output += tokens
            counts = {"prompt_tokens": len(prompt), "completion_tokens": len(output)}
            if tokens and request.stream:
                chunk = proto.GenerateStreamChunk(token_ids=tokens, **counts)
                yield proto.GenerateResponse(request_id=request.request_id, chunk=chunk)
            if len(output) == cap:
                break
        reason = "length" if len(output) == cap else "stop"
        complete = proto.GenerateComplete(output_ids=output, finish_reason=reason, **counts)
        yield proto.GenerateResponse(request_id=request.request_id, complete=complete)

    def continuation(self, prompt):
        text = b"".join(self.markers.get(token) or bytes([token]) for token in prompt).decode()
        body = json.dumps({"messages": [{"role": "user", "content": text}]}).encode()
        with urllib.request.urlopen(f"{self.url}/chat/completions", body) as response:
            for line in response:
                if line.startswith(b"data: {"):
                    for choice in json.loads(line[5:])["choices"]:
                        delta = choice["delta"]
                        yield delta.get("reasoning_content") or delta.get("content") or ""

    def encode(self, text):
        tokens = []
        for piece in re.split(r"(<\|\w+\|>)", text):
            tokens += [self.ids[piece]] if piece in self.ids else piece.encode()
        return tokens


if __name__ == "__main__":
    server = grpc.server(ThreadPoolExecutor(64))
    service.add_TokenSpeedSchedulerServicer_to_server(Scheduler(*sys.argv[2:]), server)
    server.add_insecure_port(f"127.0.0.1:{sys.argv[1]}")
    server.start()
    server.wait_for_termination()
