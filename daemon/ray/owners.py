"""Workers that own objects or actors. Ray calls their node idle, yet what they own dies with them."""

from typing import Final

from tidegate.daemon.ray import wire
from tidegate.daemon.ray.gcs import Gcs, RayProblem

STATS_TIMEOUT_S: Final = 5


async def may_host_owner(gcs: Gcs, node_id: bytes) -> bool:
    """Only the raylet knows. If it cannot be asked, it may."""
    try:
        reply = await gcs.call(wire.GET_NODES, node_selectors=[{"node_id": node_id}])
        for node in reply.node_info_list:
            if node.node_id == node_id:
                address = f"{node.node_manager_address}:{node.node_manager_port}"
                stats = await gcs.call_raylet(address, wire.GET_NODE_STATS, STATS_TIMEOUT_S)
                return any(
                    each.num_owned_objects or each.num_owned_actors for each in stats.core_workers_stats
                )
    except RayProblem:
        pass
    return True
