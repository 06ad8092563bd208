"""The whole loop on real Ray: exactly the needed nodes, and only as long as they are needed."""

from datetime import UTC, datetime, timedelta

import pytest

from tests.live.scaled import GIB, scaled
from tests.support.ray_cluster import RayCluster, wait_for
from tidegate.events import DrainRequested, LoadReported, NodesTerminated

pytestmark = pytest.mark.live


def idle_since(events):
    """When each raylet last fell idle, by Ray's account."""
    return {
        usage.raylet: event.at - timedelta(milliseconds=usage.idle_ms)
        for event in events
        if isinstance(event, LoadReported)
        for usage in event.usage
        if usage.idle_ms is not None
    }


def test_48_tasks_get_their_12_nodes_from_a_head_that_miscounts_and_give_them_back_on_time(tmp_path):
    idle_s = 4
    with scaled(tmp_path, RayCluster(settings={}), idle_s=idle_s) as cluster, cluster.ray.driver() as driver:
        driver.run(f"refs = [hold.options(num_cpus=1, memory={GIB}).remote() for _ in range(48)]")
        wait_for(lambda: driver.running() == 48, 120)
        raylets = {node.id: node.raylet.id for node in cluster.workers() if node.raylet}
        released = datetime.now(UTC)
        driver.release()
        assert driver.eval("len(set(ray.get(refs)))") == 12
        cluster.wait_until_empty()
        assert cluster.launched() == ["small"] * 12

        events = cluster.daemon.events()
        since = idle_since(events)
        ends = [(node, e.at) for e in events if isinstance(e, NodesTerminated) for node in e.nodes]
        late_s = [(at - since[raylets[node]]).total_seconds() - idle_s for node, at in ends]
        assert len(late_s) == 12 and max(late_s) < 2, late_s
        assert min(at for _, at in ends) > released + timedelta(seconds=idle_s)


def test_a_node_is_kept_while_it_holds_an_actor_the_only_copy_of_an_object_or_a_driver(tmp_path):
    types = {name: {"resources": {"CPU": 1, name: 1}} for name in ("driver", "actor", "object", "plain")}
    ray = RayCluster(options=["--node-ip", "127.0.0.2"])  # So that a driver can choose a worker.

    def alive():
        return sorted(node.node_type for node in ray.nodes())

    with scaled(tmp_path, ray, types=types, idle_s=1) as cluster, ray.driver() as driver:
        driver.run("first = hold.options(resources={'driver': 1}).remote()")
        wait_for(driver.running)
        with ray.driver(_node_ip_address="127.0.0.1") as guest:
            wait_for(lambda: cluster.workers()[0].usage.driver, interval_s=0.25)
            driver.release()
            driver.run("""
                holder = Holder.options(num_cpus=0, label_selector={"ray.io/node-group": "actor"}).remote()
                big = ray.remote(lambda: bytes(2**20)).options(resources={"object": 1}).remote()
                ray.get([first, holder.node.remote()])
                ray.wait([big], fetch_local=False)
                ray.get(hold.options(resources={"plain": 1}).remote())
            """)
            wait_for(lambda: "plain" not in alive())  # It was the last to fall idle.
            assert alive() == ["actor", "driver", "object"]
            assert len(cluster.daemon.events(DrainRequested)) == 1
            assert guest.eval("ray.get(ray.put(7))") == 7
        wait_for(lambda: alive() == ["actor", "object"])
        assert driver.eval("len(ray.get(big))") == 2**20
        driver.run("del big")
        wait_for(lambda: alive() == ["actor"])
        driver.run("ray.kill(holder)")
        cluster.wait_until_empty()
        assert cluster.launched() == sorted(types)


def test_nodes_outlive_a_killed_daemon_and_the_next_one_finds_them(tmp_path):
    unforked = RayCluster({"TEST_RAY_NURSERY": ""})  # The raylets descend from the daemon, as a user's do.
    with scaled(tmp_path, unforked, idle_s=1) as cluster, cluster.ray.driver() as driver:
        driver.run("refs = [hold.options(num_cpus=4).remote() for _ in range(2)]")
        wait_for(lambda: driver.running() == 2)
        cluster.daemon.kill()
        driver.run("refs.append(hold.options(num_cpus=4).remote())")
        cluster.daemon.start()
        wait_for(lambda: driver.running() == 3)
        driver.release()
        assert driver.eval("len(set(ray.get(refs)))") == 3
        cluster.wait_until_empty()
        assert cluster.launched() == ["small"] * 3
