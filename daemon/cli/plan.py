"""`tidegate plan`."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Final

import click

from tidegate.daemon.cli import options
from tidegate.daemon.cli.output import plain, print_json, print_table, print_warnings
from tidegate.daemon.config import load
from tidegate.daemon.config.demand import Demand, read_demand
from tidegate.daemon.core.planner import Plan, Purchase
from tidegate.daemon.core.planner.what_if import HEAD, WhatIf
from tidegate.daemon.core.prices import MICRO, Price, price_of
from tidegate.events import Bundles, Rival, Waiting, phrases, sentences, words
from tidegate.events.limits import MAX_NODES

MAX_ROWS: Final = 40

Placed = tuple[str, str, int, tuple[Bundles, ...]]
"""A type, a state, how many such nodes, and what each takes."""


@click.command()
@options.cluster_file
@click.argument("demand_file", type=options.PATH, metavar="DEMAND.json")
@options.flag("--all", "everything", help=f"Show every row, and not only a table's first {MAX_ROWS}.")
@options.as_json
def main(file: Path, demand_file: Path, everything: bool, as_json: bool) -> None:
    """Show the whole plan for a demand, without pacing.

    FILE is Ray's cluster file. DEMAND.json holds nodes, tasks and placement groups, such as
    {"tasks": [{"resources": {"CPU": 1}, "count": 48}]}.
    """
    config, cloud_prices = load(file)
    cluster = config.cluster
    demand = read_demand(demand_file, cluster)
    plan = WhatIf(
        cluster=cluster,
        cloud_prices=cloud_prices,
        head_used=demand.head_used,
        tasks=demand.tasks,
        gangs=demand.gangs,
        requested=demand.requested,
    ).plan(demand.workers)
    prices = {name: price_of(name, each, cloud_prices) for name, each in cluster.node_types.items()}
    per_hour = sum(prices[each.node_type].micros * each.count for each in plan.purchases) / MICRO
    placed = _placed(plan, demand, cluster.head_type)
    warnings = list(config.warnings)
    if len(demand.workers) + sum(each.count for each in plan.purchases) > MAX_NODES:
        warnings.append(f"the daemon runs at most {MAX_NODES:,} nodes, which this plan passes")
    print_warnings(warnings)
    if as_json:
        print_json(_as_json(plan, placed) | {"price_per_hour": per_hour})
    else:
        _show(plan, placed, prices, per_hour, None if everything else MAX_ROWS)


def _placed(plan: Plan, demand: Demand, head_type: str) -> list[Placed]:
    alike: dict[tuple[str, str, str], Placed] = {}
    for name, held in plan.placed.items():
        kind, running, _ = (head_type, True, None) if name == HEAD else demand.workers[int(name)]
        state = "head" if name == HEAD else "running" if running else "starting"
        key = kind, state, repr(held)
        alike[key] = kind, state, alike[key][2] + 1 if key in alike else 1, held
    return list(alike.values())


def _bundles_json(bundles: Bundles) -> dict[str, Any]:
    shown: dict[str, Any] = {"resources": bundles.resources, "count": bundles.count}
    if bundles.selectors:
        shown["label_selector"] = bundles.selectors[0]
    if fallbacks := bundles.selectors[1:]:
        shown["fallback_strategy"] = [{"label_selector": each} for each in fallbacks]
    if bundles.gang:
        shown["placement_group"] = bundles.gang
    return shown


def _rival_json(rival: Rival) -> dict[str, Any]:
    shown = {"type": rival.node_type, "reason": rival.reason, "detail": sentences.rival(rival)}
    return shown | ({} if rival.price_per_hour is None else {"price_per_hour": rival.price_per_hour})


def _as_json(plan: Plan, placed: list[Placed]) -> dict[str, Any]:
    return {
        "launch": [
            {
                "type": each.node_type,
                "count": each.count,
                "reserved": list(map(_bundles_json, each.reserved)),
                "cause": each.cause,
                "rivals": list(map(_rival_json, each.rivals)),
            }
            for each in plan.purchases
        ],
        "placed": [
            {"type": kind, "state": state, "count": count, "reserved": list(map(_bundles_json, held))}
            for kind, state, count, held in placed
        ],
        "blocked": [
            _bundles_json(each.bundles)
            | {"reason": each.reason, "detail": each.detail, "requested": each.requested}
            for each in plan.blocked
        ],
    }


def _show(
    plan: Plan, placed: list[Placed], prices: Mapping[str, Price], per_hour: float, most: int | None
) -> None:
    def show(title: str, columns: list[str], rows: Sequence[list[str]]) -> None:
        if rows:
            print_table(columns, rows[:most], title)
        if most and len(rows) > most:
            print(f"... and {words.counted(len(rows) - most, 'more row')}; --all shows them.\n")

    launches = [
        [
            each.node_type,
            f"{each.count:,}",
            words.dollars(prices[each.node_type].per_hour * each.count),
            phrases.CAUSES[each.cause],
            _holding(each.reserved),
        ]
        for each in plan.purchases
    ]
    show("Launch", ["Type", "Nodes>", "Per hour>", "For", "Each holds"], launches)
    rooms = [[kind, state, f"{count:,}", _holding(held)] for kind, state, count, held in placed]
    show("Room on existing nodes", ["Type", "State", "Nodes>", "Each takes"], rooms)
    show("Blocked", ["Bundles", "Why"], [[_blocked(each), each.detail] for each in plan.blocked])
    for purchase in _largest_of_each_type(plan.purchases):
        print(plain(f"Why {purchase.count:,} x {purchase.node_type}:"))
        print(*(plain(f"  {sentences.rival(each)}") for each in purchase.rivals), "", sep="\n")
    nodes = sum(each.count for each in plan.purchases)
    summary = (
        f"Launch {words.counted(nodes, 'node')} for {words.dollars(per_hour)} an hour"
        if nodes
        else "Launch nothing"
    )
    if any(prices[each.node_type].source == "estimate" for each in plan.purchases):
        summary += " (estimated from resources)"
    waiting = sum(each.bundles.count for each in plan.blocked)
    print(f"{summary}; {words.counted(waiting, 'bundle')} blocked." if waiting else f"{summary}.")


def _holding(held: Sequence[Bundles]) -> str:
    return "; ".join(map(words.bundles, held))


def _blocked(waiting: Waiting) -> str:
    return words.bundles(waiting.bundles) + (" from request_resources" if waiting.requested else "")


def _largest_of_each_type(purchases: Sequence[Purchase]) -> list[Purchase]:
    by_size = sorted((each for each in purchases if each.rivals), key=lambda each: each.count)
    return list({each.node_type: each for each in by_size}.values())[::-1]
