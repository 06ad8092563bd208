"""First fit, one shape at a time."""

from collections.abc import Sequence

from tidegate.daemon.core.planner.labels import matches
from tidegate.daemon.core.planner.problem import Machine, Plan, Problem, Purchase
from tidegate.daemon.core.shapes import add, shape_of, times_within
from tidegate.events import Bundles, Waiting


def floor_holders(requested: Sequence[Bundles], machines: Sequence[Machine]) -> set[str]:
    rooms, held = [dict(m.size) for m in machines], set()
    for bundles in requested:
        shape, left = shape_of(bundles), bundles.count
        for machine, room in zip(machines, rooms, strict=True):
            if matches(shape.selectors, machine.labels) and (n := times_within(shape.needs, room, left)):
                add(room, shape.needs, -n)
                held.add(machine.id)
                left -= n
    return held


def plan(problem: Problem) -> Plan:
    nodes = [[m, dict(m.free), dict(m.size), [], None] for m in problem.machines]
    left = {o.name: 0 if o.unavailable else o.at_most for o in problem.offers}
    blocked = []

    def buy(offer, cause):
        new = [n[0] for n in nodes if n[4]]
        over = problem.max_price is not None and sum(o.price for o in new) + offer.price > problem.max_price
        if left[offer.name] <= 0 or len(new) >= problem.max_nodes or over:
            return False
        left[offer.name] -= 1
        nodes.append([offer, dict(offer.size), dict(offer.size), [], cause])
        return True

    def serve(bundles, cause, gang="", apart=False):
        shape, count, at = shape_of(bundles), bundles.count, 0
        side = 2 if cause == "request_resources" else 1
        fit = [
            o
            for o in problem.offers
            if matches(shape.selectors, o.labels) and times_within(shape.needs, o.size, 1)
        ]
        while count:
            if at == len(nodes):
                fit.sort(
                    key=lambda o: (o.accelerator, o.cost / times_within(shape.needs, o.size, count), o.name)
                )
                if not any(buy(o, cause) for o in fit):
                    why = "max_workers" if fit else "no_type_fits"
                    blocked.append(
                        Waiting(bundles=shape.bundles(count, gang), reason=why, requested=side == 2)
                    )
                    return
            node, at = nodes[at], at + 1
            if not matches(shape.selectors, node[0].labels) or shape.key in getattr(node[0], "declined", ()):
                continue
            if apart and (gang in getattr(node[0], "gangs", ()) or any(b.gang == gang for b in node[3])):
                continue
            if n := times_within(shape.needs, node[side], 1 if apart else count):
                add(node[side], shape.needs, -n)
                count -= n
                if side == 1:
                    node[3].append(shape.bundles(n, gang))

    for offer in problem.offers:
        for _ in range(offer.at_least):
            buy(offer, "min_workers")
    for bundles in problem.requested:
        serve(bundles, "request_resources")
    for gang in problem.gangs:
        for bundles in gang.bundles:
            serve(bundles, "placement_group", gang.id, gang.strategy == "STRICT_SPREAD")
    for bundles in problem.tasks:
        serve(bundles, "demand")
    return Plan(
        placed={n[0].id: tuple(n[3]) for n in nodes if n[3] and not n[4]},
        purchases=[
            Purchase(node_type=n[0].name, count=1, reserved=tuple(n[3]), cause=n[4]) for n in nodes if n[4]
        ],
        blocked=blocked,
    )
