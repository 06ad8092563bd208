"""Lower bounds on the cost of any plan, by linear programs in which nodes may be bought in part.

In the plain one, a bundle may go only to a type that holds it whole, and all else is relaxed: a
type's nodes pool their resources, and so do the existing nodes that have room for the same shapes.

The tight one also knows that bundles are not divisible: for instance, that no node holds two which
each take over half of it. It adds Fekete and Schepers' dual feasible functions as further rows,
for each resource of a node and for the single GPU. Every plan satisfies them too.

The one by loads starts from the tight one, and keeps existing nodes apart. Each type that its solution
uses may then hold only mixes of whole loads (Gilmore and Gomory's program), which an exact knapsack
finds. Any values of the shapes give a bound once scaled so that no load is worth more than its node
(Farley's), so it holds wherever the search is cut short.
"""

import highspy
import numpy as np

PARTS = (1, 2, 3, 4, 6)
MAX_KNAPSACKS = 120
MAX_SHAPES = 30
"""Among more, so few knapsacks add nothing to the bound."""
MAX_APART = 40_000
"""Nodes with room, times shapes. Any more are pooled."""
KNAPSACK_OPTIONS = {
    "presolve": "off",
    "mip_max_nodes": 200,
    "mip_improving_solution_save": True,
    "mip_pool_soft_limit": 1,
    "mip_pscost_minreliable": 0,
    "mip_allow_restart": False,
    "mip_detect_symmetry": False,
} | {f"mip_heuristic_run_{name}": False for name in ("feasibility_jump", "rins", "rens", "root_reduced_cost")}


def _rounded(shares, parts):
    """Shares that add up to at most 1 still do so after this."""
    scaled = np.round(shares * (parts + 1), 9)
    return np.where(scaled % 1 == 0, shares, np.floor(scaled) / parts)


def _shares(needs, size, gpu, tight):
    """For each shape, what it takes of each row of one node."""
    shares = needs / np.maximum(size, 1e-9)
    if not tight:
        return shares
    rows = [shares, *(_rounded(shares, parts) for parts in PARTS)]
    if gpu is not None and size[gpu]:
        devices = needs[:, [gpu]]
        rows += [np.where(devices < 1, _rounded(devices, parts), devices) / size[gpu] for parts in PARTS]
    return np.hstack(rows)


def _solver(**options):
    solver = highspy.Highs()
    for name, value in (options | {"output_flag": False}).items():
        solver.setOptionValue(name, value)
    return solver


def _solved(solver):
    solver.run()
    assert solver.getModelStatus() == highspy.HighsModelStatus.kOptimal
    return solver.getObjectiveValue()


def _program(case, tight, apart=False):
    """The solver, and by each type's column its rows, the most of each shape on one node, and its price."""
    names = sorted({name for each in case.tasks for name in each.resources})
    gpu = names.index("GPU") if "GPU" in names else None
    needs = np.array([[each.resources.get(name, 0) for name in names] for each in case.tasks], float)
    rooms = [np.array([free.get(name, 0) for name in names], float) for _, _, free in case.nodes]
    rooms = [room for room in rooms if (needs <= room).all(axis=1).any()]
    apart, pools = apart and len(rooms) * len(needs) <= MAX_APART, {}
    for index, room in enumerate(rooms):
        key = (needs <= room).all(axis=1).tobytes(), index * apart
        pools[key] = pools.get(key, 0) + room
    bins = [(room, np.frombuffer(key[0], bool), 0, 1) for key, room in pools.items()]
    for each in case.node_types.values():
        size = np.array([each.resources.get(name, 0) for name in names], float)
        bins.append((size, (needs <= size).all(axis=1), each.price_per_hour, np.inf))

    solver, types = _solver(), {}
    for each in case.tasks:
        solver.addRow(each.count, np.inf, 0, [], [])
    for size, fitting, price, nodes in bins:
        shares = _shares(needs, size, gpu, tight and price)
        most = np.minimum((1 + 1e-9) // shares.max(axis=1), [each.count for each in case.tasks])
        rows = list(range(solver.getNumRow(), solver.getNumRow() + shares.shape[1]))
        for _ in rows:
            solver.addRow(-np.inf, 0, 0, [], [])
        if price:
            types[solver.getNumCol()] = shares, most * fitting, price
        solver.addCol(price, 0, nodes, len(rows), rows, [-1.0] * len(rows))
        for shape in np.flatnonzero(fitting):
            upper = most[shape] if apart and not price else np.inf
            solver.addCol(0, 0, upper, len(rows) + 1, [shape, *rows], [1.0, *shares[shape]])
    return solver, types


def lower_bound(case, tight=False):
    """In dollars per hour."""
    return _solved(_program(case, tight)[0])


def _knapsack(shares, most, values):
    """A bound on what any load is worth, and some good loads."""
    solver, count = _solver(**KNAPSACK_OPTIONS), len(most)
    shapes = np.arange(count, dtype=np.int32)
    solver.addVars(count, np.zeros(count), most * (values > 0))
    solver.changeColsCost(count, shapes, -values)
    solver.changeColsIntegrality(count, shapes, np.ones(count, np.uint8))
    for row in (shares * (most > 0)[:, None]).T:
        solver.addRow(-np.inf, 1, count, shapes, row)
    solver.run()
    return -solver.getInfo().mip_dual_bound, [np.round(s.col_value) for s in solver.getSavedMipSolutions()]


def bound_by_loads(case):
    """In dollars per hour."""
    solver, pooled = _program(case, tight=True, apart=True)
    best, best_values, whole, knapsacks = 0, None, [], 0

    def add(loads, price):
        for load in loads:
            solver.addCol(price, 0, np.inf, np.count_nonzero(load), np.flatnonzero(load), load[load > 0])

    if len(case.tasks) > MAX_SHAPES:
        return _solved(solver)
    while knapsacks < MAX_KNAPSACKS:
        cost, solution = _solved(solver), solver.getSolution()
        values, bound, excess = np.array(solution.row_dual[: len(case.tasks)]), cost, 1
        if best:  # Half way to the best values so far, they swing less.
            values, bound = (values + best_values) / 2, (cost + best) / 2
        for shares, most, price in whole:
            worth, loads = _knapsack(shares, most, values / price)
            excess, knapsacks = max(excess, worth), knapsacks + 1
            add(loads, price)
        if bound / excess > best:
            best, best_values = bound / excess, values / excess
        amounts = solution.col_value
        used = [column for column in pooled if amounts[column] > 1e-6]
        if not used and cost <= best * 1.001:
            break
        for column in used:
            solver.changeColBounds(column, 0, 0)
            whole.append(pooled.pop(column))
            add(np.diag(whole[-1][1]), whole[-1][2])
    return best
