"""Applies load reports."""

from collections.abc import Sequence

from tidegate.daemon.core import declines, demand, failures, raylets, warmth
from tidegate.daemon.core.lifecycle import move, review, set_used
from tidegate.daemon.core.reservations import refit
from tidegate.daemon.core.shapes import Amounts, amounts_of, shape_of
from tidegate.daemon.core.timing import REFRESH_MS
from tidegate.daemon.core.view import Node, Phase, View
from tidegate.events import LoadReported, Usage


def load_reported(view: View, report: LoadReported) -> None:
    parts = [*view.parts, report] if report.part else [report]
    view.parts = parts if report.more else []
    if report.more or len(parts) != report.part + 1:
        return
    known_ms = view.now_ms if view.ray_problem is None else view.ray_lost_ms
    if parts[0].full:
        _drop_omitted(view, parts)
    elif view.ray_problem is not None:
        return
    for part in parts:
        _apply_demand(view, part)
        for raylet_id in part.left:
            raylets.leave(view, raylet_id)
        for raylet in part.joined:
            raylets.join(view, raylet)
    _apply_usage(view, parts, known_ms)


def _drop_omitted(view: View, parts: Sequence[LoadReported]) -> None:
    replaced = view.session not in ("", parts[0].session)
    for node in map(view.nodes.__getitem__, list(view.starting)):
        if replaced and node.phase is Phase.JOINING:
            raylets.rejoin(view, node)
        elif view.ray_problem is not None:
            node.deadline_ms += view.now_ms - max(view.ray_lost_ms, min(node.phase_ms, view.now_ms))
    for state in view.types.values() if view.ray_problem else ():
        warmth.assume_all_used(view, state)
    view.session, view.ray_problem, view.requested = parts[0].session, None, ()

    live = {raylet.id for part in parts for raylet in part.joined}
    for raylet_id in [each for each in view.by_raylet if each not in live]:
        raylets.leave(view, raylet_id, head_replaced=replaced)
    shapes = {shape_of(bundles).key for part in parts for bundles in part.pending}
    for queue in view.queues.values():
        if queue.shape.key not in shapes:
            demand.count_pending(view, queue.shape, 0)
    gangs = {gang.id for part in parts for gang in part.gangs}
    for gang_id in [key for key, each in view.gangs.items() if key not in gangs and not each.stand_in]:
        demand.drop_gang(view, gang_id)


def _apply_demand(view: View, part: LoadReported) -> None:
    for bundles in part.pending:
        demand.count_pending(view, shape_of(bundles), bundles.count)
    for gang_id in part.gangs_left:
        demand.drop_gang(view, gang_id)
    for gang in part.gangs:
        demand.set_gang(view, gang)
    if part.requested is not None:
        view.requested = part.requested


def _apply_usage(view: View, parts: Sequence[LoadReported], known_ms: int) -> None:
    changed: list[Node] = []
    rises: list[tuple[Node, Amounts]] = []
    for part in parts:
        for usage in part.usage:
            node = view.nodes.get(view.by_raylet.get(usage.raylet, ""))
            if node is None:
                continue
            if node.usage is None or usage.used != node.usage.used:
                before = node.used
                set_used(view, node, amounts_of(usage.used))
                declines.note_fractions(node)
                changed.append(node)
                rise = {k: more for k, v in node.used.items() if (more := v - before.get(k, 0)) > 0}
                if rise:
                    rises.append((node, rise))
                if node.declined and any(v > node.used.get(k, 0) for k, v in before.items()):
                    node.declined.clear()
            _apply_status(view, node, usage, known_ms)
    if rises:
        demand.usage_rose(view, rises)
        for node, _ in rises:
            node.wanted_until_ms = 0
    for node in changed:
        refit(view, node)


def _apply_status(view: View, node: Node, usage: Usage, known_ms: int) -> None:
    before, node.usage = node.usage, usage
    if not node.worked and (usage.used or usage.actors):
        node.worked = True
        if node.managed:
            failures.node_worked(view, node)
            warmth.first_work(view, node)
    if usage.idle_ms is None or usage.driver:
        node.idle_since_ms, node.spared = None, False
    elif before is None:
        node.idle_since_ms = view.now_ms - usage.idle_ms
    else:  # What we saw ourselves bounds Ray's figure, which a jump of its clock inflates.
        busy_ms = known_ms if before.driver else known_ms - REFRESH_MS
        earliest_ms = busy_ms if node.idle_since_ms is None else node.idle_since_ms
        node.idle_since_ms = max(view.now_ms - usage.idle_ms, earliest_ms)
        if node.managed and before.idle_ms is not None and node.idle_since_ms > earliest_ms + REFRESH_MS:
            warmth.assume_all_used(view, view.types[node.node_type])
    if usage.draining and node.phase is Phase.RUNNING:
        node.closing = True
        move(view, node, Phase.CLOSED)
    else:
        review(view, node)
