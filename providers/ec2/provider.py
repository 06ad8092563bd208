"""Instances on EC2."""

import asyncio
from collections.abc import Mapping, Sequence
from typing import Final, Literal

from msgspec.structs import replace

from tidegate.events import Attempt, Failure, Instance, Resources
from tidegate.providers import tags
from tidegate.providers.base import ProviderError, Site
from tidegate.providers.calls import Bucket, Rate
from tidegate.providers.cloud import IN_DOUBT, Cloud, Machine, NodeConfig
from tidegate.providers.ec2 import request
from tidegate.providers.ec2.api import Aws, Reply, batches, is_about_the_place, kind_of
from tidegate.providers.ec2.catalog import Catalog
from tidegate.providers.ec2.interruptions import InterruptionQueue
from tidegate.providers.spec import ClusterSpec, checked

MAX_IDS: Final = 1000
MAX_FILTER_VALUES: Final = 200
LAUNCH_RATE: Final = Rate(burst=1000, per_s=2)
"""Of instances, whatever the number of requests."""
LEAST_BATCH: Final = 10
"""Once the burst is spent, instances are asked for this many at a time."""
REMEMBERED_ATTEMPTS: Final = 1000
TAG_WINDOW_S: Final = 0.1

STATES: Final[dict[str, Literal["pending", "running", "stopped", "gone"]]] = {
    "pending": "pending",
    "running": "running",
    "stopping": "stopped",
    "stopped": "stopped",
    "shutting-down": "gone",
    "terminated": "gone",
}
ASKED_FOR: Final = ("UserInitiatedShutdown", "UserInitiatedHibernate", "InstanceInitiatedShutdown")


class Ec2(Cloud):
    page_size = 1000

    def __init__(self, spec: ClusterSpec, site: Site) -> None:
        self._settings = checked(spec.provider, request.Settings, "provider")
        for name, worker in spec.workers.items():
            checked(worker.node_config, request.Consulted, f"available_node_types.{name}.node_config")
        super().__init__(spec, site, cache_stopped_nodes=self._settings.cache_stopped_nodes)
        self._aws = Aws(self._settings)
        self._catalog = Catalog(self._aws, spec, self._settings)
        url = self._settings.interruption_queue
        self._queue = InterruptionQueue(self._aws, url) if url else None
        self._allowance = Bucket(LAUNCH_RATE)
        self._asked: dict[str, int] = {}
        self._tagging: dict[tuple[str, str], tuple[list[str], asyncio.Task[None]]] = {}

    def zones(self, node_type: str) -> Sequence[str]:
        worker = self.spec.workers.get(node_type)
        return tuple(request.places(worker.node_config, self._settings)) if worker else ("",)

    async def _resources(self) -> dict[str, Resources]:
        return await self._catalog.resources()

    async def prices(self) -> Mapping[str, float]:
        return await self._catalog.prices()

    async def interruptions(self) -> Mapping[str, int]:
        return await self._queue.warnings() if self._queue else {}

    def _machine_type(self, node_config: NodeConfig) -> str:
        return str(node_config.get("InstanceType", ""))

    async def _describe(self, filters: Mapping[str, Sequence[str]]) -> list[Reply]:
        reservations = await self._aws.pages(
            "describe_instances",
            "Reservations",
            Filters=[{"Name": name, "Values": values} for name, values in filters.items()],
            MaxResults=self.page_size,
        )
        return [each for reservation in reservations for each in reservation["Instances"]]

    async def _list(self, having: Mapping[str, str], *, stopped: bool = False) -> list[Machine]:
        filters = {f"tag:{key}": [value] for key, value in having.items()}
        states = {"instance-state-name": ["stopping", "stopped"]} if stopped else {}
        return list(map(machine_of, await self._describe(filters | states)))

    async def _by_id(self, ids: Sequence[str]) -> list[Reply]:
        """By a filter, since one unknown id would fail a request that names them."""
        groups = batches(ids, MAX_FILTER_VALUES)
        return [each for group in groups for each in await self._describe({"instance-id": group})]

    async def _look_up(self, ids: Sequence[str]) -> list[Machine]:
        return list(map(machine_of, await self._by_id(ids)))

    async def _create(self, attempt: Attempt, count: int) -> Sequence[Instance]:
        config = self.spec.workers[attempt.node_type].node_config
        ours = self._launch_tags(attempt)
        parameters = request.run_request(config, f"ray-{self.spec.name}-worker", ours)
        parameters |= request.places(config, self._settings)[attempt.zone]
        count = await self._allowed(attempt, count)
        parameters |= {"ClientToken": attempt.id, "MinCount": 1, "MaxCount": count}
        try:
            reply = await self._aws.call("run_instances", **parameters)
        except ProviderError as error:
            if error.code.startswith("Idempotent"):
                return await self._made_before(attempt, error)
            if error.kind == "throttled":  # Others in the account may have spent what we think is left.
                self._asked[attempt.id] = min(count, max(LEAST_BATCH, count // 2))
                self._allowance.add(count - self._asked[attempt.id])
            elif error.kind != "unknown":
                self._allowance.add(count)
            if is_about_the_place(error) and len(self.zones(attempt.node_type)) > 1:
                raise ProviderError("no_capacity", error.code, str(error)) from None
            raise
        self._allowance.add(count - len(reply["Instances"]))
        made = (machine_of(each).instance for each in reply["Instances"])
        # The reply may come before the tags do.
        return [replace(each, node_type=attempt.node_type, attempt=attempt.id) for each in made]

    async def _allowed(self, attempt: Attempt, count: int) -> int:
        """How many to ask for without being throttled. A repeated attempt asks for the same."""
        if attempt.id not in self._asked:
            if len(self._asked) >= REMEMBERED_ATTEMPTS:
                del self._asked[next(iter(self._asked))]
            self._asked[attempt.id] = count = min(count, max(LEAST_BATCH, int(self._allowance.level)))
            await self._allowance.take(count)
        return self._asked.get(attempt.id, count)

    async def _made_before(self, attempt: Attempt, refusal: ProviderError) -> Sequence[Instance]:
        """EC2 has served this token, but the request has changed since, or an instance has ended."""
        made = [machine for machine in await self._made_by(attempt) if machine.id not in attempt.reuse]
        if not made and refusal.code == "IdempotentParameterMismatch":
            raise ProviderError("unknown", refusal.code, "The attempt's instances cannot be seen yet")
        return [machine.instance for machine in made if machine.live]

    async def _start(self, attempt: Attempt, machines: Sequence[Machine]) -> Sequence[Instance]:
        for group in batches([machine.id for machine in machines], MAX_IDS):
            await self._aws.call("start_instances", InstanceIds=group)
        return [
            replace(each.instance, state="pending", attempt=attempt.id, failure=None) for each in machines
        ]

    async def _stop(self, ids: Sequence[str]) -> None:
        for group in batches(ids, MAX_IDS):
            await self._aws.call("stop_instances", InstanceIds=group)

    async def _delete(self, ids: Sequence[str]) -> None:
        await self._cancel_spot_requests(ids)
        for group in batches(ids, MAX_IDS):
            try:
                await self._aws.call("terminate_instances", InstanceIds=group)
            except ProviderError as error:
                if error.code != "InvalidInstanceID.NotFound":
                    raise
                # One that is only not visible yet comes up in a later listing, and is terminated then.
                if len(others := [each for each in group if each not in str(error)]) < len(group):
                    await self._delete(others)

    async def _cancel_spot_requests(self, ids: Sequence[str]) -> None:
        """A persistent one would replace its instance, with one that has none of our tags."""
        persistent, outdated = [], []
        for described in await self._by_id(ids):
            if spot_request := described.get("SpotInstanceRequestId"):
                worker = self._recipe_of(machine_of(described))
                if worker is None:
                    outdated.append(spot_request)
                elif request.is_persistent(worker.node_config):
                    persistent.append(spot_request)
        try:
            for group in batches(persistent + outdated, MAX_IDS):
                await self._aws.call("cancel_spot_instance_requests", SpotInstanceRequestIds=group)
        except ProviderError as error:
            if persistent or error.kind in IN_DOUBT:  # A role that never needed this may not allow it.
                raise

    async def _tag(self, instance_id: str, key: str, value: str) -> None:
        """Machines that get the same tag at about the same time share a call."""
        if (key, value) not in self._tagging:
            self._tagging[key, value] = [], asyncio.create_task(self._write_tag(key, value))
        ids, writing = self._tagging[key, value]
        ids.append(instance_id)
        await asyncio.shield(writing)

    async def _write_tag(self, key: str, value: str) -> None:
        await asyncio.sleep(TAG_WINDOW_S)
        ids, _ = self._tagging.pop((key, value))
        for group in batches(ids, MAX_IDS):
            await self._aws.call("create_tags", Resources=group, Tags=[{"Key": key, "Value": value}])


def machine_of(described: Reply) -> Machine:
    tagged = {tag["Key"]: tag.get("Value", "") for tag in described.get("Tags", [])}
    state = STATES.get(described["State"]["Name"], "pending")
    blamed, _, code = described.get("StateReason", {}).get("Code", "").partition(".")
    failed = state in ("stopped", "gone") and code and code not in ASKED_FOR
    instance = Instance(
        id=described["InstanceId"],
        node_type=tagged.get(tags.NODE_TYPE, ""),
        state=state,
        attempt=tagged.get(tags.ATTEMPT, ""),
        address=described.get("PrivateIpAddress", ""),
        zone=described.get("SubnetId", ""),
        failure=Failure(kind=kind_of(code, our_fault=blamed != "Server"), code=code) if failed else None,
    )
    spot = described.get("InstanceLifecycle") == "spot"
    return Machine(
        instance=instance, tags=tagged, spot=spot, stopping=described["State"]["Name"] == "stopping"
    )
