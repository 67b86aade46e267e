"""Where an engine listens, by the rules of the `docker` and `podman` commands."""

import os
import re
import ssl
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

from docker.context import ContextAPI
from docker.errors import DockerException
from docker.tls import TLSConfig

DOCKER_SOCKET = "/var/run/docker.sock"
PODMAN_SOCKET = "/run/podman/podman.sock"
OWN_SERVICE = "podman:"
"""Stands for a service that evalkit starts with the `podman` command, and ends."""
_LOOPBACK = ("localhost", "127.0.0.1", "::1")
_TLS_VARIABLES = ("DOCKER_TLS", "DOCKER_TLS_VERIFY", "DOCKER_CERT_PATH")


@dataclass(frozen=True)
class Tls:
    folder: Path
    """It holds ca.pem, and cert.pem with key.pem if the engine asks who calls."""
    verifies: bool

    def for_calls(self) -> TLSConfig:
        authority = str(self.folder / "ca.pem") if self.verifies else None
        return TLSConfig(self._identity(), authority, verify=self.verifies)

    def for_streams(self) -> ssl.SSLContext:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        if self.verifies:
            context.load_verify_locations(self.folder / "ca.pem")
        else:
            context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        if identity := self._identity():
            context.load_cert_chain(*identity)
        return context

    def _identity(self) -> tuple[str, str] | None:
        certificate, key = self.folder / "cert.pem", self.folder / "key.pem"
        return (str(certificate), str(key)) if certificate.exists() else None


@dataclass(frozen=True)
class Address:
    url: str
    tls: Tls | None = None

    def without_password(self, text: str) -> str:
        """Podman's addresses may hold one, which evalkit has no use for."""
        found = re.search("://[^:@/]*(:.*)@", self.url)
        return text.replace(f"{found[1]}@", "@") if found else text

    @property
    def may_be_local(self) -> bool:
        """False if the engine is surely on another machine. A socket can lead anywhere."""
        parts = urlsplit(self.url)
        return parts.scheme not in ("tcp", "ssh") or parts.hostname in _LOOPBACK

    def tls_variables(self) -> dict[str, str]:
        """For the `docker` command, to which a blank one is as good as none."""
        variables = dict.fromkeys(_TLS_VARIABLES, "")
        if self.tls:
            variables["DOCKER_TLS_VERIFY" if self.tls.verifies else "DOCKER_TLS"] = "1"
            variables["DOCKER_CERT_PATH"] = str(self.tls.folder)
        return variables


def docker_settings_folder() -> Path:
    return Path(os.environ.get("DOCKER_CONFIG") or Path.home() / ".docker")


def docker_addresses() -> list[Address]:
    """The one that the user has chosen, or else Docker's socket and then Podman's."""
    if chosen := _of_variables() or _of_context():
        return [chosen]
    return [Address(f"unix://{DOCKER_SOCKET}"), *_podman_sockets()]


def podman_addresses() -> list[Address]:
    """DOCKER_HOST comes first if it is set, though it may turn out to be Docker's."""
    if url := os.environ.get("CONTAINER_HOST"):
        return [Address(url)]
    return [*filter(None, [_of_variables()]), *_podman_sockets()]


def _of_variables() -> Address | None:
    if not (url := os.environ.get("DOCKER_HOST")):
        return None
    verifies = bool(os.environ.get("DOCKER_TLS_VERIFY"))
    if not url.startswith("tcp:") or not (verifies or os.environ.get("DOCKER_TLS")):
        return Address(url)
    folder = Path(os.environ.get("DOCKER_CERT_PATH") or docker_settings_folder())
    return Address(url, Tls(folder.absolute(), verifies))


def _of_context() -> Address | None:
    try:
        context = ContextAPI.get_context(os.environ.get("DOCKER_CONTEXT"))
    except (DockerException, OSError, ValueError):
        return None
    if not context or not context.Host or context.Name == "default":
        return None
    url, folder = str(context.Host).replace("http+unix://", "unix://"), Path(context.tls_path)
    if not (folder / "docker").is_dir():
        return Address(url)
    return Address(url, Tls(folder / "docker", not context.endpoints["docker"]["SkipTLSVerify"]))


def _podman_sockets() -> list[Address]:
    """Those that exist, the user's own first."""
    runtime = os.environ.get("XDG_RUNTIME_DIR") or f"/run/user/{os.getuid()}"
    paths = (f"{runtime}/podman/podman.sock", PODMAN_SOCKET)
    return [Address(f"unix://{path}") for path in paths if os.access(path, os.W_OK)]
