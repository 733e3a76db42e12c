"""Reads a proxy's own account of the time that it spent inspecting."""

import math
import re
from typing import NamedTuple

_NAME = "outrider_added_latency_seconds"


class Histogram(NamedTuple):
    #: Cumulative counts, by upper bound in seconds.
    buckets: dict[float, int]
    seconds: float

    @classmethod
    def parse(cls, metrics: str) -> "Histogram":
        buckets = re.findall(rf'^{_NAME}_bucket\{{le="(.+)"\}} (\d+)$', metrics, re.MULTILINE)
        [seconds] = re.findall(rf"^{_NAME}_sum (\S+)$", metrics, re.MULTILINE)
        return cls({float(bound): int(count) for bound, count in buckets}, float(seconds))

    def since(self, earlier: "Histogram") -> "Histogram":
        buckets = {bound: count - earlier.buckets[bound] for bound, count in self.buckets.items()}
        return Histogram(buckets, self.seconds - earlier.seconds)

    @property
    def total(self) -> int:
        return self.buckets[math.inf]

    def bound(self, share: float) -> float:
        """The least bound that holds this share of the exchanges."""
        return min(bound for bound, count in self.buckets.items() if count >= share * self.total)
