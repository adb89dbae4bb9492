"""The aggregator's record of when it last heard from each site."""

from __future__ import annotations

import time
import uuid
from collections.abc import Iterable

# The most seconds between a site's signs of life, and so how late it may learn of a failure.
SLOWEST_PULSE = 30
# A site that misses this many is not waited for, when there is only a failure to tell.
MISSED_PULSES = 3
# The seconds that a last reply gets to leave, before the server may stop.
LAST_REPLY = 1


class Roll:
    """Threads may share one."""

    def __init__(self, sites: Iterable[str], patience: float) -> None:
        self.id = uuid.uuid4().hex  # By which a site notices a restart.
        self.patience = patience
        self.pulse = min(SLOWEST_PULSE, patience / (MISSED_PULSES + 1))
        self._heard = dict.fromkeys(sites, time.monotonic())
        self._dismissed: dict[str, float] = {}

    def hear(self, site: str) -> None:
        self._heard[site] = time.monotonic()

    def have_vanished(self, sites: Iterable[str]) -> bool:
        return all(time.monotonic() - self._heard[site] > self.patience for site in sites)

    def dismiss(self, site: str) -> None:
        self._dismissed.setdefault(site, time.monotonic())

    def is_empty(self) -> bool:
        """Whether every site was dismissed, or has fallen silent."""
        now = time.monotonic()
        return all(
            now - self._dismissed[site] > LAST_REPLY
            if site in self._dismissed
            else now - heard > MISSED_PULSES * self.pulse
            for site, heard in self._heard.items()
        )
