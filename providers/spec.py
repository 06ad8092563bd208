"""The part of a cluster file that providers need. It holds secrets, so it never enters the log."""

from collections.abc import Mapping
from typing import Any, TypeVar

import msgspec
from msgspec import Struct

from tidegate.events import Labels, Resources
from tidegate.events.errors import BadClusterFile

T = TypeVar("T")


class Auth(Struct, frozen=True, kw_only=True):
    """Ray's `auth` section."""

    ssh_user: str = "ubuntu"
    ssh_private_key: str | None = None
    ssh_public_key: str | None = None
    ssh_proxy_command: str | None = None
    ssh_proxy_use_node_id: bool = False


class Docker(Struct, frozen=True, kw_only=True):
    """Ray's `docker` section, resolved for the workers of one type."""

    container_name: str
    image: str
    run_options: tuple[str, ...] = ()
    pull_before_run: bool = True
    use_podman: bool = False
    disable_automatic_runtime_detection: bool = False
    disable_shm_size_detection: bool = False


class WorkerSpec(Struct, frozen=True, kw_only=True):
    """How the workers of one type are made, with defaults and overrides resolved."""

    node_config: dict[str, Any] = {}
    resources: Resources = {}
    labels: Labels = {}
    initialization_commands: tuple[str, ...] = ()
    setup_commands: tuple[str, ...] = ()
    start_commands: tuple[str, ...] = ()
    docker: Docker | None = None
    launch_hash: str = ""
    """Ray's own, for the `ray-launch-config` tag."""


class ClusterSpec(Struct, frozen=True, kw_only=True):
    """Everything that a provider is built from."""

    name: str
    provider: dict[str, Any]
    """The `provider` section, which each adapter converts to its own settings type."""
    workers: dict[str, WorkerSpec]
    head_type: str = ""
    auth: Auth = Auth()
    auth_mode: str | None = None
    file_mounts: dict[str, str] = {}
    cluster_synced_files: tuple[str, ...] = ()
    file_mounts_sync_continuously: bool = False
    rsync_exclude: tuple[str, ...] = ()
    rsync_filter: tuple[str, ...] = ()


def checked(section: Mapping[str, Any], kind: type[T], key: str) -> T:
    """A section that only its adapter understands, as that adapter's type."""
    try:
        return msgspec.convert(section, kind, strict=False)
    except msgspec.ValidationError as error:
        cause, _, within = str(error).partition(" - at `$")
        raise BadClusterFile(f"{key}{within.rstrip('`')}: {cause}") from None
