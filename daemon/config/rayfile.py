"""Ray's cluster file, as written or as `ray up` leaves it on the head, resolved the way Ray does."""

import base64
import hashlib
import json
import math
import os
import unicodedata
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, Final, TypeVar

from tidegate.daemon.config import providers
from tidegate.daemon.config.advice import advice, unready
from tidegate.daemon.config.model import Config
from tidegate.daemon.config.schema import RayFile, Settings, TypeSection, convert, suggestion
from tidegate.events import Cluster, NodeType, Resources
from tidegate.events.errors import BadClusterFile
from tidegate.providers.spec import ClusterSpec, Docker, WorkerSpec

T = TypeVar("T")

LEGACY_KEYS: Final = (
    "head_node",
    "worker_nodes",
    "initial_workers",
    "target_utilization_fraction",
    "autoscaling_mode",
)


def describe(document: dict[str, Any]) -> Config:
    warnings: list[str] = []
    try:
        return _describe(document, warnings)
    except BadClusterFile as error:  # A misspelt key is often the cause of a missing one.
        misspelt = [warning for warning in warnings if "did you mean" in warning]
        raise BadClusterFile(f"{error} ({misspelt[0]})" if misspelt else error) from None


def _describe(document: dict[str, Any], warnings: list[str]) -> Config:
    provider = providers.provider_type(document)
    merged = _without_legacy(providers.with_defaults(document, provider), warnings)
    file = convert(merged, RayFile, "", warnings)
    settings = convert(file.metadata.get("tidegate") or {}, Settings, "metadata.tidegate")
    _check_names(file, head_named="head_node_type" in document)
    _check_minimums(file)
    node_types, workers = {}, {}
    auth = _auth_with_keys(merged.get("auth", {}))
    setup_commands = _setup_commands(file)
    for name, section in file.available_node_types.items():
        providers.check_machine(provider, name, section)
        node_types[name] = _node_type(name, section, file, settings, warnings)
        workers[name] = WorkerSpec(
            node_config=section.node_config,
            resources=node_types[name].resources,
            labels=section.labels,
            initialization_commands=_either(section.initialization_commands, file.initialization_commands),
            setup_commands=_either(section.worker_setup_commands, setup_commands),
            start_commands=file.worker_start_ray_commands,
            docker=_docker(section, file),
            launch_hash=_launch_hash(section.node_config, auth),
        )
    cluster = Cluster(
        name=file.cluster_name,
        provider=provider,
        node_types=node_types,
        head_type=file.head_node_type,
        max_workers=file.max_workers,
        max_price_per_hour=settings.max_price_per_hour,
        upscaling_speed=_finite(file.upscaling_speed),
        join_timeout_s=settings.join_timeout_s,
    )
    complete = all("CPU" in each.resources for each in node_types.values())
    filled_in_by_ray = provider == "aws" and "no_restart" in document and complete
    return Config(
        cluster=cluster,
        spec=_spec(file, workers),
        warnings=(*warnings, *advice(document, file, settings)),
        unready=tuple(unready(document, file)),
        leaves_room=provider != "process" and not filled_in_by_ray,
    )


def _without_legacy(document: dict[str, Any], warnings: list[str]) -> dict[str, Any]:
    if found := [key for key in LEGACY_KEYS if document.get(key)]:
        raise BadClusterFile(
            f"{', '.join(found)}: from the legacy format, which Ray 2 refuses too; "
            "describe the machines under `available_node_types`"
        )
    if document.get("min_workers"):
        warnings.append("min_workers: has no effect at the top level; set it on a node type")
    return {key: value for key, value in document.items() if key not in (*LEGACY_KEYS, "min_workers")}


def _check_names(file: RayFile, head_named: bool) -> None:
    if any(unicodedata.category(each) == "Cc" for each in file.cluster_name):
        raise BadClusterFile("cluster_name: holds a control character")
    head, types = file.head_node_type, file.available_node_types
    if head not in types:
        cause = f"`{head}` is not" if head_named else f"missing, and its default `{head}` is not"
        raise BadClusterFile(
            f"head_node_type: {cause} one of `available_node_types`{suggestion(head, types)}"
        )


def _check_minimums(file: RayFile) -> None:
    if (least := sum(each.min_workers for each in file.available_node_types.values())) > file.max_workers:
        raise BadClusterFile(
            f"max_workers: {file.max_workers} is below the {least} that the types' `min_workers` add up to"
        )


def _node_type(
    name: str, section: TypeSection, file: RayFile, settings: Settings, warnings: list[str]
) -> NodeType:
    most = _either(section.max_workers, 0 if name == file.head_node_type else file.max_workers)
    if most and not section.resources and file.provider["type"] == "process":
        raise BadClusterFile(f"available_node_types.{name}.resources: missing")
    if section.min_workers > most:
        warnings.append(
            f"available_node_types.{name}.min_workers: {section.min_workers} is above "
            f"the type's `max_workers` of {most}, which wins"
        )
    return NodeType(
        resources=whole(section.resources),
        labels=section.labels,
        min_workers=min(section.min_workers, most),
        max_workers=most,
        idle_timeout_s=_finite(_either(section.idle_timeout_s, file.idle_timeout_minutes * 60)),
        priority=section.priority,
        price_per_hour=settings.prices.get(name),
        spot=providers.is_spot(file.provider["type"], section.node_config),
    )


def _spec(file: RayFile, workers: dict[str, WorkerSpec]) -> ClusterSpec:
    return ClusterSpec(
        name=file.cluster_name,
        provider=file.provider,
        workers=workers,
        head_type=file.head_node_type,
        auth=file.auth,
        auth_mode=file.auth_mode,
        file_mounts=file.file_mounts,
        cluster_synced_files=file.cluster_synced_files,
        file_mounts_sync_continuously=file.file_mounts_sync_continuously,
        rsync_exclude=file.rsync_exclude,
        rsync_filter=file.rsync_filter,
    )


def _setup_commands(file: RayFile) -> tuple[str, ...]:
    """`setup_commands` come first, unless `ray up` has put them there already."""
    common = file.setup_commands
    in_workers = file.worker_setup_commands[: len(common)] == common
    in_head = file.head_setup_commands[: len(common)] == common
    merged = in_workers and (in_head or file.no_restart is not None)
    return file.worker_setup_commands if merged else common + file.worker_setup_commands


def _docker(section: TypeSection, file: RayFile) -> Docker | None:
    shared, own = file.docker, section.docker
    image = own.worker_image or shared.worker_image or shared.image
    if not shared.container_name and not shared.image and not (shared.head_image and shared.worker_image):
        return None
    if not shared.container_name or not image:
        raise BadClusterFile(f"docker.{'container_name' if image else 'image'}: missing")
    return Docker(
        container_name=shared.container_name,
        image=image,
        run_options=shared.run_options + _either(own.worker_run_options, shared.worker_run_options),
        pull_before_run=_either(own.pull_before_run, shared.pull_before_run),
        use_podman=shared.use_podman,
        disable_automatic_runtime_detection=shared.disable_automatic_runtime_detection,
        disable_shm_size_detection=shared.disable_shm_size_detection,
    )


def _auth_with_keys(auth: dict[str, Any]) -> dict[str, Any]:
    """`auth` as Ray hashes it: with each key's text in place of its path."""
    texts = {}
    for key in ("ssh_private_key", "ssh_public_key"):
        if os.path.isfile(path := os.path.expanduser(auth.get(key) or "")):
            with suppress(OSError, ValueError):
                texts[key] = Path(path).read_text()
    return auth | texts


def _launch_hash(node_config: dict[str, Any], auth: dict[str, Any]) -> str:
    digest = hashlib.sha256(json.dumps([node_config, auth], sort_keys=True).encode()).digest()
    return base64.b32hexencode(digest).decode().lower().rstrip("=")


def whole(resources: Mapping[str, float]) -> Resources:
    """Whole amounts as integers, which is how `ray start` wants its CPUs and GPUs."""
    return {name: int(amount) if amount == int(amount) else amount for name, amount in resources.items()}


def _either(own: T | None, shared: T) -> T:
    return shared if own is None else own


def _finite(value: float) -> float | None:
    return None if math.isinf(value) else value
