"""Scripted servers that describe themselves in the fields that the real servers' source has."""

from tests.support.cli import right
from tests.support.server import Raw, frame

MODEL = "kimi-k3.1-pro"


def like_vllm(weights, version="0.21.0"):
    """The keywords of `serve` for such a server."""
    models = [{"id": MODEL, "owned_by": "vllm", "root": weights}]
    return {"models": models, "pages": {"version": {"version": version}}}


def like_sglang(weights, live_page="model_info", **settings):
    at_start = {"version": "0.5.9", "revision": None, "quantization": None, **settings}
    pages = {
        live_page: {"model_path": weights, "weight_version": "default"},
        "server_info": {"model_path": "/first", "kv_cache_dtype": "auto", **at_start},
    }
    return {"models": [{"id": MODEL, "owned_by": "sglang", "root": MODEL}], "pages": pages}


def like_llama_cpp(weights):
    props = {"model_path": weights, "build_info": "b7000-abc1234", "chat_template": "{{ x }}"}
    return {"models": [{"id": "any.gguf", "owned_by": "llamacpp"}], "pages": {"props": props}}


def stamped(fingerprint_of):
    """A model that is right, and whose replies have that function's `system_fingerprint`."""

    def script(asked):
        choice = {"delta": {"content": right(asked)}, "finish_reason": "stop"}
        usage = {"prompt_tokens": 10, "completion_tokens": 5}
        last = {"choices": [], "usage": usage, "system_fingerprint": fingerprint_of(asked)}
        return Raw(frame({"choices": [choice]}) + frame(last))

    return script
