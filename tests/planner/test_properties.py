"""What holds for every plan, on seeded random problems."""

import os
import random
import subprocess
import sys
from functools import cache
from itertools import product

import msgspec
import pytest
from msgspec.structs import replace

from tests.planner.support import GIB, bought, check, cost, gang, holds, machine, nodes_of, offer, plan, some
from tests.support.data import REPO
from tidegate.daemon.core.planner import Machine, Problem, floor_holders
from tidegate.daemon.core.shapes import add, shape_of

SEEDS = int(os.environ.get("TIDEGATE_TEST_SEEDS", 110))
STRATEGIES = ["PACK", "SPREAD", "STRICT_PACK", "STRICT_SPREAD"]


def random_size(rng, gpus):
    cpus = rng.choice([2, 4, 6, 8, 16])
    size = {"CPU": cpus, "memory": cpus * rng.choice([2, 4, 8]) * GIB}
    return size | ({"GPU": rng.choice([1, 2, 4])} if rng.random() < gpus else {})


def random_bundles(rng, most, gpus):
    needs = {"CPU": rng.choice([0.5, 1, 1, 2, 3, 4, 7])}
    if rng.random() < 0.5:
        needs["memory"] = rng.choice([1, 3, 6, 14]) * GIB
    if rng.random() < gpus:
        needs["GPU"] = rng.choice([0.25, 0.3, 0.6, 1, 2])
    selectors = rng.choice([()] * 6 + [({"zone": "a"},), ({"zone": "!a"},)])
    return some(rng.randint(1, most), *selectors, **needs)


def random_problem(seed, *, shapes=6, most=30, gpus=0.3, gangs=True, floor=True, limits=True):
    rng = random.Random(seed)
    offers, machines = [], []
    for index in range(rng.randint(1, 4)):
        size = random_size(rng, gpus)
        offers.append(
            offer(
                f"t{index}",
                round(size["CPU"] * rng.uniform(0.03, 0.06) + size.get("GPU", 0) * rng.random(), 2),
                most=rng.choice([0, 1, 2, 5, 1000, 1000]) if limits else 1000,
                labels={"zone": rng.choice("ab")},
                priority=rng.choice([0, 0, 1]),
                group=rng.choice([1] * 9 + [2]),
                **size,
            )
        )
    for index in range(rng.choice([0, 0, 1, 3])):
        size = random_size(rng, gpus)
        used = {"CPU": rng.randint(0, size["CPU"])}
        machines.append(
            machine(f"m{index}", size, used, {"zone": rng.choice("ab")}, gangs=rng.choice([(), ["g0"]]))
        )
    groups = []
    for index in range(rng.choice([0, 1, 3]) * gangs):
        bundles = [random_bundles(rng, 3, gpus) for _ in range(rng.randint(1, 2))]
        new = gang(rng.choice(STRATEGIES), *bundles, name=f"g{index}")
        groups.append(replace(groups[-1], id=new.id) if groups and rng.random() < 0.4 else new)
    return Problem(
        offers=offers,
        machines=machines,
        tasks=[random_bundles(rng, most, gpus) for _ in range(rng.randint(1, shapes))],
        gangs=groups,
        requested=[random_bundles(rng, most, gpus) for _ in range(rng.choice([0, 0, 1, 3]) * floor)],
        max_nodes=rng.choice([0, 2, 5, 1000, 1000]) if limits else 1000,
        max_price=rng.choice([None, None, None, 500_000, 3_000_000]) if limits else None,
    )


def once_launched(problem, result):
    """The problem that follows when the plan is carried out and its nodes are still starting."""
    offers, counts, machines = {each.name: each for each in problem.offers}, bought(result), []
    nodes = [(each, result.placed.get(each.id, ())) for each in problem.machines]
    for purchase in result.purchases:
        made = offers[purchase.node_type]
        for _ in range(purchase.count):
            new = Machine(
                id=f"n{len(nodes)}", size=made.size, free=made.size, labels=made.labels, running=False
            )
            nodes.append((new, purchase.reserved))
    for each, held in nodes:
        free, reserved = dict(each.free), [(shape_of(bundles), bundles.count) for bundles in held]
        for shape, count in reserved:
            add(free, shape.needs, -count)
        gangs = {*each.gangs, *(bundles.gang for bundles in held)}
        machines.append(replace(each, free=free, reserved=reserved, gangs=gangs))
    waiting = [each.bundles for each in result.blocked if not each.requested]
    price = sum(each.price * counts.get(each.name, 0) for each in problem.offers)
    return replace(
        problem,
        offers=[replace(each, at_most=each.at_most - counts.get(each.name, 0)) for each in problem.offers],
        machines=machines,
        tasks=[each for each in waiting if not each.gang],
        gangs=[each for each in problem.gangs if any(bundles.gang == each.id for bundles in waiting)],
        max_nodes=problem.max_nodes - sum(counts.values()),
        max_price=None if problem.max_price is None else problem.max_price - price,
    )


def each_seed(test):
    def run():
        for seed in range(SEEDS):
            try:
                test(seed)
            except Exception:
                print(f"seed {seed}")
                raise

    return run


@each_seed
def test_plans_are_sound_and_planning_again_adds_nothing(seed):
    problem = random_problem(seed)
    result = plan(problem)
    check(problem, result)
    assert not plan(once_launched(problem, result)).purchases


@each_seed
def test_every_task_that_can_be_had_is_reserved(seed):
    problem = random_problem(seed + 10_000)
    result = plan(problem)
    after = once_launched(problem, result)
    for waiting in after.tasks:
        one = replace(waiting, count=1)
        for each in after.offers:
            affordable = after.max_price is None or each.price * each.group_size <= after.max_price
            if affordable and each.group_size <= min(each.at_most, after.max_nodes):
                assert not holds(each.size, each.labels, [one])
        if "GPU" not in one.resources:
            assert not any(
                holds(free, labels, [*held, one]) for free, labels, _, held, _ in nodes_of(problem, result)
            )


@each_seed
def test_the_order_of_the_input_does_not_matter(seed):
    problem = random_problem(seed + 20_000, most=8)

    def turned(bundles):
        halves = [replace(each, count=n) for each in bundles for n in (1, each.count - 1) if n]
        return tuple(replace(each, resources=dict(reversed(each.resources.items()))) for each in halves[::-1])

    other = replace(
        problem,
        offers=[replace(each, size=dict(reversed(each.size.items()))) for each in problem.offers[::-1]],
        tasks=turned(problem.tasks),
        gangs=[replace(each, bundles=turned(each.bundles)) for each in problem.gangs[::-1]],
        requested=turned(problem.requested),
    )
    assert plan(other) == plan(problem)


@each_seed
def test_the_holders_of_a_floor_are_enough_for_it(seed):
    rng = random.Random(seed)
    problem = random_problem(seed + 30_000, most=6, gangs=False, limits=False)
    problem = replace(problem, requested=[random_bundles(rng, 8, 0.2) for _ in range(rng.randint(1, 3))])
    after = replace(once_launched(problem, plan(problem)), tasks=())
    machines = rng.sample(after.machines, len(after.machines))
    held = floor_holders(problem.requested, machines)
    assert not plan(replace(after, machines=[each for each in machines if each.id in held])).purchases


def brute_force(problem):
    """The fewest bundles left over, and the least cost for that: every load on every node, in turn."""

    @cache
    def loads(index, left):
        node = [*problem.machines, *problem.offers][index]
        free = node.free if isinstance(node, Machine) else node.size
        return [
            tuple(had - n for had, n in zip(left, load, strict=True))
            for load in product(*(range(count + 1) for count in left))
            if holds(
                free,
                node.labels,
                [replace(b, count=n) for b, n in zip(problem.tasks, load, strict=True) if n],
            )
        ]

    states = {tuple(each.count for each in problem.tasks)}
    for index in range(len(problem.machines)):
        states = {rest for left in states for rest in loads(index, left)}
    states = {(left, 0, 0) for left in states}
    for index, each in enumerate(problem.offers, len(problem.machines)):
        latest = states
        for _ in range(each.at_most // each.group_size):
            for _ in range(each.group_size):
                latest = {
                    (rest, nodes + 1, price + each.price)
                    for left, nodes, price in latest
                    for rest in loads(index, left)
                    if nodes < problem.max_nodes and (rest != left or each.group_size > 1)
                }
            latest = {s for s in latest if problem.max_price is None or s[2] <= problem.max_price}
            states |= latest
            latest = {s for s in latest if any(s[0]) and s[1] < 24}
    return min((sum(left), price) for left, _, price in states)


@pytest.mark.parametrize(("shapes", "most", "gpus"), [(1, 12, 0), (3, 3, 0), (3, 2, 1)])
def test_small_plans_are_the_best_there_are(shapes, most, gpus):
    for seed in range(SEEDS):
        problem = random_problem(seed, shapes=shapes, most=most, gpus=gpus, gangs=False, floor=False)
        result = plan(problem)
        left = sum(each.bundles.count for each in result.blocked)
        assert (left, cost(problem, result)) == brute_force(problem), f"seed {seed}"


def fingerprint():
    return msgspec.json.encode([plan(random_problem(seed, shapes=12)) for seed in range(15)]).decode()


def test_another_process_with_another_hash_seed_plans_the_same():
    code = "from tests.planner.test_properties import fingerprint; print(fingerprint())"
    env = os.environ | {"PYTHONHASHSEED": "7", "OPENBLAS_NUM_THREADS": "1"}
    printed = subprocess.check_output([sys.executable, "-c", code], cwd=REPO, env=env, text=True)
    assert printed.strip() == fingerprint()
