"""Ray 2.61's own schedulers, called as libraries on our values. No Ray process is started."""

from collections import Counter
from typing import NamedTuple

from ray.autoscaler._private.node_provider_availability_tracker import NodeAvailabilitySummary
from ray.autoscaler._private.resource_demand_scheduler import ResourceDemandScheduler as V1Scheduler
from ray.autoscaler.tags import NODE_KIND_HEAD, NODE_KIND_WORKER, TAG_RAY_NODE_KIND, TAG_RAY_USER_NODE_TYPE
from ray.autoscaler.v2.instance_manager.config import NodeTypeConfig
from ray.autoscaler.v2.scheduler import ResourceDemandScheduler, SchedulingRequest
from ray.autoscaler.v2.schema import AutoscalerInstance
from ray.core.generated.autoscaler_pb2 import NodeState, NodeStatus, ResourceRequest, ResourceRequestByCount
from ray.core.generated.instance_manager_pb2 import Instance, NodeKind


class RayNode(NamedTuple):
    """A worker as Ray's schedulers see it. `free` is None until it has joined."""

    id: str
    node_type: str
    free: dict | None = None
    idle_ms: int = 0


class RayPlan(NamedTuple):
    launch: Counter
    """Nodes by type, before `upscaling_speed` is applied."""
    terminate: list
    """Ids of nodes."""
    unplaced: int


def v2_request(node_types, nodes, tasks, max_workers):
    """`node_types` maps names to NodeType, `nodes` are RayNodes and `tasks` are Bundles."""
    return SchedulingRequest(
        disable_launch_config_check=True,
        node_type_configs={
            name: NodeTypeConfig(
                name=name,
                min_worker_nodes=each.min_workers,
                max_worker_nodes=each.max_workers,
                idle_timeout_s=each.idle_timeout_s,
                priority=each.priority,
                resources=dict(each.resources),
            )
            for name, each in node_types.items()
        },
        max_num_nodes=max_workers,
        resource_requests=[
            ResourceRequestByCount(request=ResourceRequest(resources_bundle=each.resources), count=each.count)
            for each in tasks
        ],
        current_instances=[_instance(node, node_types[node.node_type].resources) for node in nodes],
    )


def _instance(node, total):
    joined = node.free is not None
    state = NodeState(
        node_id=node.id.encode(),
        ray_node_type_name=node.node_type,
        total_resources=total,
        available_resources=node.free,
        idle_duration_ms=node.idle_ms,
        status=NodeStatus.IDLE if node.idle_ms else NodeStatus.RUNNING,
    )
    record = Instance(
        instance_id=node.id,
        instance_type=node.node_type,
        node_id=node.id if joined else "",
        status=Instance.RAY_RUNNING if joined else Instance.REQUESTED,
        node_kind=NodeKind.WORKER,
    )
    return AutoscalerInstance(
        im_instance=record, ray_node=state if joined else None, cloud_instance_id=node.id
    )


def schedule_v2(request):
    """One round of the v2 scheduler."""
    reply = ResourceDemandScheduler().schedule(request)
    return RayPlan(
        Counter({each.instance_type: each.count for each in reply.to_launch}),
        [each.instance_id for each in reply.to_terminate],
        len(reply.infeasible_resource_requests),
    )


class _V1Provider:
    def __init__(self, nodes):
        self.tags = {
            n.id: {TAG_RAY_USER_NODE_TYPE: n.node_type, TAG_RAY_NODE_KIND: NODE_KIND_WORKER} for n in nodes
        }
        self.tags["head"] = {TAG_RAY_USER_NODE_TYPE: "head", TAG_RAY_NODE_KIND: NODE_KIND_HEAD}

    def node_tags(self, node_id):
        return self.tags[node_id]

    def internal_ip(self, node_id):
        return node_id


def schedule_v1(node_types, nodes, tasks, max_workers):
    """One round of the v1 scheduler, without pacing."""
    types = {
        name: {
            "resources": dict(each.resources),
            "min_workers": each.min_workers,
            "max_workers": each.max_workers,
        }
        for name, each in node_types.items()
    }
    types["head"] = {"resources": {}, "max_workers": 0}
    provider = _V1Provider(nodes)
    launch, unplaced = V1Scheduler(provider, types, max_workers, "head", 1e9).get_nodes_to_launch(
        nodes=list(provider.tags),
        launching_nodes={},
        resource_demands=[each.resources for each in tasks for _ in range(each.count)],
        unused_resources_by_ip={node.id: dict(node.free) for node in nodes if node.free is not None},
        pending_placement_groups=[],
        max_resources_by_ip={},
        ensure_min_cluster_size=[],
        node_availability_summary=NodeAvailabilitySummary(node_availabilities={}),
    )
    return RayPlan(Counter(launch), [], len(unplaced))
