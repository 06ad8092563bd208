"""What may go wrong, and how often."""

from dataclasses import dataclass
from random import Random


@dataclass(frozen=True, kw_only=True)
class Faults:
    """Each is a chance, drawn at every step that it applies to."""

    crash: float = 0
    """A process is killed just before or after an append, an acknowledgement, a drain or a cloud call."""
    slow_log: float = 0
    """An append, or its confirmation, takes seconds."""
    duplicate: float = 0
    """An order is delivered a second time, perhaps while the first is being carried out."""
    late: float = 0
    """An order is held back, and later ones overtake it."""
    failed_call: float = 0
    """A cloud call is throttled, and has no effect."""
    lost_reply: float = 0
    """A cloud call or a drain takes effect, but its caller is not told."""
    hang: float = 0
    """A cloud call answers nothing for many minutes, and may take effect."""
    stale_listing: float = 0
    """A listing shows the cloud as it was up to a minute ago."""
    stockout: float = 0
    """A launch gets fewer machines than it asked for, or none."""
    stuck: float = 0
    """A machine never boots."""
    failed_setup: float = 0
    no_answer: float = 0
    """A drain does not reach Ray."""


class Dice(Random):
    """One run's luck, and the faults that it currently allows."""

    faults = Faults()

    def hit(self, chance: float) -> bool:
        return chance > 0 and self.random() < chance
