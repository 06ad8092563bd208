"""A view told again as events, so that a version whose view has another layout can fold its own.

They give the same machines, phases, raylets and demand. What was learned or summed up starts anew.
"""

from collections.abc import Iterator
from itertools import groupby

from msgspec.structs import replace

from tidegate import events as e
from tidegate.daemon.core.keeping import may_have_raylet
from tidegate.daemon.core.prices import MICRO
from tidegate.daemon.core.view import STARTING, Node, Phase, View


def restate(view: View) -> list[e.Event]:
    return [replace(event, at=view.at) for event in _story(view)]


def _story(view: View) -> Iterator[e.Event]:
    if not view.daemon:
        return
    epoch, uptime_ms = view.daemon.epoch, view.now_ms - view.epoch_ms
    yield view.daemon
    yield e.Ticked(epoch=epoch, uptime_ms=uptime_ms)
    if not view.cluster:
        return
    yield e.PricesChanged(prices=view.cloud_prices)
    yield from _machines(view, view.cluster, epoch)
    yield _load(view, epoch, uptime_ms)
    for node in view.nodes.values():
        yield from _progress(view, node, epoch)
        if node.interrupted_ms is not None:
            yield e.InterruptionNoticed(node=node.id, deadline_s=(node.interrupted_ms - view.now_ms) // 1000)
    held = {
        node.id: tuple(each.shape.bundles(each.count, each.gang) for each in node.reserved.values())
        for node in view.nodes.values()
        if node.reserved
    }
    yield e.RoomReserved(epoch=epoch, decided_at=0, reserved=held)
    yield e.DemandWaiting(epoch=epoch, decided_at=0, waiting=view.waiting)
    yield from view.parts
    if view.listed:
        yield e.CloudListed(epoch=epoch)
    if view.ray_problem:
        yield e.RayLost(epoch=epoch, reason="unreachable")


def _machines(view: View, cluster: e.Cluster, epoch: str) -> Iterator[e.Event]:
    """Each node comes about under the cluster file that it was made with, so an outdated one stays so."""
    told = None
    ours = (node for node in view.nodes.values() if node.managed)
    for (origin, name, digest), batch in groupby(ours, lambda n: (n.origin, n.node_type, n.digest)):
        nodes, then = list(batch), cluster
        if name in cluster.node_types:
            made = replace(cluster.node_types[name], digest=digest)
            then = replace(cluster, node_types=cluster.node_types | {name: made})
        if then != told:
            yield e.Configured(cluster=(told := then))
        if origin:
            yield e.LaunchRequested(
                epoch=epoch,
                decided_at=0,
                node_type=name,
                nodes=tuple(node.id for node in nodes),
                cause=origin.cause,
                price_per_hour=nodes[0].price / MICRO,
                rivals=origin.rivals,
            )
        for node in nodes:
            if node.instance and origin:
                yield e.AttemptStarted(attempt=e.Attempt(id=node.attempt, node_type=name, nodes=(node.id,)))
                yield e.InstancesCreated(
                    attempt=node.attempt, instances=(replace(node.instance, node=node.id),)
                )
            elif node.instance:
                yield e.InstanceFound(instance=replace(node.instance, node=node.id))
    yield e.Configured(cluster=cluster)
    for state in view.attempts.values():
        yield e.AttemptStarted(attempt=state.attempt, starts_ray=state.starts_ray)


def _load(view: View, epoch: str, uptime_ms: int) -> e.LoadReported:
    nodes = view.nodes.values()
    return e.LoadReported(
        epoch=epoch,
        uptime_ms=uptime_ms,
        full=True,
        session=view.session,
        joined=tuple(node.raylet for node in nodes if node.raylet),
        usage=tuple(
            node.usage
            if node.idle_since_ms is None
            else replace(node.usage, idle_ms=view.now_ms - node.idle_since_ms)
            for node in nodes
            if node.usage
        ),
        pending=tuple(queue.shape.bundles(queue.pending) for queue in view.queues.values() if queue.pending),
        gangs=tuple(pending.gang for pending in view.gangs.values() if not pending.stand_in),
        requested=view.requested,
    )


def _progress(view: View, node: Node, epoch: str) -> Iterator[e.Event]:
    """From having a machine, or a raylet, to the node's present phase."""
    reason = node.removal or "idle"
    if node.phase in STARTING:
        if node.setup != "wanted":
            yield e.SetupRequested(epoch=epoch, decided_at=0, node=node.id)
        if node.phase is Phase.JOINING:
            yield e.RayStarting(node=node.id)
        if node.setup == "done":
            yield e.SetupFinished(node=node.id)
    elif node.phase is not Phase.RUNNING and node.raylet:
        yield e.DrainRequested(epoch=epoch, decided_at=0, node=node.id, reason=reason, close=node.closing)
        if node.phase is not Phase.DRAINING:
            yield e.DrainAccepted(node=node.id, raylet=node.raylet.id)
    elif node.phase is Phase.SPENT and may_have_raylet(view, node):
        yield e.RayStarting(node=node.id)  # It may be at work under another name, so it gets time to show.
    elif node.phase is not Phase.RUNNING:
        yield e.InstanceLost(node=node.id, remains=True)
        if node.phase is Phase.STOPPING:
            yield e.TerminationRequested(epoch=epoch, decided_at=0, nodes=(node.id,), reason=reason)
