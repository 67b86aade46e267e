"""Which build of a model answers: the endpoint's name, and what its server says of itself."""

import asyncio
import re
from collections.abc import Iterable, Mapping
from itertools import combinations
from typing import Any, Self

from msgspec import Struct
from msgspec.structs import replace

from evalkit.core.secrets import mask_credentials
from evalkit.core.text import one_line, well_formed
from evalkit.endpoint.address import without_keys
from evalkit.endpoint.listing import Get, entry_of, listed_models, workers_of

_PATIENCE_SEC = 2.0
_VLLM = "vLLM"
_SERVERS = {"vllm": _VLLM, "sglang": "SGLang", "llamacpp": "llama.cpp", "tokenspeed": "TokenSpeed"}
"""By the `owned_by` of their models."""
_LIKE_SGLANG = ("sglang", "tokenspeed", "self_hosted")
_SIGN_IN = re.compile(r"(?<=://)[^/\s]*@|\?\S*")
_WORDING = {
    "weights": "weights {}",
    "revision": "revision {}",
    "quantization": "quantization {}",
    "cache_type": "KV cache {}",
    "fingerprint": "fingerprint {}",
}
_FACTS = ("endpoint", "server", "version", *_WORDING)


class Build(Struct, frozen=True, omit_defaults=True, gc=False):
    """What was measured. A fact is `None` if it is unknown, and blank if it is known to be unset.

    The address is no fact of the build, since one deployment may move or have replicas.
    """

    address: str = ""
    endpoint: str | None = None
    """Its name in evalkit.yaml."""
    server: str | None = None
    version: str | None = None
    weights: str | None = None
    revision: str | None = None
    quantization: str | None = None
    cache_type: str | None = None
    fingerprint: str | None = None

    def differs_from(self, other: Self) -> bool:
        """Whether they are known to differ. A server that once fails to answer has not changed."""
        if self.endpoint != other.endpoint and self.address != other.address:
            return True
        pairs = ((getattr(self, fact), getattr(other, fact)) for fact in _FACTS)
        return any(ours != theirs for ours, theirs in pairs if None not in (ours, theirs))

    def with_fingerprint(self, given: object) -> Self:
        """Add a reply's `system_fingerprint` if it is vLLM's, which digests the engine's settings.

        Hosted providers rotate theirs while the model stays the same.
        """
        fingerprint = _text(given)
        if fingerprint and (self.server == _VLLM or fingerprint.startswith("vllm-")):
            return replace(self, fingerprint=fingerprint)
        return self

    def facts(self) -> str:
        """All that is known of it in a line, which may be blank. It omits the address."""
        said = [" ".join(filter(None, (self.server, self.version)))]
        said += [
            words.format(it) for fact, words in _WORDING.items() if (it := getattr(self, fact))
        ]
        line = ", ".join(filter(None, said))
        return f"{self.endpoint} ({line})" if self.endpoint and line else self.endpoint or line

    def __str__(self) -> str:
        return self.facts() or "an unnamed endpoint"


def are_mixed(builds: Iterable[Build]) -> bool:
    return any(one.differs_from(other) for one, other in combinations(set(builds), 2))


def in_a_line(builds: Iterable[Build]) -> str:
    """Describe the builds of some trials. It is blank if nothing is known of them."""
    return " and ".join(sorted({it.facts() for it in builds} - {""}))


async def read_build(get: Get, model: str) -> Build:
    """Ask a server what it runs. What it has not said within two seconds stays unknown.

    Only these few fields are kept: SGLang's pages also hold its API key.
    """
    deadline = asyncio.get_running_loop().time() + _PATIENCE_SEC

    async def page(*paths: str) -> Mapping[str, Any]:
        for path in paths:
            try:
                async with asyncio.timeout_at(deadline):
                    if found := await get(path):
                        return found
            except TimeoutError:
                break
        return {}

    entry = entry_of(model, listed_models(await page("models")))
    owner = str(entry.get("owned_by"))
    if owner == "llamacpp":
        build = _of_llama_cpp(await page("../props"))
    elif owner in _LIKE_SGLANG:
        live = page("../model_info", "../get_model_info")
        build = _of_sglang(
            *await asyncio.gather(live, page("../server_info", "../get_server_info"))
        )
        if not build.weights:  # Before TokenSpeed, SMG has none of those pages.
            workers = workers_of(entry, await page("../workers"))
            paths = {_text(labels.get("model_path")) for labels, _ in workers}
            build = replace(build, weights=" and ".join(sorted(filter(None, paths))) or None)
    elif owner == "vllm" or "root" in entry:
        version = (await page("../version")).get("version")
        build = Build(version=_text(version), weights=_text(entry.get("root")))
    else:
        build = Build()
    return replace(build, server=_SERVERS.get(owner))


def _of_llama_cpp(props: Mapping[str, Any]) -> Build:
    return Build(
        version=_text(props.get("build_info")),
        weights=_text(props.get("model_path")),
        quantization=_text(props.get("model_ftype")),
    )


def _of_sglang(live: Mapping[str, Any], at_start: Mapping[str, Any]) -> Build:
    """Its weights can be swapped while it runs, which only the `live` page is sure to show."""

    def setting(page: Mapping[str, Any], name: str) -> str | None:
        if name not in page:
            return None
        return "" if page[name] in (None, "auto", "default") else _text(page[name])

    revisions = setting(at_start, "revision"), setting(live, "weight_version")
    return Build(
        version=_text(at_start.get("version")),
        weights=_text(live.get("model_path")),
        revision=" ".join(filter(None, revisions)) if live and at_start else None,
        quantization=setting(at_start, "quantization"),
        cache_type=setting(at_start, "kv_cache_dtype"),
    )


def _text(value: object) -> str | None:
    """A server's words, fit to store. Weights may be named by a URL that holds a key."""
    if not isinstance(value, str):
        return None
    return one_line(without_keys(_SIGN_IN.sub("", mask_credentials(well_formed(value))))) or None
