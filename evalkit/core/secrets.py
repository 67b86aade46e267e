"""Keeps keys out of messages, logs and run folders, even when a server echoes them."""

import os
import re
from urllib.parse import quote, quote_plus

# Shorter values are placeholders such as "EMPTY", and would match ordinary text.
_SHORTEST_SECRET = 8
# So would these, and removing one from a reply or a tool call would change its grade.
_STAND_INS = {"placeholder", "anything", "whatever", "password", "required", "optional", "12345678"}
# Moonshot's rate-limit messages name the account and the key's id.
_ACCOUNT_IDS = re.compile(r"\borg-[0-9a-z]{20,}|<ak-[0-9a-z]+>")
CREDENTIAL_NAME = re.compile(r"KEY|SECRET|TOKEN(?!S)|PASSWORD|CREDENTIAL|AUTH", re.I)
_secrets: list[str] = []


def conceal(secret: str) -> None:
    """From now on, `redact` removes this value, also as a URL or JSON would spell it."""
    if len(secret) < _SHORTEST_SECRET or secret.lower() in _STAND_INS:
        return
    raw = secret.encode(errors="replace")
    spellings = {secret, quote(raw), quote_plus(raw), secret.replace("/", "\\/")}
    _secrets[:] = sorted({*_secrets, *spellings}, key=len, reverse=True)


def redact(text: str) -> str:
    for secret in _secrets:
        text = text.replace(secret, "[redacted]")
    return text


def mask_credentials(text: str) -> str:
    """Put the name of each credential of the environment where the text has its value."""
    for name, value in os.environ.items():
        if len(value) >= _SHORTEST_SECRET and value in text and CREDENTIAL_NAME.search(name):
            text = text.replace(value, f"${name}")
    return text


def redact_bytes(content: bytes) -> bytes:
    for secret in _secrets:
        content = content.replace(secret.encode(), b"[redacted]")
    return content


def redact_server_message(text: str) -> str:
    return _ACCOUNT_IDS.sub("[redacted]", redact(text))
