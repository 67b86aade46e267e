"""Where an endpoint is and how to sign in. The only place that reads a key."""

import base64
import os
import re
from dataclasses import dataclass, field
from urllib.parse import parse_qsl, unquote, urlsplit

from evalkit.core.errors import UsageError
from evalkit.core.secrets import conceal, redact
from evalkit.endpoint.providers import PROVIDERS, ROUTES, Api, provider_at
from evalkit.endpoint.settings import EndpointSettings

_ANTHROPIC_VERSION = "2023-06-01"
_SECRET_NAME = re.compile(r"key|token|secret|auth|sig|pass|cookie|code", re.IGNORECASE)
_TOKEN_LIKE = re.compile(r"sk-.+|(?=.*\d)(?=.*[A-Za-z])(?:[\w-]{20,}|[\w.~+/=:-]{32,})")
_URL = re.compile(r"(https?://)(?:([^/?#\s]*)@)?([^/?#\s]*)([^?#\s]*)(?:\?([^#\s]*))?", re.I)
_LOCAL_HOST = re.compile(r"(?:.+\.)?localhost\.?|(?:::ffff:)?127(?:\.\d+){1,3}|0\.0\.0\.0|::1?")
_VARIABLE = re.compile(r"\$\{(\w+)\}")


@dataclass(frozen=True)
class Address:
    base_url: str = field(repr=False)
    query: dict[str, str] = field(repr=False)
    headers: dict[str, str] = field(repr=False)
    key_variable: str
    api: Api

    def __str__(self) -> str:
        return redact(self.base_url)

    @property
    def is_signed_in(self) -> bool:
        return bool(self.headers.keys() & {"Authorization", "X-Api-Key"})

    @property
    def is_local(self) -> bool:
        return bool(_LOCAL_HOST.fullmatch(urlsplit(self.base_url).hostname or ""))

    @property
    def is_behind_proxy(self) -> bool:
        from urllib.request import getproxies, proxy_bypass

        url = urlsplit(self.base_url)
        has_proxy = bool(getproxies().keys() & {url.scheme, "all"})
        return has_proxy and not self.is_local and not proxy_bypass(url.netloc)


def without_keys(text: str) -> str:
    """With the keys taken out of its URLs, even short ones and those that no row has used."""

    def cleaned(url: re.Match[str]) -> str:
        scheme, user, host, path, query = url.groups("")
        segments = ("[redacted]" if _is_key("", part) else part for part in path.split("/"))
        pairs = (pair.partition("=") for pair in query.split("&"))
        query = "&".join(n + sign + ("[redacted]" if _is_key(n, v) else v) for n, sign, v in pairs)
        return f"{scheme}{user and '[redacted]@'}{host}{'/'.join(segments)}{query and '?'}{query}"

    return _URL.sub(cleaned, text)


def _is_key(name: str, value: str) -> bool:
    return bool(_SECRET_NAME.search(name) or _TOKEN_LIKE.fullmatch(unquote(value)))


def resolve_addresses(settings: EndpointSettings, default_key_variable: str) -> list[Address]:
    return [_resolve(url, settings, default_key_variable) for url in settings.urls]


def _resolve(given: str, settings: EndpointSettings, default_key_variable: str) -> Address:
    try:
        url = urlsplit(given)
        usable = url.scheme in ("http", "https") and bool(url.hostname) and url.port != 0
    except ValueError:
        usable = False
    if not usable or re.search(r"\s", given):
        raise UsageError("A base URL must look like http://HOST:PORT/v1 or https://HOST/v1.")

    query = dict(parse_qsl(url.query))
    headers = {name: _expand(value) for name, value in settings.headers.items()}
    for name, value in (query | headers).items():
        if _is_key(name, value):
            conceal(value.removeprefix("Bearer "))
    for part in (url.username or "", *url.path.split("/")):
        if _is_key("", part):
            conceal(part)
            conceal(unquote(part))

    variable = _key_variable(settings, url.hostname or "", default_key_variable)
    api, signing = settings.chosen_api, {}
    if url.username is not None:
        password = unquote(url.password or "")
        token = base64.b64encode(f"{unquote(url.username)}:{password}".encode()).decode()
        conceal(password or unquote(url.username))
        conceal(token)
        signing["Authorization"] = f"Basic {token}"
    elif key := os.environ.get(variable, "").strip():
        conceal(key)
        signing = _key_headers(key, url.hostname, api)
    version = {"Anthropic-Version": _ANTHROPIC_VERSION} if api == "anthropic" else {}
    headers = signing | version | {name.title(): value for name, value in headers.items()}
    for name, value in headers.items():
        if not (value.isascii() and value.isprintable()):
            where = f"The key in {variable}" if name in signing else f"The header {name}"
            raise UsageError(f"{where} holds a line break or a character that is not ASCII.")

    return Address(
        base_url=f"{url.scheme}://{url.netloc.rpartition('@')[2]}{_base_path(url.path, api)}",
        query=query,
        headers=headers,
        key_variable=variable,
        api=api,
    )


def _key_headers(key: str, host: str | None, api: Api) -> dict[str, str]:
    bearer = {"Authorization": f"Bearer {key}"}
    if api != "anthropic":
        return bearer
    # Of the other servers that have this API, some read the one header and some the other.
    return {"X-Api-Key": key} | ({} if provider_at(host) is PROVIDERS["anthropic"] else bearer)


def _base_path(given: str, api: Api) -> str:
    path = given.rstrip("/")
    for route in ROUTES.values():
        if path.endswith(route):
            return path.removesuffix(route) or "/v1"
    # Anthropic's own clients add the version, so providers give their URLs without it.
    lacks_version = not path.endswith("/v1") if api == "anthropic" else not path
    return f"{path}/v1" if lacks_version else path


def _key_variable(settings: EndpointSettings, host: str, default: str) -> str:
    if chosen := settings.api_key_env:
        if not re.fullmatch(r"[A-Za-z_]\w*", chosen):
            raise UsageError("api_key_env takes the name of a variable, not the key itself.")
        _require(chosen)
        return chosen
    # A provider's own variable goes to that provider's host only.
    return default if os.environ.get(default) else provider_at(host).key_variable or default


def _expand(header: str) -> str:
    return _VARIABLE.sub(lambda found: _require(found[1]), header)


def _require(variable: str) -> str:
    if not (value := os.environ.get(variable, "").strip()):
        raise UsageError(f"The variable {variable} is not set. Export it with the endpoint's key.")
    conceal(value)
    return value
