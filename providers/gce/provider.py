"""Virtual machines on GCE. Their ids are their names, as for Ray."""

import asyncio
import time
import uuid
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Final, Literal

from msgspec.structs import replace

from tidegate.events import Attempt, Failure, Instance, Resources
from tidegate.providers import tags
from tidegate.providers.base import ProviderError, Site
from tidegate.providers.calls import outcome_of, outcomes, results
from tidegate.providers.cloud import IN_DOUBT, POLL_S, Cloud, Machine, NodeConfig, settle
from tidegate.providers.gce import request
from tidegate.providers.gce.api import Google, failure_of
from tidegate.providers.gce.catalog import Catalog
from tidegate.providers.spec import ClusterSpec, checked

OPERATION_WAIT_S: Final = 90
FIRST_POLL_S: Final = 0.1

STATES: Final[dict[str, Literal["running", "stopped"]]] = {
    "RUNNING": "running",
    "REPAIRING": "running",
    "PENDING_STOP": "stopped",
    "DEPROVISIONING": "stopped",
    "STOPPING": "stopped",
    "SUSPENDING": "stopped",
    "SUSPENDED": "stopped",
    "STOPPED": "stopped",
    "TERMINATED": "stopped",
}
"""The others are on their way up."""
AT_REST: Final = ("SUSPENDED", "STOPPED", "TERMINATED")


class Gce(Cloud):
    page_size = 500
    visible_within_s = 60

    def __init__(self, spec: ClusterSpec, site: Site) -> None:
        settings = checked(spec.provider, request.Settings, "provider")
        for name, worker in spec.workers.items():
            checked(worker.node_config, request.Consulted, f"available_node_types.{name}.node_config")
        super().__init__(spec, site, cache_stopped_nodes=settings.cache_stopped_nodes)
        self._zone = settings.availability_zone
        self._google = Google(settings)
        self._catalog = Catalog(self._google, spec, self._zone)
        self._type_labelled = {request.label_value(name): name for name in spec.workers}

    def zones(self, node_type: str) -> Sequence[str]:
        return (self._zone,)

    async def _resources(self) -> dict[str, Resources]:
        return await self._catalog.resources()

    async def prices(self) -> Mapping[str, float]:
        return await self._catalog.prices()

    def _machine_type(self, node_config: NodeConfig) -> str:
        return request.last_part(node_config.get("machineType", ""))

    def _tag_value(self, text: str) -> str:
        return request.label_value(text)

    def _machine_of(self, vm: Any) -> Machine:
        labels = dict(vm.labels)
        state: Literal["pending", "running", "stopped"] = STATES.get(vm.status, "pending")
        spot = vm.scheduling.preemptible or vm.scheduling.provisioning_model == "SPOT"
        node_type = labels.get(tags.NODE_TYPE, "")
        instance = Instance(
            id=vm.name,
            node_type=self._type_labelled.get(node_type, node_type),
            state=state,
            attempt=labels.get(tags.ATTEMPT, ""),
            address=vm.network_interfaces[0].network_i_p if vm.network_interfaces else "",
            zone=self._zone,
            failure=Failure(kind="interrupted", code="preempted") if spot and state == "stopped" else None,
        )
        stopping = state == "stopped" and vm.status not in AT_REST
        return Machine(instance=instance, tags=labels, spot=spot, stopping=stopping)

    async def _list(self, having: Mapping[str, str], *, stopped: bool = False) -> list[Machine]:
        terms = [f'(labels.{key} = "{value}")' for key, value in having.items()]
        wanted = " AND ".join([*terms, "(status != RUNNING)"] if stopped else terms)
        machines: list[Machine] = []
        token = None
        while token != "":
            pager = await self._google.call(
                "Instances", "list", filter=wanted, max_results=self.page_size, page_token=token
            )
            page = next(pager.pages)  # The pager would fetch the next ones here, and block.
            machines += map(self._machine_of, page.items)
            token = page.next_page_token
        return machines

    async def _look_up(self, ids: Sequence[str]) -> list[Machine]:
        found = await results(self._if_present("get", name) for name in ids)
        return [self._machine_of(vm) for vm in found if vm is not None]

    async def _if_present(self, method: str, name: str) -> Any:
        try:
            return await self._google.call("Instances", method, instance=name)
        except ProviderError as error:
            if error.code != "notFound":
                raise
            return None

    async def _create(self, attempt: Attempt, count: int) -> Sequence[Instance]:
        config = self.spec.workers[attempt.node_type].node_config
        labels = self._launch_tags(attempt) | {tags.NAME: self._tag_value(f"ray-{self.spec.name}-worker")}
        pattern = await self._google.parse(request.instance_body(config, self._zone, labels))
        names = [request.instance_name(self.spec.name, attempt.id, number) for number in range(count)]

        async def insert(name: str) -> Any:
            return await self._google.call(
                "Instances",
                "insert_unary",
                instance_resource=type(pattern)(pattern, name=name),
                source_instance_template=config.get("sourceInstanceTemplate"),
                request_id=request_id(attempt, name),
            )

        # Only those still missing, or a throttled attempt would spend each retry on the same first few.
        running = {each.id for each in await self._made_by(attempt) if each.instance.state == "running"}
        missing = [name for name in names if name not in running]
        return await self._see_through(attempt, names, missing, await outcomes(map(insert, missing)))

    async def _start(self, attempt: Attempt, machines: Sequence[Machine]) -> Sequence[Instance]:
        names = [machine.id for machine in machines]
        starts = (
            self._google.call("Instances", "start_unary", instance=name, request_id=request_id(attempt, name))
            for name in names
        )
        return await self._see_through(attempt, names, names, await outcomes(starts))

    async def _see_through(
        self, attempt: Attempt, names: Sequence[str], asked: Sequence[str], answers: Sequence[Any]
    ) -> Sequence[Instance]:
        """Wait for these machines to run or fail, since GCE reports a lack of capacity only then.

        One listing a round shows all that are doing well. Only the others' operations are fetched.
        """
        waiting, errors = {}, {}
        for name, answer in zip(asked, answers, strict=True):
            if not isinstance(answer, ProviderError):
                waiting[name] = answer
            elif answer.code != "alreadyExists":
                errors[name] = answer
        if any(error.kind in IN_DOUBT for error in errors.values()):
            return settle([*errors.values()])
        for pause_s in pauses():
            live = {each.id: each.instance for each in await self._made_by(attempt) if each.live}
            waiting = {name: each for name, each in waiting.items() if not is_running(live.get(name))}
            if not waiting:
                break
            absent = [name for name in waiting if name not in live]
            ended = await outcomes(self._is_done(waiting[name]) for name in absent)
            for name, done in zip(absent, ended, strict=True):
                if isinstance(done, ProviderError):
                    errors[name] = done
                if done:
                    del waiting[name]
            await asyncio.sleep(pause_s)
        live |= await self._unlisted(attempt, sorted({*names} - live.keys() - errors.keys()))
        if waiting.keys() - live.keys():
            raise ProviderError("unknown", "OperationPending", "GCE has not begun on every machine")
        made = [replace(live[name], failure=None) for name in names if name in live]
        return settle([made, *errors.values()])

    async def _unlisted(self, attempt: Attempt, names: Sequence[str]) -> dict[str, Instance]:
        """A listing may lag, and a machine that was taken for refused would be bought again."""
        machines = filter(self._is_ours, await self._look_up(names))
        return {
            each.id: each.instance for each in machines if each.live and each.instance.attempt == attempt.id
        }

    async def _is_done(self, operation: Any) -> bool:
        """Raises what it failed with."""
        if operation.status != type(operation).Status.DONE:
            fetched = await outcome_of(self._google.call("ZoneOperations", "get", operation=operation.name))
            if isinstance(fetched, ProviderError):
                return fetched.code == "notFound"  # It has expired. Any other trouble says nothing of it.
            operation = fetched
        if failure := failure_of(operation):
            raise failure
        return bool(operation.status == type(operation).Status.DONE)

    async def _stop(self, ids: Sequence[str]) -> None:
        await self._end("stop_unary", ids)

    async def _delete(self, ids: Sequence[str]) -> None:
        await self._end("delete_unary", ids)

    async def _end(self, method: str, ids: Sequence[str]) -> None:
        """Without waiting for the operations. If one fails or hangs, the listing still shows its machine."""
        for operation in await results(self._if_present(method, name) for name in ids):
            if operation is not None and (failure := failure_of(operation)):
                raise failure

    async def _tag(self, instance_id: str, key: str, value: str) -> None:
        vm = await self._google.call("Instances", "get", instance=instance_id)
        if vm.labels.get(key) == value:
            return
        change = {"labels": {**vm.labels, key: value}, "label_fingerprint": vm.label_fingerprint}
        operation = await self._google.call(
            "Instances",
            "set_labels_unary",
            instance=instance_id,
            instances_set_labels_request_resource=change,
        )
        for pause_s in pauses():
            await asyncio.sleep(pause_s)
            if await self._is_done(operation):
                return
        raise ProviderError("unknown", "OperationPending", f"The labels of {instance_id} are not set yet")


def is_running(instance: Instance | None) -> bool:
    return instance is not None and instance.state == "running"


def request_id(attempt: Attempt, name: str) -> str:
    return str(uuid.uuid5(uuid.NAMESPACE_URL, f"tidegate:{attempt.id}/{name}"))


def pauses() -> Iterator[float]:
    """Growing waits between polls, until an operation has had its time."""
    deadline, pause_s = time.monotonic() + OPERATION_WAIT_S, FIRST_POLL_S
    yield pause_s
    while time.monotonic() < deadline:
        pause_s = min(2 * pause_s, POLL_S)
        yield pause_s
