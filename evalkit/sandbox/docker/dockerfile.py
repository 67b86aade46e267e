"""Applies the user's image names and certificates to a task's Dockerfile."""

import re
from collections.abc import Callable

from evalkit.sandbox.outbound import BUNDLE_PATH, BUNDLE_VARIABLES
from evalkit.sandbox.settings import SandboxSettings

BUNDLE_IN_CONTEXT = "evalkit-ca-bundle.pem"
_HUB, _HUB_NAME = "docker.io/", "Docker Hub"
_FROM = re.compile(r"(?i)(\s*FROM\s+(?:--\S+\s+)*)(\S+)(?:\s+AS\s+(\S+))?\s*")
_COPY_FROM = re.compile(r"(?i)\s*COPY\s+(?:--\S+\s+)*?--from=(\S+)")
_HEREDOC = re.compile(r"""(?<!<)<<-?["']?([A-Za-z_]\w*)""")
_DEFAULT = re.compile(r"""(?i)\s*ARG\s+(\w+)=["']?([^\s"']*)""")
_VARIABLE = re.compile(r"\$\{(\w+)\}|\$(\w+)")


def registry_of(image: str) -> str:
    first, slash, _ = image.removeprefix(_HUB).partition("/")
    is_host = slash and (first == "localhost" or "." in first or ":" in first)
    return first if is_host else _HUB_NAME


def rename(image: str, settings: SandboxSettings) -> str:
    if image in settings.images:
        return settings.images[image]
    for prefix in sorted(settings.images, key=len, reverse=True):
        if prefix.endswith("/") and image.startswith(prefix):
            return settings.images[prefix] + image.removeprefix(prefix)
    if not settings.mirror or registry_of(image) != _HUB_NAME:
        return image
    path = image.removeprefix(_HUB)
    mirror = settings.mirror.rpartition("://")[2].rstrip("/")
    return f"{mirror}/{path if '/' in path else f'library/{path}'}"


def in_full(image: str) -> str:
    """With its registry. Podman would look for a short name in others than Docker Hub."""
    return _HUB + image.removeprefix(_HUB) if registry_of(image) == _HUB_NAME else image


def adapt(dockerfile: str, settings: SandboxSettings, *, with_bundle: bool) -> str:
    return _rewrite(dockerfile, lambda image, line: rename(image, settings), with_bundle)


def bases_of(dockerfile: str) -> list[str]:
    """The images that it builds on, but for those that it wants for a platform of its choice."""
    found = []

    def note(image: str, line: str) -> str:
        if "--platform" not in line:
            found.append(image)
        return image

    _rewrite(dockerfile, note, with_bundle=False)
    return list(dict.fromkeys(found))


def has_heredoc(dockerfile: str) -> bool:
    return any(_HEREDOC.search(line) for line, _ in _lines(dockerfile))


def _rewrite(dockerfile: str, new_name: Callable[[str, str], str], with_bundle: bool) -> str:
    """`new_name` is given each image, and the line that names it."""
    stages = {"scratch"}
    defaults: dict[str, str] = {}

    def renamed(line: str, match: re.Match[str], group: int) -> str:
        image = _VARIABLE.sub(lambda name: defaults.get(name[1] or name[2], name[0]), match[group])
        if image.lower() in stages or image.isdecimal() or "$" in image:
            return line
        if (other := new_name(image, line)) == image:
            return line
        return line[: match.start(group)] + other + line[match.end(group) :]

    lines = []
    for line, starts_instruction in _lines(dockerfile):
        if not starts_instruction:
            lines.append(line)
        elif match := _FROM.fullmatch(line):
            lines.append(renamed(line, match, 2))
            stages.add((match[3] or "").lower())
            if with_bundle:
                lines.append(f"COPY {BUNDLE_IN_CONTEXT} {BUNDLE_PATH}")
                lines += [f"ARG {name}={value}" for name, value in BUNDLE_VARIABLES.items()]
        else:
            if match := _DEFAULT.match(line):
                defaults.setdefault(match[1], match[2])
            lines.append(renamed(line, match, 1) if (match := _COPY_FROM.match(line)) else line)
    return "\n".join(lines)


def _lines(dockerfile: str) -> list[tuple[str, bool]]:
    """Each line, and whether it starts an instruction rather than continuing one."""
    lines = []
    continued = False
    heredocs: list[str] = []
    for line in dockerfile.split("\n"):
        text = line.strip()
        lines.append((line, not continued and not heredocs))
        if heredocs and not continued:
            if text == heredocs[0]:
                heredocs.pop(0)
        elif text and not text.startswith("#"):
            continued = text.endswith("\\")
            heredocs += _HEREDOC.findall(line)
    return lines
