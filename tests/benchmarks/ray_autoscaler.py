"""Ray 2.61's v2 autoscaler in the simulator: its real scheduler and launch throttle, on its 5 s loop.

Only the reconciler's bookkeeping is ours, and it moves instances through the same statuses. Ray's
ranking of node types by availability is left out because it follows allocation timeouts alone, which
take an hour; a refused launch does not feed it.
"""

import asyncio
from contextlib import suppress
from dataclasses import dataclass
from itertools import count, islice
from unittest.mock import patch

from ray.autoscaler._private.constants import AUTOSCALER_MAX_CONCURRENT_LAUNCHES, AUTOSCALER_UPDATE_INTERVAL_S
from ray.autoscaler.v2.instance_manager.reconciler import Reconciler
from ray.autoscaler.v2.scheduler import ResourceDemandScheduler
from ray.core.generated.instance_manager_pb2 import Instance as Status

from tests.benchmarks.ray_scheduler import RayNode, v2_request
from tidegate.events import Attempt, Instance
from tidegate.providers.base import ProviderError


@dataclass(eq=False)
class Record:
    """One row of Ray's instance manager."""

    number: int
    instance_type: str
    status: int = Status.QUEUED
    instance: Instance | None = None


class RayAutoscaler:
    def __init__(self, world, upscaling_speed, pending_idle_s=None):
        """`pending_idle_s` is RAY_AUTOSCALER_PENDING_NODE_IDLE_TIMEOUT_S, which is off by default."""
        self.scheduler = ResourceDemandScheduler()
        self.pending_idle_s = pending_idle_s
        self.world = world
        self.speed = upscaling_speed
        self.cluster = world.cloud.cluster
        self.records = {}
        self.numbers = count()
        self.settled = None

    async def run(self):
        await self.world.sleep(self.world.random.uniform(0, AUTOSCALER_UPDATE_INTERVAL_S))
        async with asyncio.TaskGroup() as self.tasks:
            while True:
                await self.reconcile()
                await self.world.sleep(AUTOSCALER_UPDATE_INTERVAL_S)

    async def reconcile(self):
        raylets = {node.instance: node for node in self.world.ray.gcs.usage}
        for name, record in list(self.records.items()):
            if record.instance and record.instance.id in raylets:
                record.status = Status.RAY_RUNNING
            elif record.status == Status.RAY_RUNNING:
                await self.world.cloud.terminate([self.records.pop(name).instance])
        await self.scale(raylets)
        by_status = [self.having(status) for status in (Status.QUEUED, Status.REQUESTED, Status.RAY_RUNNING)]
        allowed = Reconciler._compute_to_launch(
            self, *by_status, self.speed, AUTOSCALER_MAX_CONCURRENT_LAUNCHES
        )
        for records in filter(None, allowed.values()):
            for record in records:
                record.status = Status.REQUESTED
            self.tasks.create_task(self.launch(records))

    def having(self, status):
        return [record for record in self.records.values() if record.status == status]

    async def scale(self, raylets):
        gcs, types = self.world.ray.gcs, self.cluster.node_types
        nodes = [self.node(name, record, raylets) for name, record in self.records.items()]
        expired = [each.idle_ms > types[each.node_type].idle_timeout_s * 1000 for each in nodes]
        tasks = list(gcs.pending.values())
        question = tasks, expired, [each[:3] for each in nodes]
        may_cancel = self.pending_idle_s is not None and any(each.free is None for each in nodes)
        if not may_cancel and (question == self.settled or not (tasks or any(expired))):
            return  # The scheduler would do nothing, and take long over it.
        request = v2_request(types, nodes, tasks, self.cluster.max_workers)
        request.pending_idle_timeout_s = self.pending_idle_s
        for each, record in zip(request.current_instances, self.records.values(), strict=True):
            each.im_instance.status = record.status
        with patch("time.monotonic", lambda: self.world.now):
            reply = self.scheduler.schedule(request)
        self.settled = None if reply.to_launch or reply.to_terminate else question
        for name in (each.instance_id for each in reply.to_terminate):
            if self.records[name].status == Status.RAY_RUNNING:
                self.world.ray.drain(raylets[self.records[name].instance.id].id, close=False)
            elif instance := self.records.pop(name).instance:
                await self.world.cloud.terminate([instance])
        for each in reply.to_launch:
            for number in islice(self.numbers, each.count):
                self.records[f"n{number}"] = Record(number, each.instance_type)

    def node(self, name, record, raylets):
        if record.status != Status.RAY_RUNNING:
            return RayNode(name, record.instance_type)
        gcs, node = self.world.ray.gcs, raylets[record.instance.id]
        used = gcs.usage[node].used
        free = {key: round(total - used.get(key, 0), 4) for key, total in node.raylet.total.items()}
        return RayNode(name, record.instance_type, free, gcs.idle_ms(node) or 0)

    async def launch(self, records):
        cloud, names = self.world.cloud, tuple(f"n{record.number}" for record in records)
        await self.world.sleep(cloud.traits.call_s / 2)
        try:
            instances = await cloud.launch(
                Attempt(id=names[0], node_type=records[0].instance_type, nodes=names)
            )
        except ProviderError:
            instances = []
        for name, record, instance in zip(names, records, instances, strict=False):
            record.status, record.instance = Status.RAY_INSTALLING, instance
            self.tasks.create_task(self.set_up(name, instance))
        for name in names[len(instances) :]:
            del self.records[name]

    async def set_up(self, name, instance):
        with suppress(ProviderError):  # It was cancelled.
            await self.world.cloud.set_up(name, instance, self)

    def get_first_status_transition_time_ns(self, record, status):
        """What the throttle asks of an instance manager."""
        return record.number

    async def starting_ray(self):
        """What the cloud asks of a `Progress`."""
