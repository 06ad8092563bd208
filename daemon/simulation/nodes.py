"""What really runs where. The autoscaler never sees this, only the GCS's account of it."""

import asyncio
from dataclasses import dataclass, field
from typing import Final, Literal

from tidegate.daemon.core.planner import matches
from tidegate.daemon.core.shapes import UNIT, Amounts, Shape, add, amounts_of, times_within
from tidegate.events import Raylet

Kind = Literal["task", "actor", "bundle", "object", "driver", "owner"]
UNNOTICED: Final = ("driver", "owner")
"""Ray calls a node idle that has only these. An owner is a worker whose finished task made objects."""


@dataclass(eq=False, slots=True)
class Work:
    """One thing that occupies a node, or waits to."""

    kind: Kind
    shape: Shape
    submitted_s: float
    duration_s: float | None = None
    """None runs until it is ended."""
    gang: str = ""
    node: "RayNode | None" = None
    devices: list[int] = field(default_factory=list)
    started_s: float | None = None
    finished_s: float | None = None
    timer: asyncio.TimerHandle | None = None


class RayNode:
    """A raylet."""

    def __init__(self, raylet: Raylet, now_s: float) -> None:
        self.raylet = raylet
        self.id = raylet.id
        self.instance = raylet.instance
        self.size = amounts_of(raylet.total)
        self.free: Amounts = dict(self.size)
        self.devices = [UNIT] * (self.size.get("GPU", 0) // UNIT)
        """What is free of each GPU."""
        self.work: dict[Work, None] = {}
        self.alive = True
        self.closed = False
        self.joined_s = now_s
        self.idle_since_s: float | None = now_s
        self.load = 0.0
        """The largest share in use of any of its resources."""
        self.occupied_s = 0.0
        """How long it was not idle."""
        self.loaded_s = 0.0
        """The integral of `load`."""
        self._metered_s = now_s

    @property
    def idle(self) -> bool:
        return self.idle_since_s is not None

    def fits(self, shape: Shape) -> bool:
        return (
            times_within(shape.needs, self.free, 1) == 1
            and ("GPU" not in shape.needs or bool(self._devices_for(shape.needs["GPU"])))
            and (not shape.selectors or matches(shape.selectors, self.raylet.labels))
        )

    def take(self, work: Work) -> None:
        work.node, work.devices = self, self._devices_for(work.shape.needs.get("GPU", 0))
        self.work[work] = None
        self._count(work, -1)

    def release(self, work: Work) -> None:
        work.node = None
        del self.work[work]
        self._count(work, 1)

    def settle(self, now_s: float) -> None:
        """Meter the time since the last change, then take note of what runs now."""
        if not self.idle:
            self.occupied_s += now_s - self._metered_s
            self.loaded_s += (now_s - self._metered_s) * self.load
        self._metered_s = now_s
        self.load = 1 - min([self.free[name] / total for name, total in self.size.items()], default=1)
        if any(work.kind not in UNNOTICED for work in self.work):
            self.idle_since_s = None
        elif not self.idle:
            self.idle_since_s = now_s

    def _count(self, work: Work, sign: int) -> None:
        add(self.free, work.shape.needs, sign)
        for device in work.devices:
            self.devices[device] += sign * min(work.shape.needs["GPU"], UNIT)

    def _devices_for(self, amount: int) -> list[int]:
        """Whole devices, or for a fraction the fullest one that has room."""
        if not amount:
            return []
        share, count = min(amount, UNIT), -(-amount // UNIT)
        roomy = sorted((free, index) for index, free in enumerate(self.devices) if free >= share)
        return [index for _, index in roomy[:count]] if len(roomy) >= count else []
