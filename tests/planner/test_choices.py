"""Which nodes are bought."""

import random
import subprocess
import sys

from msgspec.structs import replace

from tests.planner.support import GIB, blocked, bought, gang, machine, offer, planned, some
from tests.support.data import REPO
from tidegate.daemon.core.shapes import UNIT


def test_room_is_used_first_and_in_the_order_given():
    machines = [machine(name, {"CPU": 4}) for name in "cab"]
    result = planned([offer("t", CPU=4)], machines=machines, tasks=[some(6, CPU=1)])
    assert (result.placed, result.purchases) == ({"c": (some(4, CPU=1),), "a": (some(2, CPU=1),)}, [])


def test_room_goes_to_what_would_cost_most_to_buy_for():
    offers = [offer("cpu", 1, CPU=4), offer("ram", 9, CPU=4, memory=GIB)]
    tasks = [some(1, CPU=4), some(1, CPU=1, memory=GIB)]
    assert bought(planned(offers, machines=[machine("m", {"CPU": 4, "memory": GIB})], tasks=tasks)) == {
        "cpu": 1
    }


def test_sizes_are_mixed_to_leave_nothing_over():
    offers = [offer(f"c{cpus}", cpus / 10, CPU=cpus) for cpus in (2, 4, 8, 16, 32, 64)]
    assert bought(planned(offers, tasks=[some(229, CPU=1)])) == {"c64": 3, "c32": 1, "c4": 1, "c2": 1}


def test_priority_breaks_ties_before_the_number_of_nodes_does():
    large = offer("large", 2, CPU=8)
    for tasks in ([some(800, CPU=1)], [some(400, CPU=1), some(200, CPU=2)]):
        assert bought(planned([offer("small", 1, CPU=4), large], tasks=tasks)) == {"large": 100}
        assert bought(planned([offer("small", 1, CPU=4, priority=1), large], tasks=tasks)) == {"small": 200}


def test_names_break_the_last_ties():
    tasks = [some(400, CPU=1), some(200, CPU=2)]
    assert bought(planned([offer(name, 1, CPU=8, most=150) for name in "cab"], tasks=tasks)) == {"a": 100}


def test_cost_is_minimised_and_price_is_capped():
    offers = [replace(offer("large", 1, CPU=8), cost=3_000_000), offer("small", 1, CPU=4)]
    [purchase] = planned(offers, tasks=[some(8, CPU=1)]).purchases
    assert (purchase.node_type, purchase.rivals[0].reason) == ("small", "empties_slower")
    assert bought(planned(offers, tasks=[some(8, CPU=1)], max_price=1_000_000)) == {"large": 1}


def test_free_nodes_are_not_wasted():
    assert bought(planned([offer("t", 0, CPU=8)], tasks=[some(300, CPU=1), some(100, CPU=5)])) == {"t": 100}


def test_the_fullest_purchases_come_first():
    result = planned([offer("t", CPU=8)], tasks=[some(17, CPU=1)])
    assert [(each.count, each.reserved[0].count) for each in result.purchases] == [(2, 8), (1, 1)]


def test_cpu_work_buys_an_accelerator_node_last_whatever_the_price():
    offers = [offer("cpu", 9, CPU=4, most=2), offer("gpu", 0.1, CPU=8, GPU=1)]
    result = planned(offers, tasks=[some(8, CPU=1)])
    assert (bought(result), result.purchases[0].rivals[0].reason) == ({"cpu": 2}, "accelerator")
    assert bought(planned(offers, tasks=[some(9, CPU=1)])) == {"cpu": 2, "gpu": 1}
    assert bought(planned(offers, tasks=[some(1, CPU=5)])) == {"gpu": 1}
    assert bought(planned([replace(offers[0], unavailable="quota"), offers[1]], tasks=[some(1, CPU=1)])) == {
        "gpu": 1
    }


def test_cpu_work_fills_accelerator_nodes_but_adds_no_device():
    offers = [offer("cpu", 9, CPU=4), offer("one", 1, CPU=8, GPU=1), offer("four", 2, CPU=64, GPU=4)]
    assert bought(planned(offers, tasks=[some(1, CPU=1, GPU=1), some(7, CPU=1)])) == {"one": 1}
    assert bought(planned(offers, tasks=[some(1, CPU=1, GPU=1), some(47, CPU=1)])) == {"one": 1, "cpu": 10}


def test_spare_room_counts_in_the_choice_between_accelerator_types():
    offers = [offer("cpu", 0.6, CPU=12), offer("lean", 1, CPU=4, GPU=1), offer("rich", 1.2, CPU=16, GPU=1)]
    assert bought(planned(offers, tasks=[some(50, CPU=4, GPU=1), some(600, CPU=1)])) == {"rich": 50}


def test_a_cap_on_nodes_leads_to_larger_ones():
    offers = [offer("small", 1, CPU=4), offer("large", 8, CPU=16)]
    assert bought(planned(offers, tasks=[some(1000, CPU=1)], max_nodes=100)) == {"large": 50, "small": 50}
    result = planned(offers, tasks=[some(1000, CPU=1)], max_nodes=10)
    assert (bought(result), blocked(result)) == ({"large": 10}, [(840, "max_workers")])


def test_small_nodes_for_one_kind_of_work_leave_enough_for_the_next():
    offers = [offer("cpu", 1, CPU=8), offer("one", 1, GPU=1), offer("four", 8, GPU=4)]
    result = planned(offers, gangs=[gang("PACK", some(4, GPU=1), some(1, CPU=8))], max_nodes=2)
    assert bought(result) == {"four": 1, "cpu": 1}


def test_many_shapes_are_packed_within_three_percent_of_their_volume():
    rng = random.Random(1)
    tasks = [
        some(rng.randint(1, 4), CPU=rng.randint(1, 8), memory=rng.randint(1, 32) * GIB) for _ in range(200)
    ]
    tasks += [replace(each, count=40) for each in tasks[:20]]
    machines = [
        machine(f"m{i}", {"CPU": rng.randint(8, 32), "memory": rng.randint(32, 128) * GIB}) for i in range(70)
    ]
    size = {"CPU": 16, "memory": 64 * GIB}
    for wanted, room in ((tasks[:100], []), (tasks, []), (tasks[100:], machines)):
        result = planned([offer("t", **size)], tasks=wanted, machines=room)
        needed = max(sum(each.resources[name] * each.count for each in wanted) / size[name] for name in size)
        there = min(sum(each.size[name] / UNIT for each in room) / size[name] for name in size)
        assert bought(result)["t"] + there <= needed * 1.03 + 1


def test_hundreds_of_shapes_are_packed_in_turns_that_share_their_last_nodes():
    tasks = [some(3, CPU=1, memory=(index + 1) << 20) for index in range(320)]
    assert bought(planned([offer("t", CPU=64, memory=64 * GIB)], tasks=tasks)) == {"t": 15}


def test_a_lucky_plan_of_rays_is_matched():
    """Ray's v2 scheduler packs these into 8 `compute` and 5 `memory`."""
    offers = [
        offer("tiny", 0.0255, CPU=1, memory=2 * GIB),
        offer("compute", 0.474, CPU=8, memory=16 * GIB),
        offer("memory", 0.744, CPU=8, memory=64 * GIB),
    ]
    eighths_by_cpus = {
        0.25: [4, 4, 7, 18], 0.5: [9, 9], 1: [4, 6, 9, 13, 24, 24, 25, 25, 33, 33, 42],
        2: [11, 11, 17, 58, 58, 93], 3: [39, 42, 42, 130, 130, 150, 166, 274], 4: [23, 28, 384],
        6: [61, 70, 359], 8: [68, 68, 105],
    }  # fmt: skip
    tasks = [some(1, CPU=cpus, memory=n * GIB // 8) for cpus, each in eighths_by_cpus.items() for n in each]
    assert bought(planned(offers, tasks=tasks)) == {"compute": 8, "memory": 5}


def test_simple_plans_load_no_solver():
    code = """
import sys
from tests.planner.support import *
from tidegate.daemon.core.planner import solver_version
planned([offer("a", CPU=4), offer("b", CPU=16)], tasks=[some(9999, CPU=1)])
planned([offer("a", CPU=4), offer("b", CPU=16)], tasks=[some(3, CPU=1), some(3, CPU=3)])
assert solver_version().startswith("highspy 1.") and not {"numpy", "highspy"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", code], cwd=REPO, check=True)
