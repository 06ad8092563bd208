"""Lower bounds on the cost of any plan, by linear programs in which nodes may be bought in part.

In the plain one, a bundle may go only to a type that holds it whole, and all else is relaxed: a
type's nodes pool their resources, and so do the existing nodes that have room for the same shapes.

The tight one also knows that bundles are not divisible: for instance, that no node holds two which
each take over half of it. It adds Fekete and Schepers' dual feasible functions as further rows,
for each resource of a node and for the single GPU. Every plan satisfies them too.
"""

import highspy
import numpy as np

PARTS = (1, 2, 3, 4, 6)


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


def lower_bound(case, tight=False):
    """In dollars per hour."""
    names = sorted({name for each in case.tasks for name in each.resources})
    gpu = names.index("GPU") if "GPU" in names else None
    needs = np.array([[each.resources.get(name, 0) for name in names] for each in case.tasks], float)
    pools = {}
    for _, _, free in case.nodes:
        room = np.array([free.get(name, 0) for name in names], float)
        key = (needs <= room).all(axis=1).tobytes()
        pools[key] = pools.get(key, 0) + room
    bins = [(_shares(needs, room, gpu, False), np.frombuffer(key, bool), 0, 1) for key, room in pools.items()]
    for each in case.node_types.values():
        size = np.array([each.resources.get(name, 0) for name in names], float)
        bins.append(
            (_shares(needs, size, gpu, tight), (needs <= size).all(axis=1), each.price_per_hour, np.inf)
        )

    solver = highspy.Highs()
    solver.setOptionValue("output_flag", False)
    for each in case.tasks:
        solver.addRow(each.count, np.inf, 0, [], [])
    for shares, fitting, price, most in bins:
        rows = list(range(solver.getNumRow(), solver.getNumRow() + shares.shape[1]))
        for _ in rows:
            solver.addRow(-np.inf, 0, 0, [], [])
        solver.addCol(price, 0, most, len(rows), rows, [-1.0] * len(rows))
        for shape in np.flatnonzero(fitting):
            solver.addCol(0, 0, np.inf, len(rows) + 1, [shape, *rows], [1.0, *shares[shape]])
    solver.run()
    assert solver.getModelStatus() == highspy.HighsModelStatus.kOptimal
    return solver.getObjectiveValue()
