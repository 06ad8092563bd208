"""Warnings about a RayCluster that is valid, but not ready for tidegate or not what its author meant."""

from collections.abc import Iterator
from typing import Any

from msgspec import Struct

from tidegate.daemon.config.kuberay.manifest import (
    SETTINGS_PATH,
    AutoscalerOptions,
    ClusterSection,
    Metadata,
    Settings,
    WorkerSection,
)
from tidegate.daemon.config.schema import suggestion


def advice(
    metadata: Metadata, settings: Settings, cluster: ClusterSection | None, written: Any, where: str
) -> Iterator[str]:
    """`written` is `cluster` with all of its keys, as found at the key path `where`."""
    if cluster is None:
        yield "spec: missing, so the node types are known only to `run`, which reads the live resource"
        return
    if "idleTerminationOptions" in written:
        yield f"{where}.idleTerminationOptions: has no effect; tidegate never ends a whole cluster"
    if "ray.io/ippr" in metadata.annotations:
        yield "metadata.annotations.ray.io/ippr: has no effect; tidegate does not resize pods in place"
    yield from _misspelt(written, ClusterSection, where)
    yield from _misspelt(
        written.get("autoscalerOptions", {}), AutoscalerOptions, f"{where}.autoscalerOptions"
    )
    for index, group in enumerate(cluster.worker_group_specs):
        path = f"{where}.workerGroupSpecs[{index}]"
        yield from _misspelt(written["workerGroupSpecs"][index], WorkerSection, path)
        if "labels" in group.ray_start_params:
            yield f"{path}.rayStartParams.labels: unknown until a pod has joined; use the group's `labels`"
    groups = [group.group_name for group in cluster.worker_group_specs]
    for name in settings.prices:
        if name not in groups:
            yield f"{SETTINGS_PATH}.prices.{name}: there is no such worker group{suggestion(name, groups)}"


def unready(cluster: ClusterSection, where: str) -> Iterator[str]:
    """What the manifest still needs before tidegate can scale it."""
    head, options = cluster.head_group_spec, cluster.autoscaler_options
    if cluster.enable_in_tree_autoscaling and not options.image:
        yield f"{where}.autoscalerOptions.image: missing, so KubeRay runs Ray's own autoscaler, not tidegate"
    if (
        not cluster.enable_in_tree_autoscaling
        and str(head.ray_start_params.get("no-monitor")).lower() != "true"
    ):
        yield f'{where}.headGroupSpec.rayStartParams: needs `no-monitor: "true"` beside tidegate'
    switches = [str(each.value).lower() for each in head.ray.env if each.name == "RAY_enable_autoscaler_v2"]
    if not {"1", "true"} & set(switches) and not (
        cluster.enable_in_tree_autoscaling and options.version == "v2"
    ):
        yield (
            f"{where}.headGroupSpec: Ray's container needs the variable RAY_enable_autoscaler_v2=1, "
            "for `ray status` and `request_resources` to work with tidegate"
        )


def _misspelt(written: dict[str, Any], kind: type[Struct], where: str) -> Iterator[str]:
    """KubeRay has more keys than are read here, so only a near miss is remarked on."""
    known = kind.__struct_encode_fields__
    for key in written:
        if key not in known and (hint := suggestion(key, known)):
            yield f"{where}.{key}: unknown key, so it has no effect{hint}"
