"""Tells Ray what its own autoscaler would: for `ray status`, for drivers, and for its libraries."""

import asyncio
import math
from collections import Counter
from collections.abc import Callable, Mapping
from contextlib import suppress
from datetime import datetime
from typing import Any, Final

from msgspec import Struct
from msgspec.structs import replace

from tidegate.daemon.ray import shapes, wire
from tidegate.daemon.ray.gcs import Gcs, RayProblem
from tidegate.events import Cluster, Failure, Resources, Waiting, WaitReason, words

REPORT_INTERVAL_S: Final = 1
MAX_NOTICES: Final = 5
"""In one report, so that a flood of shapes does not flood every driver's terminal."""
EVERY_JOB: Final = b"\xff" * 4
MAX_GROUP_COUNT: Final = 2**31 - 1
MAX_AMOUNT: Final = 2**63 - 1

INFEASIBLE: Final[frozenset[WaitReason]] = frozenset({"no_type_fits", "node_gone"})
"""Ray may be set to fail the tasks that we call infeasible, so a limit or a stockout never is."""


class Starting(Struct, frozen=True):
    """A node that has not joined yet."""

    node: str
    node_type: str
    phase: str
    address: str = ""


class Failed(Struct, frozen=True):
    """A launch that came to nothing."""

    node_type: str
    failure: Failure
    at: datetime


class Standing(Struct, frozen=True, kw_only=True):
    """What Ray is told."""

    cluster: Cluster
    sizes: Mapping[str, Resources] = {}
    """What the nodes of a type really offered, where that is known."""
    others: tuple[Resources, ...] = ()
    """The totals of the head, and of raylets that are not ours."""
    starting: tuple[Starting, ...] = ()
    failed: tuple[Failed, ...] = ()
    waiting: tuple[Waiting, ...] = ()


class Reporter:
    """Sends the standing whenever it changes, and to every new cluster. None holds it back."""

    def __init__(self, gcs: Gcs, standing: Callable[[], Standing | None]) -> None:
        self._gcs = gcs
        self._standing = standing
        self._told: tuple[str, Standing] | None = None
        self._version = 0

    async def run(self) -> None:
        while True:
            standing = self._standing()
            told, self._told = self._told, None
            if standing is not None:
                with suppress(RayProblem):  # The load watcher tells of these.
                    await self._report(standing, told[1] if told and told[0] == self._gcs.session else None)
                    self._told = self._gcs.session, standing
            await asyncio.sleep(REPORT_INTERVAL_S)

    async def _report(self, standing: Standing, before: Standing | None) -> None:
        if standing == before:
            return
        if before is None:
            # Without this flag `ray status` ignores our reports.
            await self._gcs.put(b"__autoscaler_v2_enabled", b"1", b"__autoscaler")
            # Ray drops a report whose version is lower than the last. An equal one passes, and so
            # would a report from Ray's own autoscaler, which is how the claim notices it.
            self._version = (await self._gcs.call(wire.GET_STATUS)).autoscaling_state.autoscaler_state_version
        state = {"autoscaler_state_version": self._version, **_progress(standing), **_infeasible(standing)}
        await self._gcs.call(wire.REPORT_STATUS, autoscaling_state=state)
        await self._gcs.call(wire.REPORT_CONFIG, cluster_config=cluster_config(standing))
        known = _complaints(before) if before else {}
        news = [text for key, text in _complaints(standing).items() if key not in known]
        for text in news[:MAX_NOTICES]:
            with suppress(RayProblem):  # Not every version of Ray has the call.
                notice = {"job_id": EVERY_JOB, "type": "tidegate", "error_message": text}
                await self._gcs.call(wire.TELL_DRIVERS, job_error=notice)


def _complaints(standing: Standing) -> dict[str, str]:
    """Ray's own warning to drivers names no shape, and omits groups and `request_resources`."""
    return {
        words.bundles(replace(each.bundles, count=1)): words.plain(
            f"tidegate can get no node for {words.bundles(each.bundles)}. {each.detail}"
        )
        for each in standing.waiting
        if each.reason in INFEASIBLE
    }


def cluster_config(standing: Standing) -> dict[str, Any]:
    """Ray Train refuses a job that exceeds this, so it counts the nodes that are not ours too."""
    cluster = standing.cluster
    ours: list[dict[str, Any]] = [
        {
            "name": name,
            "resources": _whole({**kind.resources, **standing.sizes.get(name, {})}),
            "min_count": kind.min_workers,
            "max_count": min(kind.max_workers, cluster.max_workers, MAX_GROUP_COUNT),
        }
        for name, kind in cluster.node_types.items()
        if kind.max_workers
    ]
    fixed = Counter(tuple(_whole(total).items()) for total in standing.others)
    others = [
        {"name": f"unmanaged-{n}", "resources": dict(total), "min_count": count, "max_count": count}
        for n, (total, count) in enumerate(fixed.items())
    ]
    names = {name for group in ours + others for name in group["resources"]}
    most = {
        name: _most(name, ours, cluster.max_workers) + _most(name, others, len(standing.others))
        for name in names
    }
    return {
        "node_group_configs": ours + others,
        "max_resources": {name: min(amount, MAX_AMOUNT) for name, amount in most.items()},
    }


def _most(name: str, groups: list[dict[str, Any]], nodes: int) -> int:
    """How much of a resource so many nodes can have."""
    total = 0
    for amount, count in sorted(
        ((g["resources"].get(name, 0), g["max_count"]) for g in groups), reverse=True
    ):
        total += amount * min(count, nodes)
        nodes -= min(count, nodes)
    return total


def _whole(resources: Resources) -> dict[str, int]:
    named = sorted(item for item in resources.items() if not item[0].startswith("node:"))
    return {name: min(math.ceil(amount), MAX_AMOUNT) for name, amount in named if amount > 0}


def _progress(standing: Standing) -> dict[str, Any]:
    pending = [
        {
            "instance_id": s.node,
            "ray_node_type_name": s.node_type,
            "ip_address": s.address,
            "details": s.phase,
        }
        for s in standing.starting
    ]
    failed = [
        {
            "ray_node_type_name": failed.node_type,
            "count": 1,
            "reason": f"{failed.failure.kind} {failed.failure.code}".strip(),
            "start_ts": int(failed.at.timestamp()),
            "failed_ts": int(failed.at.timestamp()),
        }
        for failed in standing.failed
    ]
    return {"pending_instances": pending, "failed_instance_requests": failed}


def _infeasible(standing: Standing) -> dict[str, Any]:
    tasks, requested = [], []
    gangs: dict[str, list[dict[str, Any]]] = {}
    for waiting in standing.waiting:
        if waiting.reason in INFEASIBLE:
            request = shapes.as_request(waiting.bundles)
            if waiting.requested:
                requested.append({"request": request, "count": waiting.bundles.count})
            elif waiting.bundles.gang:
                gangs.setdefault(waiting.bundles.gang, []).extend([request] * waiting.bundles.count)
            else:
                tasks.append(request)
    return {
        "infeasible_resource_requests": tasks,
        "infeasible_gang_resource_requests": [{"details": k, "requests": v} for k, v in gangs.items()],
        "infeasible_cluster_resource_constraints": [{"resource_requests": requested}] if requested else [],
    }
