"""Warnings about what is valid in a cluster file, but seldom what its author meant."""

import os
import re
from collections.abc import Iterator
from typing import Any, Final

from tidegate.daemon.config.providers import CLOUDS, unused_keys
from tidegate.daemon.config.schema import RayFile, Settings, suggestion

_STARTS_HEAD: Final = re.compile(r"\bray\s+start\b.*--head\b", re.DOTALL)
_STANDARD_RESOURCES: Final = ("CPU", "GPU", "memory", "object_store_memory")
_NOT_FOR_PROCESSES: Final = (
    "auth",
    "docker",
    "file_mounts",
    "cluster_synced_files",
    "initialization_commands",
    "worker_start_ray_commands",
)


def advice(document: dict[str, Any], file: RayFile, settings: Settings) -> Iterator[str]:
    """What bears on the nodes that are bought. `document` is as written, and `file` has the defaults too."""
    yield from _limits(document, file)
    yield from _node_types(file)
    yield from _settings(file, settings)


def unready(document: dict[str, Any], file: RayFile) -> Iterator[str]:
    """What bears only on running the cluster."""
    yield from unused_keys(file.provider)
    if file.provider["type"] == "process":
        unused = (key for key in _NOT_FOR_PROCESSES if document.get(key))
        yield from (f"{key}: has no effect with the `process` provider" for key in unused)
    else:
        yield from _rival_autoscaler(document, file)
        yield from _paths(file)
    for name, section in file.available_node_types.items():
        if file.provider["type"] in CLOUDS and not section.node_config:
            yield f"available_node_types.{name}.node_config: empty, so no such machine can be launched"


def _limits(document: dict[str, Any], file: RayFile) -> Iterator[str]:
    default = "" if "max_workers" in document else " (Ray's default, as the file gives none)"
    for name, section in file.available_node_types.items():
        if (section.max_workers or 0) > file.max_workers:
            yield (
                f"available_node_types.{name}.max_workers: {section.max_workers} is above the "
                f"cluster's `max_workers` of {file.max_workers}{default}, which caps all types together"
            )


def _node_types(file: RayFile) -> Iterator[str]:
    standard = {name.lower(): name for name in _STANDARD_RESOURCES}
    for name, section in file.available_node_types.items():
        where = f"available_node_types.{name}"
        for resource in section.resources:
            meant = standard.get(resource.lower().removesuffix("s"))
            if meant and meant not in section.resources:
                yield f"{where}.resources.{resource}: a custom resource to Ray; did you mean `{meant}`?"
        if 0 < section.resources.get("memory", 0) < 2**20:
            yield f"{where}.resources.memory: this is in bytes, so it is less than 1 MiB"


def _settings(file: RayFile, settings: Settings) -> Iterator[str]:
    types = file.available_node_types
    for name in settings.prices:
        if name not in types:
            yield f"metadata.tidegate.prices.{name}: there is no such node type{suggestion(name, types)}"
    for key in file.metadata:
        if key in Settings.__struct_fields__:
            yield f"metadata.{key}: has no effect here; it belongs under `metadata.tidegate`"
        elif key != "tidegate" and (hint := suggestion(key, ["tidegate"])):
            yield f"metadata.{key}: unknown key, so it has no effect{hint}"


def _rival_autoscaler(document: dict[str, Any], file: RayFile) -> Iterator[str]:
    starts = (command for command in file.head_start_ray_commands if _STARTS_HEAD.search(command))
    if any("--no-monitor" not in command for command in starts):
        whose = "these" if "head_start_ray_commands" in document else "missing, and Ray's default commands"
        yield (
            f"head_start_ray_commands: {whose} also start Ray's autoscaler, and tidegate will not act beside "
            "it; give `ray start --head` the option --no-monitor in place of --autoscaling-config"
        )


def _paths(file: RayFile) -> Iterator[str]:
    paths = {f"file_mounts.{remote}": local for remote, local in file.file_mounts.items()}
    if file.auth.ssh_private_key:
        paths["auth.ssh_private_key"] = file.auth.ssh_private_key
    for key, path in paths.items():
        if not os.path.exists(os.path.expanduser(path)):
            yield f"{key}: {path} is not on this machine, and workers cannot be set up without it"
