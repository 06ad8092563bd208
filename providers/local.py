"""Ray's `local` provider: fixed hosts, which are taken and given back, never made or destroyed.

Which hosts are taken is kept in Ray's own state file. So a cluster that Ray's autoscaler started is
adopted as it is, and Ray can take it back.
"""

import asyncio
import fcntl
import os
import socket
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Final, TypeVar

import msgspec
from msgspec import Struct

from tidegate.events import Attempt, Instance, Resources
from tidegate.events.errors import BadClusterFile
from tidegate.providers import tags
from tidegate.providers.base import Progress, Provider, ProviderError, Site
from tidegate.providers.cloud import machine_resources
from tidegate.providers.spec import ClusterSpec, checked
from tidegate.providers.ssh import SshSetup

T = TypeVar("T")

RETIRED: Final = "no-longer-in-worker_ips"
"""The type of a taken host that the file has dropped. As with any deleted type, it goes once idle."""
CONNECT_TIMEOUT_S: Final = 60
CALL_TIMEOUT_S: Final = 30


class Settings(Struct, frozen=True):
    head_ip: str
    worker_ips: tuple[str, ...]


class Host(Struct, omit_defaults=True):
    """An entry of Ray's state file."""

    tags: dict[str, str]
    state: str
    external_ip: str = ""
    node: str = ""
    given_back_at: float = 0

    @property
    def taken(self) -> bool:
        return self.state == "running"


Hosts = dict[str, Host]


def create(spec: ClusterSpec, site: Site) -> Provider:
    settings = checked(spec.provider, Settings, "provider")
    if settings.head_ip in settings.worker_ips:
        raise BadClusterFile(
            f"provider.worker_ips: {settings.head_ip} is the head, and cannot be a worker too"
        )
    return LocalProvider(spec, site, settings)


class LocalProvider(Provider):
    listing_interval_s = 2
    visible_within_s = 10

    def __init__(self, spec: ClusterSpec, site: Site, settings: Settings) -> None:
        self._type, self._head = spec.head_type, settings.head_ip
        self._workers = dict.fromkeys(settings.worker_ips)
        self._ssh = SshSetup(spec, site, CONNECT_TIMEOUT_S)
        temp = Path(os.environ.get("RAY_TMPDIR") or os.environ.get("TMPDIR") or "/tmp")
        self._state, self._lock = (temp / "ray" / f"cluster-{spec.name}.{end}" for end in ("state", "lock"))
        self._addresses: dict[str, str] = {}

    async def reusable(self, node_type: str) -> Sequence[str]:
        """The free hosts. One that was just given back comes last, in case it is broken."""
        hosts = await _call(self._read)
        free = (name for name in self._workers if name not in hosts or not hosts[name].taken)
        return sorted(free, key=lambda name: hosts[name].given_back_at if name in hosts else 0)

    async def launch(self, attempt: Attempt) -> Sequence[Instance]:
        def take(hosts: Hosts) -> list[Instance]:
            for name, node in zip(attempt.reuse, attempt.nodes, strict=False):
                old = hosts.get(name, Host({}, "terminated"))
                if name in self._workers and not old.taken and old.tags.get(tags.ATTEMPT) != attempt.id:
                    own = {tags.KIND: tags.WORKER, tags.NODE_TYPE: self._type, tags.ATTEMPT: attempt.id}
                    hosts[name] = Host(own | {tags.STATUS: "uninitialized"}, "running", node=node)
            return [each for each in self._taken(hosts) if each.attempt == attempt.id]

        instances = await _call(lambda: self._change(take))
        if not instances and not await self.reusable(attempt.node_type):
            raise ProviderError("no_capacity", "no_free_host", "every host in `worker_ips` is taken")
        return instances

    async def instances(self) -> Sequence[Instance]:
        return await _call(lambda: self._taken(self._read()))

    async def set_up(self, node: str, instance: Instance, progress: Progress) -> None:
        if instance.id not in self._workers:
            raise ProviderError("setup", "retired", f"{instance.id} is no longer in `worker_ips`")
        host = (await _call(self._read)).get(instance.id)
        prepared = host is not None and host.tags.get(tags.STATUS) == "up-to-date"
        await self._ssh.set_up(node, instance, progress, prepared=prepared)

        def mark_ready(hosts: Hosts) -> None:
            for each in _still_as(hosts, [instance]):
                each.tags[tags.STATUS] = "up-to-date"

        await _call(lambda: self._change(mark_ready))

    async def terminate(self, instances: Sequence[Instance]) -> None:
        """Nothing is run on the hosts: a raylet exits by itself when it is drained."""

        def give_back(hosts: Hosts) -> None:
            for each in _still_as(hosts, instances):
                each.state, each.given_back_at = "terminated", time.time()

        await _call(lambda: self._change(give_back))

    async def resources(self) -> Mapping[str, Resources]:
        """As Ray does, take the hosts to be like the head until one has joined."""
        memory_mib = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") // 2**20
        has = machine_resources(os.cpu_count() or 1, memory_mib, gpus=0, gpu_name="")
        gpus = len(list(Path("/dev").glob("nvidia[0-9]*")))
        return {self._type: has | ({"GPU": gpus} if gpus else {})}

    async def maintain(self, running: Sequence[Instance]) -> None:
        await self._ssh.maintain(running)

    def _taken(self, hosts: Hosts) -> list[Instance]:
        return [
            Instance(
                id=name,
                node_type=self._type if name in self._workers else RETIRED,
                node=host.node,
                attempt=host.tags.get(tags.ATTEMPT, ""),
                address=self._address(name),
            )
            for name, host in hosts.items()
            if host.taken and name != self._head and host.tags.get(tags.KIND) == tags.WORKER
        ]

    def _address(self, name: str) -> str:
        """Raylets report addresses, and `worker_ips` may hold names."""
        if name not in self._addresses:
            with suppress(OSError, UnicodeError):
                self._addresses[name] = socket.gethostbyname(name)
        return self._addresses.get(name, name)

    def _read(self) -> Hosts:
        """As for Ray, the state of another head counts for nothing."""
        with suppress(FileNotFoundError):
            hosts = msgspec.json.decode(self._state.read_bytes(), type=Hosts)
            if self._head in hosts and hosts[self._head].tags.get(tags.KIND) == "head":
                return hosts
        return {self._head: Host({tags.KIND: "head"}, "terminated")}

    def _change(self, edit: Callable[[Hosts], T]) -> T:
        self._state.parent.mkdir(parents=True, exist_ok=True)
        with self._lock.open("a") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            hosts = self._read()
            result = edit(hosts)
            draft = self._state.with_suffix(".draft")
            draft.unlink(missing_ok=True)
            with draft.open("xb") as file:
                file.write(msgspec.json.encode(hosts))
            draft.replace(self._state)
        return result


def _still_as(hosts: Hosts, instances: Sequence[Instance]) -> list[Host]:
    """Their hosts, but for those that a later attempt has taken."""
    found = ((hosts[each.id], each.attempt) for each in instances if each.id in hosts)
    return [host for host, attempt in found if host.taken and host.tags.get(tags.ATTEMPT, "") == attempt]


async def _call(function: Callable[[], T]) -> T:
    try:
        return await asyncio.wait_for(asyncio.to_thread(function), CALL_TIMEOUT_S)
    except (OSError, msgspec.DecodeError) as error:
        raise ProviderError("unknown", type(error).__name__, f"Ray's state file: {error!r}") from None
