"""Node types from a RayCluster's groups, by the rules of Ray's own KubeRay autoscaler."""

import json
import math
import re
from collections.abc import Callable
from decimal import Decimal
from typing import Any, Final

from tidegate.daemon.config.kuberay.manifest import ClusterSection, GroupSection, Settings, WorkerSection
from tidegate.daemon.config.rayfile import whole
from tidegate.daemon.config.schema import Amount, Count, convert
from tidegate.events import NodeType, Resources
from tidegate.events.errors import BadClusterFile

HEAD_TYPE: Final = "headgroup"
LARGEST_QUANTITY: Final = 10**18

SOURCES: Final[dict[str, tuple[str, Callable[[str], bool]]]] = {
    "CPU": ("num-cpus", lambda key: key == "cpu"),
    "GPU": ("num-gpus", lambda key: key.endswith("gpu")),
    "memory": ("memory", lambda key: key == "memory"),
    "TPU": ("", lambda key: key == "google.com/tpu"),
}
"""For each of Ray's resources: its key in `rayStartParams`, and which of Kubernetes's stand for it."""

TPU_GENERATIONS: Final = {
    "tpu-v4-podslice": ("v4", 2),
    "tpu-v5-lite-device": ("v5litepod", 1),
    "tpu-v5-lite-podslice": ("v5litepod", 1),
    "tpu-v5p-slice": ("v5p", 2),
    "tpu-v6e-slice": ("v6e", 1),
    "tpu7x": ("v7x", 2),
}
"""GKE's accelerator to Ray's name for it, and its cores per chip."""

SPOT_SELECTORS: Final = {
    "cloud.google.com/gke-spot": "true",
    "eks.amazonaws.com/capacityType": "SPOT",
    "karpenter.sh/capacity-type": "spot",
    "kubernetes.azure.com/scalesetpriority": "spot",
}


def node_types(cluster: ClusterSection, settings: Settings, where: str) -> dict[str, NodeType]:
    head = cluster.head_group_spec
    resources = _resources(head, f"{where}.headGroupSpec")
    types = {HEAD_TYPE: NodeType(resources=resources, labels=head.labels, max_workers=0)}
    for index, group in enumerate(cluster.worker_group_specs):
        path = f"{where}.workerGroupSpecs[{index}]"
        if group.group_name in types:
            raise BadClusterFile(f"{path}.groupName: `{group.group_name}` is the name of another group")
        types[group.group_name] = _worker_type(group, cluster, settings, path)
    return types


def _worker_type(group: WorkerSection, cluster: ClusterSection, settings: Settings, where: str) -> NodeType:
    if group.min_replicas > group.max_replicas:
        raise BadClusterFile(
            f"{where}.minReplicas: {group.min_replicas} is above `maxReplicas` of {group.max_replicas}"
        )
    resources = _resources(group, where)
    if "CPU" not in resources:
        raise BadClusterFile(
            f"{where}: the CPUs of group `{group.group_name}` are unknown; give its first container "
            "a `cpu` limit or request, or set `num-cpus` in `rayStartParams`"
        )
    hosts, own_timeout_s = max(1, group.num_of_hosts), group.idle_timeout_seconds
    selector = group.template.spec.node_selector
    return NodeType(
        resources=resources,
        labels=group.labels,
        min_workers=0 if group.suspend else group.min_replicas * hosts,
        max_workers=0 if group.suspend else group.max_replicas * hosts,
        idle_timeout_s=cluster.autoscaler_options.idle_timeout_seconds
        if own_timeout_s is None
        else own_timeout_s,
        priority=group.priority,
        price_per_hour=settings.prices.get(group.group_name),
        spot=any(selector.get(key) == value for key, value in SPOT_SELECTORS.items()),
        group_size=hosts,
    )


def _resources(group: GroupSection, where: str) -> Resources:
    """The group's `resources` win over `rayStartParams`, those over limits, and those over requests."""
    found: Resources = {}
    for name, (parameter, stands_for) in SOURCES.items():
        if name in group.resources:
            continue
        if parameter in group.ray_start_params:
            value = group.ray_start_params[parameter]
            found[name] = convert(value, Count, f"{where}.rayStartParams.{parameter}")
            continue
        amounts = _container_amounts(group, stands_for, f"{where}.template.spec.containers[0].resources")
        if amounts := [amount for amount in amounts if amount or name in ("CPU", "memory")]:
            found[name] = amounts[0]
    if group.resources:
        found |= {key: _quantity(value, f"{where}.resources.{key}") for key, value in group.resources.items()}
    elif "resources" in group.ray_start_params:
        found |= _custom(group.ray_start_params["resources"], f"{where}.rayStartParams.resources")
    return _slice_head(group) | found if "TPU" in found else found


def _container_amounts(group: GroupSection, stands_for: Callable[[str], bool], where: str) -> list[int]:
    given = {"limits": group.ray.resources.limits, "requests": group.ray.resources.requests}
    return [
        _quantity(value, f"{where}.{kind}.{key}")
        for kind, quantities in given.items()
        for key, value in quantities.items()
        if stands_for(key)
    ]


def _quantity(value: object, where: str) -> int:
    """Rounded up, as the operator does for `ray start`."""
    from kubernetes.utils.quantity import parse_quantity

    try:
        number: Decimal = parse_quantity(str(value))  # type: ignore[no-untyped-call]
        if 0 <= number <= LARGEST_QUANTITY:
            return math.ceil(number)
    except (ValueError, ArithmeticError):
        pass
    raise BadClusterFile(f"{where}: `{value}` is not a quantity such as 2, 500m or 8Gi")


def _custom(text: Any, where: str) -> Resources:
    """JSON, in whatever quotes it needs to get through the pod's shell."""
    try:
        values = json.loads(str(text).strip("'\" \n").replace("\\", ""))
    except (ValueError, RecursionError):
        raise BadClusterFile(where + r""": expected quoted JSON, such as '"{\"ssd\": 1}"'""") from None
    return whole(convert(values, dict[str, Amount], where))


def _slice_head(group: GroupSection) -> Resources:
    """The resource that the first host of a TPU slice has, such as `TPU-v4-16-head`."""
    selector = group.template.spec.node_selector
    generation = TPU_GENERATIONS.get(str(selector.get("cloud.google.com/gke-tpu-accelerator")))
    topology = str(selector.get("cloud.google.com/gke-tpu-topology")).strip().lower()
    if generation is None or not re.fullmatch(r"\d{1,4}(x\d{1,4}){0,3}", topology):
        return {}
    name, cores_per_chip = generation
    return {f"TPU-{name}-{math.prod(map(int, topology.split('x'))) * cores_per_chip}-head": 1}
