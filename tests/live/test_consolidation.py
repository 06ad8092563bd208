"""Surplus capacity on real Ray: nodes leave before their own timeout, and no work goes with them."""

import time

import pytest

from tests.live.scaled import scaled
from tests.support.ray_cluster import wait_for
from tidegate.events import DrainRefused, DrainRequested

pytestmark = pytest.mark.live

IDLE_S = 15


def test_surplus_nodes_leave_once_idle_unless_a_worker_there_owns_something(tmp_path):
    types = {"small": {"resources": {"CPU": 4}}}
    with scaled(tmp_path, types=types, idle_s=IDLE_S) as cluster, cluster.ray.driver() as driver:
        driver.run("full = [hold.options(num_cpus=3).remote() for _ in range(3)]")
        wait_for(lambda: driver.running() == 3, 120)
        plain, owner, busy = (node.id for node in cluster.ray.nodes())
        driver.run(f"""
            import os, time
            def on(node, function):
                return ray.remote(function).options(label_selector={{"ray.io/node-id": node}}).remote()
            def wait():
                while not os.path.exists({str(tmp_path / "go")!r}):
                    time.sleep(0.1)
            def delegate():
                wait()
                inner = ray.remote(lambda: 42).options(num_cpus=0).remote()
                ray.get(inner)
                return [inner]
            ending = [on({plain!r}, wait), on({owner!r}, delegate)]
            lasting = on({busy!r}, lambda: time.sleep(600))
        """)
        wait_for(lambda: all(node.fullest == 1000 for node in cluster.workers()))
        driver.release()

        def surplus_for_the_timeout():
            view = cluster.daemon.view()
            [state] = view.types.values()
            return state.in_use < 1000 and time.time() > view.wall(state.peaks[-1][0]).timestamp() + IDLE_S

        wait_for(surplus_for_the_timeout, interval_s=0.5)
        (tmp_path / "go").touch()
        wait_for(lambda: cluster.daemon.events(DrainRefused) and len(cluster.ray.nodes()) == 2)
        assert {node.id for node in cluster.ray.nodes()} == {owner, busy}
        assert driver.eval("ray.get(ray.get(ending[1]))") == [42]
        drains = cluster.daemon.events(DrainRequested)
        assert [(each.reason, each.close) for each in drains] == [("consolidated", False)] * 2
