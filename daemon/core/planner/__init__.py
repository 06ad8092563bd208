"""Demand in, reservations and purchases out. Pure, and the same for any order of its input."""

from tidegate.daemon.core.planner.floor import floor_holders
from tidegate.daemon.core.planner.labels import matches
from tidegate.daemon.core.planner.offers import offer_of
from tidegate.daemon.core.planner.planning import plan
from tidegate.daemon.core.planner.problem import Machine, Offer, Plan, Problem, Purchase

__all__ = [
    "Machine",
    "Offer",
    "Plan",
    "Problem",
    "Purchase",
    "floor_holders",
    "matches",
    "offer_of",
    "plan",
    "solver_version",
]


def solver_version() -> str:
    """Which solver large plans depend on. A replay under another one may decide otherwise."""
    from importlib.metadata import version

    return f"highspy {version('highspy')}"
