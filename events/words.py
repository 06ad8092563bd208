"""Values in words, the same wherever they are shown."""

from collections.abc import Mapping
from typing import Final

from tidegate.events.values import STAND_IN, Bundles

BYTE_RESOURCES: Final = frozenset({"memory", "object_store_memory"})


def amount(name: str, value: float) -> str:
    """Such as `4 CPU` or `7.5 GiB memory`."""
    if name in BYTE_RESOURCES:
        return f"{round(value / 2**30, 2):g} GiB {name}"
    return f"{value:.10g} {name}"


def resources(values: Mapping[str, float]) -> str:
    return ", ".join(amount(name, value) for name, value in sorted(values.items())) or "no resources"


def bundles(some: Bundles) -> str:
    """Such as `48 x {1 CPU} on zone=in(a,b)`."""
    choices = (" ".join(f"{k}={v}" for k, v in each.items()) or "any node" for each in some.selectors)
    where = f" on {', else '.join(choices)}" if some.selectors else ""
    gang = f" of group {some.gang[:12]}" if some.gang else ""
    if some.gang.startswith(STAND_IN):
        gang = " to replace an interrupted node"
    return f"{some.count} x {{{resources(some.resources)}}}{where}{gang}"


def duration(seconds: float) -> str:
    if seconds < 10:
        return f"{seconds:.1f} s"
    if seconds < 120:
        return f"{seconds:.0f} s"
    if seconds < 600 and round(seconds) % 60:
        return f"{round(seconds) // 60} min {round(seconds) % 60} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"


def plain(text: str, lines: bool = False) -> str:
    """Spell out control characters, so that a name cannot steer the terminal."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() or (lines and c == "\n") else ascii(c)[1:-1] for c in text)


def dollars(value: float) -> str:
    """With cents, and with two significant digits for less than ten of them."""
    return f"${value:,.2f}" if value >= 0.1 or value < 0.00005 else f"${value:.{3 if value >= 0.01 else 4}f}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
