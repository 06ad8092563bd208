"""A lower bound on the cost of any plan: the linear program in which nodes and bundles may be split.

A bundle may go only to a type that holds it whole. All else is relaxed: a type's nodes pool their
resources, and so do the existing nodes that have room for the same shapes.
"""

import highspy
import numpy as np


def lower_bound(case):
    """In dollars per hour."""
    names = sorted({name for each in case.tasks for name in each.resources})
    needs = np.array([[each.resources.get(name, 0) for name in names] for each in case.tasks], float)
    pools = {}
    for _, _, free in case.nodes:
        room = np.array([free.get(name, 0) for name in names], float)
        key = (needs <= room).all(axis=1).tobytes()
        pools[key] = pools.get(key, 0) + room
    bins = [(room, np.frombuffer(key, bool), 0.0, 1) for key, room in pools.items()]
    for each in case.node_types.values():
        size = np.array([each.resources.get(name, 0) for name in names], float)
        bins.append((size, (needs <= size).all(axis=1), each.price_per_hour, np.inf))

    solver = highspy.Highs()
    solver.setOptionValue("output_flag", False)
    for each in case.tasks:
        solver.addRow(each.count, np.inf, 0, [], [])
    for size, fitting, price, most in bins:
        rows = list(range(solver.getNumRow(), solver.getNumRow() + len(names)))
        for _ in rows:
            solver.addRow(-np.inf, 0, 0, [], [])
        solver.addCol(price, 0, most, len(rows), rows, [-1.0] * len(rows))
        for shape in np.flatnonzero(fitting):
            shares = needs[shape] / np.maximum(size, 1e-9)
            solver.addCol(0, 0, np.inf, len(rows) + 1, [shape, *rows], [1.0, *shares])
    solver.run()
    assert solver.getModelStatus() == highspy.HighsModelStatus.kOptimal
    return solver.getObjectiveValue()
