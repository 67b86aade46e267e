"""What a server says of its models and their context window before any call."""

from collections.abc import Awaitable, Callable, Iterator, Mapping
from typing import Any

from evalkit.endpoint.apis import CODECS
from evalkit.endpoint.providers import Api
from evalkit.endpoint.window import rounded

Listing = dict[str, dict[str, Any]]
"""What `/models` says of each model."""
Get = Callable[[str], Awaitable[Mapping[str, Any]]]

_SMG = "self_hosted"
_LISTED_AS = ("max_model_len", "context_length", "context_window", "max_context_length", "n_ctx")


async def read_listing(get: Get, model: str, api: Api) -> tuple[Listing, int | None]:
    """The server's models, and the smallest window that it states for this one."""
    listing = listed_models(await get(CODECS[api].listing))
    own = entry_of(model, listing)
    owner, meta = own.get("owned_by"), _objects([own.get("meta")])  # llama.cpp's is under `meta`.
    sizes = [_window(it) for it in (own, *meta)]
    if api == "anthropic":
        sizes.append(_first_size(own, "max_input_tokens"))
    if owner == _SMG or ("max_model_len" in own and owner != "vllm"):
        # SGLang takes no more than its cache holds, whatever it lists.
        sizes.append(_cache(await get("../server_info") or await get("../get_server_info")))
    if owner == _SMG:
        sizes += [_window(it) for _, it in workers_of(own, await get("../workers"))]
    return listing, min(filter(None, sizes), default=None)


def listed_models(page: Mapping[str, Any]) -> Listing:
    return {str(it.get("id")): it for it in _objects(page.get("data"))}


def entry_of(model: str, listing: Listing) -> dict[str, Any]:
    """What a listing says of a model. Servers of one model answer to any name."""
    return listing.get(model) or (next(iter(listing.values())) if len(listing) == 1 else {})


def workers_of(
    entry: Mapping[str, Any], page: Mapping[str, Any]
) -> Iterator[tuple[dict[str, Any], dict[str, Any]]]:
    """For each SMG worker that serves a listed model: its labels, and its word on the model."""
    for worker in _objects(page.get("workers")):
        labels = next(iter(_objects([worker.get("labels")])), {})
        served = _objects(worker.get("models"))
        yield from ((labels, it) for it in served if it.get("id") == entry.get("id"))


def _window(entry: Mapping[str, Any]) -> int | None:
    return _first_size(entry, *_LISTED_AS)


def _cache(server_info: Mapping[str, Any]) -> int | None:
    size = _first_size(server_info, "max_total_num_tokens", "max_req_input_len")
    return size and rounded(size)


def _first_size(entry: Mapping[str, Any], *keys: str) -> int | None:
    return next((it for it in map(entry.get, keys) if type(it) is int and it > 0), None)


def _objects(value: object) -> list[dict[str, Any]]:
    return [it for it in value if isinstance(it, dict)] if isinstance(value, list) else []
