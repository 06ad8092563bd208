"""Our planner against Ray's v1 and v2 schedulers, on the same seeded inputs, in CPU time.

python -m tests.benchmarks.planner [--seed N] [--ray-seconds S] [grid] [bound] [small]

`grid` times things. The other two compare costs on many more inputs.
"""

import argparse
import gc
import random
import signal
import sys
import time
import tracemalloc
from statistics import geometric_mean, median
from typing import NamedTuple

from msgspec.structs import replace

from tests.benchmarks.planner_bound import bound_by_loads, lower_bound
from tests.benchmarks.planner_inputs import NO_LIMIT, mixed, traced
from tests.benchmarks.planner_report import Reports
from tests.benchmarks.ray_scheduler import RayNode, schedule_v1, schedule_v2, v2_request
from tests.planner.support import bought
from tidegate.daemon.core.planner import plan

# Shapes, bundles, types, existing nodes.
CPU_MIXES = [
    (1, 10, 2, 0), (5, 10, 19, 0), (3, 100, 5, 10), (30, 100, 50, 0),
    (1, 300, 19, 0), (3, 300, 200, 0), (10, 300, 5, 0), (30, 300, 19, 50), (100, 300, 200, 0),
    (1, 1_000, 200, 0), (10, 1_000, 19, 0), (30, 1_000, 2, 0), (100, 1_000, 50, 100),
    (3, 3_000, 5, 500), (30, 3_000, 19, 0), (10, 10_000, 50, 5_000), (100, 10_000, 200, 0),
    (10, 20_000, 19, 0), (1, 100_000, 2, 0), (30, 100_000, 19, 0), (100, 100_000, 200, 5_000),
]  # fmt: skip
GPU_MIXES = [(10, 300, 19, 0), (30, 3_000, 50, 0), (10, 30_000, 19, 1_000)]
TRACES = [(300, 19, 0), (3_000, 50, 0), (30_000, 200, 1_000)]


class OutOfTime(BaseException):
    pass


def timed(call, cap_s=0):
    """The result and the CPU time; past the cap, None and the cap."""

    def stop(*_):
        raise OutOfTime

    gc.collect()
    signal.signal(signal.SIGPROF, stop)
    began = time.thread_time()
    try:
        signal.setitimer(signal.ITIMER_PROF, cap_s)
        return call(), time.thread_time() - began
    except OutOfTime:
        return None, time.thread_time() - began
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)


class Run(NamedTuple):
    price: float | None
    """None if it ran out of time."""
    gpus: float
    seconds: float


def summed(case, launch, seconds):
    if launch is None:
        return Run(None, 0, seconds)
    types = [(case.node_types[name], count) for name, count in launch.items()]
    price = sum(round(each.price_per_hour, 6) * count for each, count in types)
    return Run(round(price, 6), sum(each.resources.get("GPU", 0) * count for each, count in types), seconds)


def ours(case):
    problem = case.problem()
    result, seconds = min((timed(lambda: plan(problem)) for _ in range(2)), key=lambda each: each[1])
    assert not result.blocked
    return summed(case, bought(result), seconds)


def rays(case, version, cap_s):
    arguments = case.node_types, [RayNode(*node) for node in case.nodes], case.tasks, NO_LIMIT
    request = v2_request(*arguments)
    result, seconds = timed(lambda: schedule_v2(request) if version == 2 else schedule_v1(*arguments), cap_s)
    return summed(case, result and result.launch, seconds)


def cases(seed):
    yield from (mixed(seed, *each) for each in CPU_MIXES)
    yield from (mixed(seed, *each, gpus=True) for each in GPU_MIXES)
    yield from (traced(seed, *each) for each in TRACES)


def grid(seed, cap_s):
    side_by_side(seed, cap_s)
    report(seed, cap_s * 4)
    growth(seed)


def bound(seed, _, repeats=5):
    """The grid's inputs from 300 bundles up, against the lower bounds."""
    ratios = []
    for case in (each for index in range(repeats) for each in cases(f"{seed}.{index}")):
        if sum(each.count for each in case.tasks) >= 300 and (plain := lower_bound(case)):
            price = summed(case, bought(plan(case.problem())), 0).price
            bounds = plain, lower_bound(case, tight=True), bound_by_loads(case)
            assert price >= max(bounds) * (1 - 1e-6)
            lawless = min(price, without_accelerators_last(case)) if case.name != "cpu mix" else price
            ratios.append((case.name, *(price / each for each in bounds), lawless / plain))
    for name in ("", "cpu mix", "gpu mix", "trace"):
        _, *columns = zip(*(each for each in ratios if each[0].startswith(name)), strict=True)
        plain, tight, by_loads, lawless = map(geometric_mean, columns)
        print(
            f"{name or 'all'} ({len(columns[0])} inputs): {plain:.4f} of the plain bound, {tight:.4f} of the "
            f"tight one, {by_loads:.4f} of that by loads (median {median(columns[2]):.3f}, most "
            f"{max(columns[2]):.3f}); no plan is below {plain / by_loads:.4f} of the plain bound, and "
            f"without accelerators-last we reach {lawless:.4f}"
        )


def without_accelerators_last(case):
    problem = case.problem()
    offers = [replace(each, accelerator=False) for each in problem.offers]
    return summed(case, bought(plan(replace(problem, offers=offers))), 0).price


def side_by_side(seed, cap_s):
    print(
        "input    shapes bundles types nodes | cost over the plain bound: ours, v1, v2 | ours over the tight "
        "bound | ms: ours, v1, v2"
    )
    rows = []
    for case in cases(seed):
        bundles, plain, tight = (
            sum(t.count for t in case.tasks),
            lower_bound(case),
            lower_bound(case, tight=True),
        )
        runs = ours(case), rays(case, 1, cap_s / 4), rays(case, 2, cap_s)
        costs = "".join(f"{run.price / plain:6.3f}" if run.price and plain else "     -" for run in runs)
        times = "".join(f"{'>' * (run.price is None)}{run.seconds * 1000:.1f}".rjust(8) for run in runs)
        size = f"{len(case.tasks):6} {bundles:7} {len(case.node_types):5} {len(case.nodes):5}"
        print(
            f"{case.name:8} {size} | {costs} | {runs[0].price / tight if tight else 1:.3f} | {times}",
        )
        rows.append((bundles, *runs))
    for version, at in ((1, 2), (2, 3)):
        done = [row for row in rows if row[at].price and row[1].price]
        ratios = [row[1].price / row[at].price for row in done]
        faster = geometric_mean(row[at].seconds / row[1].seconds for row in rows if row[0] >= 1000)
        print(
            f"Against v{version}: cost {geometric_mean(ratios):.3f}, at most {max(ratios):.3f}, on the "
            f"{len(done)} that it finished; from 1,000 bundles at least {faster:.0f}x faster"
        )
    small = [row[1].seconds * 1000 for row in rows if row[0] < 1000]
    print(f"Below 1,000 bundles: median {median(small):.1f} ms, at most {max(small):.1f} ms")


def small(seed, cap_s, count=1_000):
    """Many small inputs, on which Ray has the best chance of a lucky plan."""
    rng, ratios = random.Random(seed), []
    choices = [1, 2, 3, 5, 10, 30], [10, 20, 40, 100, 300], [2, 2, 3, 5, 10], [0, 0, 10, 50], [0, 0, 0, 0, 1]
    for index in range(count):
        case = mixed(f"{seed}.{index}", *map(rng.choice, choices))
        us, v2 = ours(case), rays(case, 2, cap_s)
        if v2.price is not None and us.price > v2.price:
            print(f"  dearer on input {index}: {us} against {v2}")
        if v2.price and us.price:
            ratios.append(us.price / v2.price)
    print(f"{count} small inputs: cost {geometric_mean(ratios):.3f} of v2's, at most {max(ratios):.3f}")


def report(seed, cap_s):
    for limited in (True, False):
        reports = Reports(seed, limited)
        first = timed(reports.burst)[1]
        later = {n: median(timed(reports.next(n))[1] for _ in range(7)) for n in (50, 5_000)}
        request = reports.for_ray()
        result, v2 = timed(lambda request=request: schedule_v2(request), cap_s)
        print(f"5,000 nodes, 100,000 bundles, {'at max_workers' if limited else 'free to grow'}:")
        print(f"  Ray v2's round: {'' if result else 'over '}{v2:.1f} s")
        print(f"  the report in which they all appear: {first * 1000:.0f} ms, {v2 / first:.0f}x")
        for changed, seconds in later.items():
            print(f"  later, {changed:,} nodes change: {seconds * 1000:.0f} ms, {v2 / seconds:.0f}x")


def growth(seed):
    for name, before, after in [
        ("bundles", (30, 10_000, 19, 0), (30, 100_000, 19, 0)),
        ("shapes and bundles", (10, 10_000, 19, 0), (100, 100_000, 19, 0)),
        ("shapes and bundles, further", (100, 10_000, 19, 0), (1_000, 100_000, 19, 0)),
        ("types", (30, 10_000, 20, 0), (30, 10_000, 200, 0)),
        ("nodes and bundles", (30, 10_000, 19, 500), (30, 100_000, 19, 5_000)),
        ("everything", (10, 10_000, 20, 500), (100, 100_000, 200, 5_000)),
    ]:
        figures = []
        for size in (before, after):
            problems = [mixed(f"{seed}.{index}", *size).problem() for index in range(3)]
            seconds = sum(timed(lambda problem=problem: plan(problem))[1] for problem in problems) / 3
            tracemalloc.start()
            plan(problems[0])
            figures.append((seconds, tracemalloc.get_traced_memory()[1] / 2**20))
            tracemalloc.stop()
        (time_1, memory_1), (time_10, memory_10) = figures
        print(
            f"Ten times the {name}: {time_10 / time_1:.1f}x the time ({time_10 * 1000:.0f} ms), "
            f"{memory_10 / memory_1:.1f}x the memory ({memory_10:.1f} MiB)"
        )


def main():
    parts = {each.__name__: each for each in (grid, bound, small)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(parts)}; all by default")
    parser.add_argument("--seed", type=int, default=random.randrange(10**6))
    parser.add_argument("--ray-seconds", type=float, default=10, help="the most that v2 gets for one plan")
    options = parser.parse_args()
    sys.stdout.reconfigure(line_buffering=True)
    print(f"Seed {options.seed}")
    plan(mixed(0, 10, 300, 5).problem())  # Loads the solver.
    gc.freeze()
    for name in options.parts or parts:
        parts[name](options.seed, options.ray_seconds)


if __name__ == "__main__":
    main()
