"""The whole plan: `min_workers`, then the floor, placement groups and tasks."""

from itertools import tee
from typing import Final, NamedTuple

from msgspec.structs import replace

from tidegate.daemon.core.planner.admission import Refusals, admit, hopeless
from tidegate.daemon.core.planner.answer import answer
from tidegate.daemon.core.planner.floor import raise_floor
from tidegate.daemon.core.planner.items import Demand, demand_of, groups_of, parts_of
from tidegate.daemon.core.planner.problem import Plan, Problem
from tidegate.daemon.core.planner.reasons import Explainer
from tidegate.daemon.core.planner.rooms import Room, rooms_on
from tidegate.daemon.core.planner.serving import serve
from tidegate.daemon.core.planner.sieve import Sieve
from tidegate.daemon.core.planner.stock import Stock, stock_of
from tidegate.events import Waiting

SURCHARGES: Final = (1, 1000)
"""Times the median cost of a node, for the plans that are tried when nodes are scarce."""


class _Draft(NamedTuple):
    stock: Stock
    floor: list[Waiting]
    groups: list[Waiting]
    tasks: list[Waiting]

    def rank(self) -> tuple[int, ...]:
        """Lower is better."""
        stock, refused = self.stock, len({each.bundles.gang for each in self.groups})
        floor, tasks = (sum(each.bundles.count for each in some) for some in (self.floor, self.tasks))
        bought = [(ware, stock.bought.get(ware.offer.name, 0)) for ware in stock.wares]
        cost = sum(ware.offer.cost * count for ware, count in bought)
        return floor, refused, tasks, cost, sum(ware.weight * count for ware, count in bought)


def plan(problem: Problem) -> Plan:
    """Room on the machines first, then the cheapest purchase that serves as much as the limits allow."""
    planner = _Planner(problem)
    best = planner.draft(0)
    short = any(each.reason == "max_workers" for each in (*best.floor, *best.groups, *best.tasks))
    if short and problem.max_nodes > 0 and (best.stock.rounds > 1 or best.groups):
        # An early choice of small nodes may have left too few for what came after it.
        median = max(1, sorted(offer.cost for offer in problem.offers)[len(problem.offers) // 2])
        best = min(best, *(planner.draft(median * times) for times in SURCHARGES), key=_Draft.rank)
    return answer(replace(best.stock, wares=planner.wares), [*best.floor, *best.groups, *best.tasks])


class _Planner:
    def __init__(self, problem: Problem) -> None:
        self._problem = problem
        partly_placed = {gang for each in problem.machines for gang in each.gangs} if problem.gangs else ()
        self._groups = groups_of(problem.gangs, partly_placed)
        self._tasks = parts_of(problem.tasks)
        self._floor = demand_of(parts_of(problem.requested))
        self._demand = demand_of(self._tasks, self._groups)
        self._explainer = Explainer(problem.machines)
        self._stock = stock_of(problem, self._rooms() if self._demand and problem.machines else [])
        self.wares = self._stock.wares

    def _rooms(self) -> list[Room]:
        """The machines that are of use. Where a first fit is as good as any, it is made here."""
        sieve = Sieve(self._demand)
        rooms, again = tee(rooms_on(sieve.sift(self._problem.machines), self._demand))
        filled, left = sieve.first_fit(rooms, self._demand, keep_rest=False)
        if left and (self._groups or len(self._demand) > 1):
            return list(again)
        self._demand = left
        return filled

    def draft(self, surcharge: int) -> _Draft:
        stock = stock_of(self._problem, self._stock.rooms, surcharge) if surcharge else self._stock
        start, machines = _with_minimums(stock), self._problem.machines
        raised, short = raise_floor(start, machines, self._floor)
        best = self._serve_work(raised)._replace(floor=self._waiting(raised, short, requested=True))
        if start.bought != raised.bought != best.stock.bought:
            # The nodes that the work needs anyway may make up the floor.
            other = self._serve_work(start)
            raised, short = raise_floor(other.stock, machines, self._floor)
            other = other._replace(stock=raised, floor=self._waiting(raised, short, requested=True))
            best = min(best, other, key=_Draft.rank)
        return best

    def _serve_work(self, start: Stock) -> _Draft:
        """Groups and tasks together if every group is then whole, else the groups first."""
        refused = hopeless(start, self._demand, self._explainer) if self._groups else {}
        if together := self._serve_together(start, refused):
            return together
        stock, more = admit(start, [g for g in self._groups if g.id not in refused], self._explainer)
        after, left = serve(stock, demand_of(self._tasks))
        best = _Draft(after, [], self._refusals(refused | more), self._waiting(after, left))
        if more and stock.bought != start.bought:
            best = min(best, self._serve_together(start, refused | more) or best, key=_Draft.rank)
        return best

    def _serve_together(self, stock: Stock, refused: Refusals) -> _Draft | None:
        admitted = [group for group in self._groups if group.id not in refused]
        demand = demand_of(self._tasks, admitted) if refused else self._demand
        stock, left = serve(stock, demand) if demand else (stock, {})
        for item, count in left.items():
            owner, owed = item.owners[-1]
            if owner or count > owed:
                return None
        return _Draft(stock, [], self._refusals(refused), self._waiting(stock, left))

    def _refusals(self, refused: Refusals) -> list[Waiting]:
        return [
            Waiting(bundles=shape.bundles(count, group.id), reason=reason[0], detail=reason[1])
            for group in self._groups
            if (reason := refused.get(group.id))
            for shape, count in group.parts
        ]

    def _waiting(self, stock: Stock, left: Demand, requested: bool = False) -> list[Waiting]:
        reasons = self._explainer.explain(stock, left)
        return [
            Waiting(
                bundles=item.parts[0][0].bundles(left[item]),
                reason=reason,
                detail=detail,
                requested=requested,
            )
            for item, (reason, detail) in sorted(reasons.items(), key=lambda each: each[0].parts[0][0].key)
        ]


def _with_minimums(stock: Stock) -> Stock:
    """With the nodes that `min_workers` lacks, the cheapest types first if the limits cannot allow all."""
    for ware in sorted(
        (ware for ware in stock.wares if ware.offer.at_least > 0), key=lambda ware: ware.weight
    ):
        if stock.can_buy(ware.offer):
            count = min(ware.offer.at_least, stock.budget().allows(stock.bin(ware, 0)))
            stock = stock.buying([replace(ware.room, count=count, cause="min_workers")])
    return replace(stock, rounds=0)
