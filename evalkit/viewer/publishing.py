"""Puts the viewer where a browser finds it: in a folder, or on loopback."""

import logging
import mimetypes
import secrets
import shutil
import threading
import time
from contextlib import suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from evalkit.core.errors import UsageError
from evalkit.core.text import count
from evalkit.store.disk import writing
from evalkit.store.manifest import is_run
from evalkit.viewer.site import OVERVIEW, Site

_log = logging.getLogger("evalkit")
_REFRESH_SEC, _MOST_PAUSE_SEC, _REPORT_SEC = 1.0, 30.0, 15.0
# A large run is read less often, so that keeping up with it takes about this share of the time.
_LARGEST_SHARE = 0.2


def write_site(site: Site, folder: Path) -> None:
    with writing(folder):
        if (folder / OVERVIEW).is_file() and not is_run(folder):
            # What an earlier viewer revealed must not stay behind.
            for part in ("data", "images", "files"):
                shutil.rmtree(folder / part, ignore_errors=True)
        elif folder.exists() and any(folder.iterdir()):
            raise UsageError(f"{folder} holds other files. Name a new folder for the viewer.")
        made, reported = set(), time.monotonic()
        for written, (name, content) in enumerate(site.files()):
            if (parent := name.rpartition("/")[0]) not in made:
                (folder / parent).mkdir(parents=True, exist_ok=True)
                made.add(parent)
            if isinstance(content, Path):
                shutil.copyfile(content, folder / name)
            else:
                (folder / name).write_bytes(content)
            if time.monotonic() > reported + _REPORT_SEC:
                reported = time.monotonic()
                trials = count(site.trials, "trial")
                _log.warning(f"Writing the viewer of {trials}: {written:,} files so far.")


class _LiveSite:
    """A site for a server's threads. It takes in new trials when a page asks for news."""

    def __init__(self, site: Site) -> None:
        self._site, self._lock = site, threading.Lock()
        self._refreshed = self._busy_sec = 0.0

    def read(self, name: str) -> bytes | Path | None:
        with self._lock:
            started = time.monotonic()
            pause_sec = max(_REFRESH_SEC, self._busy_sec / _LARGEST_SHARE)
            if name == "data/pulse.js" and started > self._refreshed + min(
                pause_sec, _MOST_PAUSE_SEC
            ):
                self._refreshed, self._busy_sec = started, 0.0
                self._site.refresh()
            content = self._site.read(name)
            self._busy_sec += time.monotonic() - started
            return content


def open_server(site: Site, port: int) -> tuple[ThreadingHTTPServer, str]:
    """With its URL, whose random path keeps out other sites and this machine's other users."""
    prefix, live = f"/{secrets.token_urlsafe(9)}/", _LiveSite(site)

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            name = self.path.partition("?")[0].removeprefix(prefix) or "index.html"
            if not self.path.startswith(prefix) or (content := live.read(name)) is None:
                self.send_error(HTTPStatus.NOT_FOUND)
                return
            self.send_response(HTTPStatus.OK)
            self.send_header("Content-Type", _media_type(name))
            self.send_header("X-Content-Type-Options", "nosniff")
            self.send_header("Cache-Control", "no-store")
            self.end_headers()
            with suppress(OSError):
                if isinstance(content, bytes):
                    self.wfile.write(content)
                    return
                with content.open("rb") as file:
                    shutil.copyfileobj(file, self.wfile)

        def log_message(self, *_: object) -> None:
            pass

    try:
        server = ThreadingHTTPServer(("127.0.0.1", port), Handler)
    except OSError as error:
        raise UsageError(f"Cannot listen on port {port}: {error.strerror}. Try another.") from None
    site.warm_up()
    return server, f"http://127.0.0.1:{server.server_port}{prefix}"


def _media_type(name: str) -> str:
    return mimetypes.guess_type(name)[0] or "application/octet-stream"
