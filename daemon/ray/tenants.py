"""What lives on a node although Ray's load does not show it: drivers, actors and bundles."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Final

from tidegate.daemon.ray import wire
from tidegate.daemon.ray.gcs import CALL_TIMEOUT_S, Gcs
from tidegate.daemon.ray.shapes import GROUP_RESOURCE

GROUP_LABEL: Final = "_PG_"
NIL: Final = b"\xff"
"""Every byte of an id that names nothing."""
TIME_SHARE: Final = 0.05
"""The share of its time that the GCS may spend on any one reader of its jobs and actors."""
COMING: Final = (wire.ActorState.RESTARTING, wire.ActorState.PENDING_CREATION)


@dataclass(frozen=True)
class Places:
    """Where some processes run. An IP address, which raylets may share, stands in only for a missing id."""

    node_ids: frozenset[bytes] = frozenset()
    addresses: frozenset[str] = frozenset()

    def include(self, node: wire.Message) -> bool:
        return node.node_id in self.node_ids or node.node_ip_address in self.addresses


async def drivers(gcs: Gcs) -> Places:
    reply = await gcs.call(
        wire.GET_JOBS, skip_submission_job_info_field=True, skip_is_running_tasks_field=True
    )
    return _places(job.driver_address for job in reply.job_info_list if not job.is_dead)


async def actors(gcs: Gcs) -> Places:
    """Living actors, and those on their way. In this order, one that comes alive meanwhile is seen."""
    found = await _actors_in(gcs, (*COMING, wire.ActorState.ALIVE))
    return _places(actor.address for actor in found)


async def unplaced_actors(gcs: Gcs, timeout_s: float) -> list[wire.Message]:
    """Those without a worker. Ray 2.61 lists them as unready even once they have their arguments."""
    found = await _actors_in(gcs, (wire.ActorState.DEPENDENCIES_UNREADY, *COMING), timeout_s)
    return [actor for actor in found if not actor.address.worker_id.strip(NIL)]


async def _actors_in(
    gcs: Gcs, states: Iterable[wire.ActorState], timeout_s: float = CALL_TIMEOUT_S
) -> list[wire.Message]:
    found: list[wire.Message] = []
    for state in states:
        reply = await gcs.call(wire.GET_ACTORS, timeout_s, show_dead_jobs=True, filters={"state": state})
        found += reply.actor_table_data
    return found


def gangs_on(node: wire.Message) -> tuple[str, ...]:
    """The labels show a placed group at once. Its resources follow with the raylet's next refresh."""
    labelled = {
        name.removeprefix(GROUP_LABEL) for name in node.dynamic_labels if name.startswith(GROUP_LABEL)
    }
    return tuple(sorted(labelled.union(GROUP_RESOURCE.findall(" ".join(node.total_resources)))))


def _places(addresses: Iterable[wire.Message]) -> Places:
    node_ids, ips = set(), set()
    for address in addresses:
        if address.node_id.strip(NIL):
            node_ids.add(address.node_id)
        else:
            ips.add(address.ip_address)
    return Places(frozenset(node_ids), frozenset(ips - {""}))
