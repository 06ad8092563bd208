"""What EC2 and GCE have in common: tagged machines, set up over SSH, and stopped for reuse."""

import asyncio
import math
import time
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Final

from msgspec.structs import replace

from tidegate.events import Attempt, Instance, Resources
from tidegate.providers import tags
from tidegate.providers.base import Progress, Provider, ProviderError, Site
from tidegate.providers.calls import outcomes, results
from tidegate.providers.spec import ClusterSpec, WorkerSpec
from tidegate.providers.ssh import SshSetup

NodeConfig = Mapping[str, Any]

POLL_S: Final = 2.0
STOP_WAIT_S: Final = 60
"""For a machine that is to be reused, but is still stopping."""
ADDRESS_WAIT_S: Final = 900
SHUN_S: Final = 600
"""How long a stopped machine that would not start is not offered again."""
LISTING_S_PER_PAGE: Final = 15
MAX_LISTING_INTERVAL_S: Final = 60
LIST_PRICE_TTL_S: Final = 86_400
OBJECT_STORE_SHARE: Final = 0.3
IN_DOUBT: Final = ("unknown", "throttled")
"""The failures after which a worker repeats the same attempt."""


@dataclass(frozen=True, kw_only=True)
class Machine:
    """An instance, with what only its provider needs to know of it."""

    instance: Instance
    tags: Mapping[str, str]
    spot: bool
    stopping: bool

    @property
    def id(self) -> str:
        return self.instance.id

    @property
    def live(self) -> bool:
        return self.instance.state in ("pending", "running")


def machine_resources(cpus: int, memory_mib: int, gpus: int, gpu_name: str) -> Resources:
    """As Ray fills them in on AWS."""
    resources: Resources = {"CPU": cpus, "memory": int(memory_mib * 2**20 * (1 - OBJECT_STORE_SHARE))}
    return resources | ({"GPU": gpus, f"accelerator_type:{gpu_name}": 1} if gpus else {})


class Cloud(Provider):
    """Decides which machines are ours, which are kept and which are reused. Adapters make the calls."""

    page_size: int

    def __init__(self, spec: ClusterSpec, site: Site, *, cache_stopped_nodes: bool) -> None:
        self.spec = spec
        self._caches = cache_stopped_nodes
        self._ssh = SshSetup(spec, site)
        self._shunned_until: dict[str, float] = {}
        self._listed: dict[str, Machine] = {}

    @abstractmethod
    async def _list(self, having: Mapping[str, str], *, stopped: bool = False) -> list[Machine]:
        """The machines with these tags. With `stopped`, the others may be left out."""

    @abstractmethod
    async def _look_up(self, ids: Sequence[str]) -> list[Machine]:
        """Those of these that can be seen, whatever their tags."""

    @abstractmethod
    async def _create(self, attempt: Attempt, count: int) -> Sequence[Instance]:
        """Up to so many new machines, once for each attempt."""

    @abstractmethod
    async def _start(self, attempt: Attempt, machines: Sequence[Machine]) -> Sequence[Instance]:
        """Start stopped machines, and return those that start."""

    @abstractmethod
    async def _stop(self, ids: Sequence[str]) -> None: ...

    @abstractmethod
    async def _delete(self, ids: Sequence[str]) -> None:
        """One that does not exist is no error."""

    @abstractmethod
    async def _tag(self, instance_id: str, key: str, value: str) -> None: ...

    @abstractmethod
    def _machine_type(self, node_config: NodeConfig) -> str: ...

    @abstractmethod
    async def _resources(self) -> dict[str, Resources]: ...

    def _tag_value(self, text: str) -> str:
        """How a name from the cluster file is written in a tag."""
        return text

    @property
    def _identity(self) -> dict[str, str]:
        return {tags.CLUSTER: self._tag_value(self.spec.name), tags.KIND: tags.WORKER}

    def _launch_tags(self, attempt: Attempt) -> dict[str, str]:
        return self._identity | {
            tags.NODE_TYPE: self._tag_value(attempt.node_type),
            tags.LAUNCH_HASH: self.spec.workers[attempt.node_type].launch_hash,
            tags.STATUS: "uninitialized",
            tags.ATTEMPT: attempt.id,
        }

    def _is_ours(self, machine: Machine) -> bool:
        return self._identity.items() <= machine.tags.items()

    async def _workers(self, having: Mapping[str, str] = {}, *, stopped: bool = False) -> list[Machine]:
        listed = await self._list({**self._identity, **having}, stopped=stopped)
        return sorted(filter(self._is_ours, listed), key=lambda machine: machine.id)

    async def _made_by(self, attempt: Attempt) -> list[Machine]:
        """The machines that an attempt made or restarted, as far as they can be seen yet."""
        return await self._workers({tags.ATTEMPT: attempt.id})

    def _recipe_of(self, machine: Machine) -> WorkerSpec | None:
        """What it was launched from, unless the file has changed that since."""
        worker = self.spec.workers.get(machine.instance.node_type)
        return worker if worker and machine.tags.get(tags.LAUNCH_HASH, "") == worker.launch_hash else None

    def _may_serve_again(self, machine: Machine) -> bool:
        return (
            self._caches
            and not machine.spot
            and self._recipe_of(machine) is not None
            and machine.tags.get(tags.STATUS) == "up-to-date"
        )

    async def instances(self) -> Sequence[Instance]:
        machines = await self._workers()
        pages = max(1, math.ceil(len(machines) / self.page_size))
        self.listing_interval_s = min(pages * LISTING_S_PER_PAGE, MAX_LISTING_INTERVAL_S)
        self._listed = {machine.id: machine for machine in machines}
        return [machine.instance for machine in machines]

    async def resources(self) -> Mapping[str, Resources]:
        found = await self._resources()
        found.get(self.spec.head_type, {}).pop("memory", None)  # As in Ray: the head needs much of it itself.
        return found

    async def reusable(self, node_type: str) -> Sequence[str]:
        if not self._caches:
            return ()
        now = time.monotonic()
        self._shunned_until = {key: until for key, until in self._shunned_until.items() if until > now}
        machines = await self._workers({tags.NODE_TYPE: self._tag_value(node_type)}, stopped=True)
        return [
            machine.id
            for machine in sorted(machines, key=lambda machine: machine.stopping)
            if machine.instance.state == "stopped"
            and self._may_serve_again(machine)
            and machine.id not in self._shunned_until
        ]

    async def launch(self, attempt: Attempt) -> Sequence[Instance]:
        if attempt.node_type not in self.spec.workers or attempt.zone not in self.zones(attempt.node_type):
            # The file was edited since the attempt was stored, and its request cannot be made again.
            return [machine.instance for machine in await self._made_by(attempt) if machine.live]
        if not (count := len(attempt.nodes) - len(attempt.reuse)):
            return await self._restart(attempt) or await self._create(attempt, len(attempt.nodes))
        return settle(await outcomes([self._restart(attempt), self._create(attempt, count)]))

    async def _restart(self, attempt: Attempt) -> Sequence[Instance]:
        """Start the machines that the attempt has claimed. Any that will not start are left out."""
        claimed = [each for each in attempt.reuse if each not in self._shunned_until]
        deadline = time.monotonic() + STOP_WAIT_S
        while True:
            machines = list(filter(self._is_ours, await self._look_up(claimed)))
            if not any(machine.stopping for machine in machines) or time.monotonic() > deadline:
                break
            await asyncio.sleep(POLL_S)
        started = [each.instance for each in machines if each.live and each.instance.attempt == attempt.id]
        if ready := [each for each in machines if each.instance.state == "stopped" and not each.stopping]:
            try:
                # Tagged first, so that none ever runs under the name of an earlier attempt.
                await results(self._tag(machine.id, tags.ATTEMPT, attempt.id) for machine in ready)
                started += await self._start(attempt, ready)
            except ProviderError as error:
                if error.kind in (*IN_DOUBT, "auth"):
                    raise
        for left_out in set(claimed) - {instance.id for instance in started}:
            self._shunned_until[left_out] = time.monotonic() + SHUN_S
        return sorted(started, key=lambda instance: attempt.reuse.index(instance.id))

    async def set_up(self, node: str, instance: Instance, progress: Progress) -> None:
        if instance.node_type not in self.spec.workers:
            raise ProviderError("bad_config", "UnknownNodeType", f"The file has no type {instance.node_type}")
        prepared = False
        if not instance.address or not instance.attempt:  # Still without one, or adopted from Ray.
            machine = await self._addressed(instance.id)
            instance = replace(instance, address=machine.instance.address)
            prepared = tags.RUNTIME_HASH in machine.tags
        machine_type = self._machine_type(self.spec.workers[instance.node_type].node_config)
        try:
            await self._ssh.set_up(node, instance, progress, machine_type=machine_type, prepared=prepared)
        except ProviderError as error:
            if error.code != "Withdrawn":  # Called off, which says nothing against the machine.
                await self._mark(instance, "update-failed")
            raise
        await self._mark(instance, "up-to-date")

    async def _addressed(self, instance_id: str) -> Machine:
        if (listed := self._listed.get(instance_id)) and listed.instance.address:
            return listed  # After `ray up`, thousands may rejoin at once.
        deadline = time.monotonic() + ADDRESS_WAIT_S
        while time.monotonic() < deadline:
            with suppress(ProviderError):  # The listing reports it, if it lasts.
                for machine in await self._look_up([instance_id]):
                    if machine.instance.address:
                        return machine
            await asyncio.sleep(POLL_S)
        raise ProviderError("setup", "NoAddress", f"{instance_id} has no address after {ADDRESS_WAIT_S} s")

    async def _mark(self, instance: Instance, status: tags.Status) -> None:
        """A machine whose tag cannot be written still serves. It is only not kept for reuse."""
        with suppress(ProviderError):
            await self._tag(instance.id, tags.STATUS, status)

    async def terminate(self, instances: Sequence[Instance]) -> None:
        seen = {machine.id: machine for machine in await self._look_up([each.id for each in instances])}
        stop, delete, unseen = [], [], []
        for instance in instances:
            machine = seen.get(instance.id)
            if machine is None:
                unseen.append(instance.id)
            elif self._is_ours(machine) and machine.instance.state != "gone":
                sound = not instance.failure and not machine.instance.failure
                if not (sound and self._may_serve_again(machine)) or machine.instance.state == "pending":
                    delete.append(instance.id)
                elif not machine.stopping:  # Even if it shows as stopped, which may be from before a restart.
                    stop.append(instance.id)
        await results([self._stop_else_delete(stop), self._delete(delete), self._delete(unseen)])

    async def _stop_else_delete(self, ids: Sequence[str]) -> None:
        try:
            await self._stop(ids)
        except ProviderError as error:
            if error.kind in IN_DOUBT or len(ids) > 1:
                raise
            await self._delete(ids)  # Some cannot be stopped, such as those with only local disks.

    def _is_leftover(self, machine: Machine) -> bool:
        """Stopped, with its disks billed, and never to be reused. Ray's are left as Ray leaves them."""
        at_rest = machine.instance.state == "stopped" and not machine.stopping
        return at_rest and bool(machine.instance.attempt) and not self._may_serve_again(machine)

    async def maintain(self, running: Sequence[Instance]) -> None:
        await results([self._ssh.maintain(running), self._sweep()])

    async def _sweep(self) -> None:
        suspects = [machine.id for machine in self._listed.values() if self._is_leftover(machine)]
        self._listed = {
            key: machine for key, machine in self._listed.items() if not self._is_leftover(machine)
        }
        machines = filter(self._is_ours, await self._look_up(suspects))
        await results(self._delete([machine.id]) for machine in machines if self._is_leftover(machine))


def settle(parts: Sequence[Sequence[Instance] | ProviderError]) -> list[Instance]:
    """One answer from the parts of a launch: a doubt, else whatever was made, else a refusal."""
    errors = [each for each in parts if isinstance(each, ProviderError)]
    made = [instance for each in parts if not isinstance(each, ProviderError) for instance in each]
    for error in sorted(errors, key=lambda error: (error.kind != "unknown", error.kind != "throttled")):
        if error.kind in IN_DOUBT or not made:
            raise error
    return made
