"""Measures a trial's own time, which leaves out its waits for hardware."""

import time


class Stopwatch:
    def __init__(self) -> None:
        self.is_paused = False
        self.restart()

    def restart(self, seconds: float = 0.0) -> None:
        """Count on from those seconds. One that is paused stays so."""
        self._counted, self._since = seconds, time.monotonic()

    @property
    def seconds(self) -> float:
        return self._counted + (0.0 if self.is_paused else time.monotonic() - self._since)

    def set_paused(self, is_paused: bool) -> None:
        self.restart(self.seconds)
        self.is_paused = is_paused
