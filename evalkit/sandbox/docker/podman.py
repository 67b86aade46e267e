"""What Podman's version of Docker's API leaves out, from Podman's own. Calls block."""

import json
import time
from collections.abc import Iterable
from typing import Any

from docker import APIClient
from docker.errors import create_api_error_from_http_exception
from requests import HTTPError, Response

_OWN_API = "v4.0.0/libpod"
_USUAL_INTERVAL_SEC, _TIMER_LAG_SEC = 30, 1


def health_check_of(api: APIClient, image: str) -> dict[str, Any] | None:
    found: dict[str, Any] | None = _get(api, f"images/{image}/json").json().get("Healthcheck")
    return found


def recent_events(api: APIClient, container: str) -> set[str]:
    """In Docker's words. Podman logs no signal for `stop`, but notes that it was asked for."""
    filters = json.dumps({"container": [container]})
    lines = _get(api, "events", since="1", stream="false", filters=filters).iter_lines()
    events = {json.loads(line)["Action"].replace("died", "die") for line in lines if line}
    state = _get(api, f"containers/{container}/json").json()["State"]
    return events | {"kill"} if state.get("StoppedByUser") else events


class HealthTimer:
    """Runs the health checks that are overdue. Podman leaves them to systemd, if there is one."""

    def __init__(self, api: APIClient) -> None:
        self._api = api
        self._last: dict[str, tuple[object, float]] = {}

    def tick(self, containers: Iterable[str]) -> None:
        for container in containers:
            details = self._api.inspect_container(container)
            health = details["State"].get("Health") or {}
            if not details["State"]["Running"] or health.get("Status") != "starting":
                continue
            log, now = health.get("Log"), time.monotonic()
            if container not in self._last or self._last[container][0] != log:
                self._last[container] = log, now
            stated = details["Config"]["Healthcheck"].get("Interval", 0) / 1e9
            interval_sec = (stated or _USUAL_INTERVAL_SEC) if log else 0
            if now - self._last[container][1] > interval_sec + _TIMER_LAG_SEC:
                _get(self._api, f"containers/{container}/healthcheck")


def _get(api: APIClient, path: str, **query: str) -> Response:
    response = api.get(f"{api.base_url}/{_OWN_API}/{path}", params=query, timeout=api.timeout)
    try:
        response.raise_for_status()
    except HTTPError as error:
        create_api_error_from_http_exception(error)
    return response
