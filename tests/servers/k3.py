"""K3's output format, and a stand-in for its tokenizer."""

import base64
import json
import re

_MARKERS = (
    *("[BOS]", "[EOS]", "<|end_of_msg|>", "<|open|>", "<|close|>", "<|sep|>"),
    *("<|media_pad|>", "<|media_begin|>", "<|media_content|>", "<|media_end|>"),
)


def text_of_tokens(tokens):
    pieces = (bytes([it]) if it < 256 else _MARKERS[it - 256].encode() for it in tokens)
    return b"".join(pieces).decode()


def k3_folder(parent):
    """A model's folder that selects K3's renderer, with one token for each byte and marker."""
    folder = parent / "k3"
    folder.mkdir(exist_ok=True)
    ranks = (f"{base64.b64encode(bytes([byte])).decode()} {byte}\n" for byte in range(256))
    (folder / "tiktoken.model").write_text("".join(ranks))
    added = {
        256 + index: {"content": marker, "special": index < 3}
        for index, marker in enumerate(_MARKERS)
    }
    tokenizer = {"added_tokens_decoder": added, "bos_token": "[BOS]", "eos_token": "[EOS]"}
    (folder / "tokenizer_config.json").write_text(json.dumps(tokenizer))
    config = {"model_type": "kimi_k3", "architectures": ["KimiK3ForConditionalGeneration"]}
    config |= {"vocab_size": 512, "eos_token_id": 258, "media_placeholder_token_id": 262}
    (folder / "config.json").write_text(json.dumps(config))
    return folder


def tagged(name, inside, **attributes):
    opening = name + "".join(f' {key}="{value}"' for key, value in attributes.items())
    return f"<|open|>{opening}<|sep|>{inside}<|close|>{name}<|sep|>"


_TYPES = {bool: "boolean", int: "number", float: "number", list: "array", dict: "object"}


def call(tool, arguments):
    written = (
        tagged("argument", value, key=key, type="string")
        if isinstance(value, str)
        else tagged("argument", json.dumps(value), key=key, type=_TYPES.get(type(value), "null"))
        for key, value in arguments.items()
    )
    return tagged("tools", tagged("call", "".join(written), tool=tool, index=1))


def output(thought, response="", calls=""):
    """What the model writes. The prompt has opened the thought."""
    reply = tagged("response", response) + calls
    return f"{thought}<|close|>think<|sep|>{reply}<|close|>message<|sep|>"


def inside(name, prompt):
    """The text in each of a rendered prompt's tags that open with these words."""
    word = name.split()[0]
    return re.findall(rf"<\|open\|>{name}[^<]*<\|sep\|>(.*?)<\|close\|>{word}", prompt, re.S)
