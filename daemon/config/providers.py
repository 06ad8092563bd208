"""What the reading of a cluster file depends on its provider for."""

from collections.abc import Iterator
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Final

from tidegate.daemon.config.document import parse, read_bytes
from tidegate.daemon.config.schema import Count, TypeSection, convert, suggestion
from tidegate.events.errors import BadClusterFile, TidegateError
from tidegate.providers import adapter

CLOUDS: Final = frozenset({"aws", "gcp"})
LOCAL_TYPE: Final = "local.cluster.node"
PROCESS_HEAD_TYPE: Final = "head"

KEYS: Final = {
    "aws": {
        "region",
        "availability_zone",
        "cache_stopped_nodes",
        "use_internal_ips",
        "security_group",
        "key_pair",
        "aws_credentials",
        "interruption_queue",
    },
    "gcp": {
        "region",
        "availability_zone",
        "project_id",
        "cache_stopped_nodes",
        "use_internal_ips",
        "gcp_credentials",
    },
    "local": {"head_ip", "worker_ips", "external_head_ip", "use_internal_ips"},
    "process": set(),
}
"""The keys of `provider` that have an effect, through us or through `ray up`."""

PLACE_KEYS: Final = {"aws": ("region",), "gcp": ("project_id", "availability_zone"), "local": ("head_ip",)}
"""Those that say where the cluster's workers are looked for."""

NOT_HONOURED: Final = {
    "cloudwatch": "workers get no CloudWatch agent or alarms; install the agent in the set-up commands",
    "disable_node_updaters": "workers are always set up over SSH",
    "disable_launch_config_check": "outdated workers are always replaced, once they are idle",
    "foreground_node_launch": "launches always run in the background",
    "worker_liveness_check": "a worker whose raylet has died is always removed",
    "worker_rpc_drain": "a worker is always drained before it is removed",
}


def provider_type(document: dict[str, Any]) -> str:
    """The provider's name, if it is one that we serve."""
    if "provider" not in document:
        typos = [key for key in document if suggestion(key, ["provider"])]
        raise BadClusterFile(
            f"{typos[0]}: unknown key; did you mean `provider`?" if typos else "provider: missing"
        )
    section = convert(document["provider"], dict[str, Any], "provider")
    if "type" not in section:
        raise BadClusterFile(f"provider.type: missing; choose from {', '.join(KEYS)}")
    name = convert(section["type"], str, "provider.type")
    if name == "kuberay":
        raise BadClusterFile("provider.type: for `kuberay`, give the RayCluster manifest as the cluster file")
    if name not in KEYS:
        hint = suggestion(name, KEYS) or f"; choose from {', '.join(KEYS)}, or give a RayCluster manifest"
        raise BadClusterFile(f"provider.type: `{name}` is not supported{hint}")
    return name


def with_defaults(document: dict[str, Any], provider: str) -> dict[str, Any]:
    """Ray's shallow merge: a key of the user's replaces the whole default."""
    if provider == "process":
        types = document.get("available_node_types")
        if "head_node_type" in document or not isinstance(types, dict):
            return {"head_node_type": PROCESS_HEAD_TYPE, **document}
        types = {**types, PROCESS_HEAD_TYPE: types.get(PROCESS_HEAD_TYPE, {})}
        return {**document, "head_node_type": PROCESS_HEAD_TYPE, "available_node_types": types}
    return _rays_defaults(provider) | (_with_local_type(document) if provider == "local" else document)


@cache
def _rays_defaults(provider: str) -> dict[str, Any]:
    """They are read from the installed Ray, without importing it, so they are the ones it would use."""
    ray = find_spec("ray")
    if ray is None or ray.origin is None:
        raise TidegateError("the defaults of a cluster file come from Ray, which is not installed")
    return parse(read_bytes(Path(ray.origin).parent / "autoscaler" / provider / "defaults.yaml"), [])[0]


def _with_local_type(document: dict[str, Any]) -> dict[str, Any]:
    """Fixed hosts are of one type, and all of them run unless the limits say otherwise."""
    section = document["provider"]
    if "coordinator_address" in section:
        raise BadClusterFile("provider.coordinator_address: not supported; list the hosts in `worker_ips`")
    for key in ("head_ip", "worker_ips"):
        if key not in section:
            raise BadClusterFile(f"provider.{key}: missing")
    hosts = len(convert(section["worker_ips"], list[str], "provider.worker_ips"))
    if types := document.get("available_node_types"):
        if not isinstance(types, dict) or list(types) != [LOCAL_TYPE]:
            raise BadClusterFile("available_node_types: the `local` provider takes no node types")
        return {"head_node_type": LOCAL_TYPE, **document}
    most, least = (
        min(hosts, convert(document.get(key, hosts), Count, key)) for key in ("max_workers", "min_workers")
    )
    least = least if "min_workers" in document else most
    return {key: value for key, value in document.items() if key != "min_workers"} | {
        "max_workers": most,
        "head_node_type": LOCAL_TYPE,
        "available_node_types": {LOCAL_TYPE: {"min_workers": least, "max_workers": most}},
    }


def check_machine(provider: str, name: str, section: TypeSection) -> None:
    """Refuse a node type that the provider cannot make."""
    where = f"available_node_types.{name}.node_config"
    if provider == "gcp" and section.node_config.keys() & {"acceleratorType", "acceleratorConfig"}:
        raise BadClusterFile(f"{where}: this is a TPU slice, and TPU slices are not supported")


def is_spot(provider: str, node_config: dict[str, Any]) -> bool:
    return provider in CLOUDS and adapter(provider).is_spot(node_config)


def unused_keys(section: dict[str, Any]) -> Iterator[str]:
    """Warnings for the keys of `provider` that change nothing. Ray's own notes begin with `_`."""
    known = KEYS[section["type"]] | {"type"}
    for key in section:
        if key in NOT_HONOURED:
            yield f"provider.{key}: not honoured: {NOT_HONOURED[key]}"
        elif key not in known and not key.startswith("_"):
            yield f"provider.{key}: unknown key, so it has no effect{suggestion(key, known)}"
