"""A model of Ray and of a cloud, driving the real core and workers in virtual time."""

from tidegate.daemon.simulation.cloud import CloudTraits
from tidegate.daemon.simulation.faults import Faults
from tidegate.daemon.simulation.gcs import Miscount
from tidegate.daemon.simulation.world import World

__all__ = ["CloudTraits", "Faults", "Miscount", "World"]
