"""Images for another processor than the engine's, which run slowly or not at all."""

from collections.abc import Mapping
from typing import Any

from evalkit.core.errors import UnmetNeed
from evalkit.core.results import Deviation
from evalkit.sandbox.docker.engine import Engine, EngineRefusal
from evalkit.sandbox.docker.helper_containers import run_to_end

# Docker names its own as the kernel does, and those of images as Go does.
_AS_IN_IMAGES = {"x86_64": "amd64", "aarch64": "arm64", "armv7l": "arm", "i686": "386"}
_NO_EMULATOR = "exec format error"


class Architectures:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._own = _AS_IN_IMAGES.get(engine.info["Architecture"], engine.info["Architecture"])
        self._runs: dict[str, bool] = {}

    def is_foreign(self, image: Mapping[str, Any]) -> bool:
        wanted = image.get("Architecture") or self._own
        return wanted != self._own and (wanted, self._own) != ("386", "amd64")

    def check(self, image: Mapping[str, Any]) -> Deviation:
        """For a foreign image, which is tried. It blocks, and raises `UnmetNeed`."""
        wanted = image["Architecture"]
        if wanted not in self._runs:
            said = self._try(image)
            if said and _NO_EMULATOR not in said.lower():  # Such as that it has no shell.
                return self._emulation(wanted)
            self._runs[wanted] = not said
        if not self._runs[wanted]:
            raise UnmetNeed(
                f"it needs an engine that runs {wanted} images, and this one is {self._own}: "
                "use such a machine, or install an emulator such as `qemu-user-static`"
            )
        return self._emulation(wanted)

    def _emulation(self, wanted: str) -> Deviation:
        return Deviation("processor", wanted, f"emulated on {self._own}")

    def _try(self, image: Mapping[str, Any]) -> str:
        """Blank if its shell runs."""
        config = {
            "Image": image["Id"],
            "Entrypoint": ["sh", "-c"],
            "Cmd": [":"],
            "HostConfig": {"NetworkMode": "none"},
        }
        try:
            status, printed = self._engine.call_now(run_to_end, self._engine.api, config)
        except EngineRefusal as refusal:
            return str(refusal)
        return f"status {status}: {printed}" if status else ""
