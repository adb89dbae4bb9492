"""What a hub tells of a round: one line of traffic, and the table of sites."""

from __future__ import annotations

import logging
from dataclasses import dataclass

from ._averaging import report
from ._library import Error
from ._messages import Snapshot

logger = logging.getLogger("fx_pipelines")

# Sites write some of the line, and it should stay one that can be read.
_LONGEST_REMARK, _MOST_REMARKS, _MOST_NAMES = 400, 8, 4


@dataclass
class Traffic:
    sent: int = 0
    plain: int = 0  # What the arrays would have taken without fx.

    def add(self, sent: int, plain: int) -> None:
        self.sent += sent
        self.plain += plain

    def __str__(self) -> str:
        ratio = round(self.plain / self.sent, 1) if self.sent else 0
        return f"{self.sent:,} bytes ({ratio}x)" if ratio else f"{self.sent:,} bytes"


def _printable(text: str) -> str:
    return "".join(c if c.isprintable() else " " for c in text[:_LONGEST_REMARK])


def _some(words: list[str], most: int, separator: str) -> str:
    more = [f"and {len(words) - most} more"] if len(words) > most else []
    return separator.join([*map(_printable, words[:most]), *more])


class Ledger:
    """The account of one round."""

    def __init__(self, round: int) -> None:
        self.round = round
        self.down, self.up = Traffic(), Traffic()
        self._remarks: dict[str, dict[str, None]] = {}  # Each with its sites, in order.
        self._trained: dict[str, Snapshot] = {}
        self._weights: dict[str, float] = {}
        self._base: Snapshot | None = None

    def remark(self, text: str, site: str | None = None) -> None:
        self._remarks.setdefault(text, {}).update({} if site is None else {site: None})

    def enter(self, site: str, trained: Snapshot, weight: float, base: Snapshot | None) -> None:
        """For the table of sites."""
        self._trained[site], self._weights[site], self._base = trained, weight, base

    def close(self) -> str:
        """Logs the line and returns it, unless nothing was sent."""
        if not self.down.sent and not self.up.sent:
            return ""
        remarks = [
            f"{text} [{_some(list(sites), _MOST_NAMES, ', ')}]" if sites else text
            for text, sites in self._remarks.items()
        ]
        traffic = f"Round {self.round}: down {self.down}, up {self.up}"
        line = _some([traffic, *remarks], 1 + _MOST_REMARKS, "; ")
        logger.info("%s", line)
        if self._trained:
            self._log_table()
        return line

    def _log_table(self) -> None:
        try:
            table = report(self._trained, self._weights, base=self._base, partial=True)
        except Error as problem:
            logger.warning("Round %d: cannot compare the sites: %s", self.round, problem)
            return
        logger.info("Round %d: the sites' updates\n%s", self.round, table)
        for warning in filter(None, (site.warning for site in table.sites)):
            logger.warning("Round %d: %s", self.round, warning)
