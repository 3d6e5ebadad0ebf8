"""The stages of a run: each is announced, and timed."""

import sys
import time


class Stages:
    def __init__(self) -> None:
        #: The stages whose results came from an earlier attempt, or from the cache.
        self.reused: list[str] = []
        self.quiet = False
        self._spent: dict[str, float] = {}
        self._current, self._since = "setup", time.perf_counter()

    def begin(self, name: str, announcement: str | None = None) -> None:
        self._lap()
        self._current = name
        if announcement is not None and not self.quiet:
            print(announcement, file=sys.stderr, flush=True)

    def seconds(self) -> dict[str, float]:
        """By stage, so far."""
        self._lap()
        spent = self._spent | {"total": sum(self._spent.values())}
        return {name: round(value, 2) for name, value in spent.items()}

    def _lap(self) -> None:
        now = time.perf_counter()
        self._spent[self._current] = self._spent.get(self._current, 0) + now - self._since
        self._since = now
