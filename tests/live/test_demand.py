"""Every kind of Ray's demand buys what it needs, and Ray then places it."""

import pytest

from tests.live.scaled import scaled
from tests.support.ray_cluster import RayCluster, wait_for
from tidegate.events import DrainRequested, SetupFinished

pytestmark = pytest.mark.live

PLAIN_AND_SSD = {
    "plain": {"resources": {"CPU": 4}},
    "ssd": {"resources": {"CPU": 4}, "labels": {"disk": "ssd"}},
}
SSD_IS_DEARER = {"tidegate": {"prices": {"plain": 0.1, "ssd": 0.2}}}


def test_each_placement_strategy(tmp_path):
    """Each strategy has a type of its own, so that all four can be tried at once."""
    groups = {  # Bundles of 1 CPU, and the nodes of 4 CPUs that they need.
        "PACK": (5, 2),
        "SPREAD": (3, 1),
        "STRICT_PACK": (3, 1),
        "STRICT_SPREAD": (3, 3),
    }
    types = {name: {"resources": {"CPU": 4}, "labels": {"for": name}} for name in groups}
    with scaled(tmp_path, types=types, idle_s=2) as cluster, cluster.ray.driver() as driver:
        driver.run(f"""
            from ray.util import placement_group
            groups = [
                placement_group([{{"CPU": 1}}] * n, name, bundle_label_selector=[{{"for": name}}] * n)
                for name, (n, _) in {groups}.items()
            ]
            refs = [hold.options(placement_group=group).remote() for group in groups]
        """)
        wait_for(lambda: driver.running() == len(groups))
        driver.release()
        driver.run("ray.get(refs); [ray.util.remove_placement_group(group) for group in groups]")
        cluster.wait_until_empty()
        assert cluster.launched() == [name for name, (_, nodes) in groups.items() for _ in range(nodes)]


def test_a_strict_spread_group_that_loses_a_node_gets_one_back(tmp_path):
    with scaled(tmp_path) as cluster, cluster.ray.driver() as driver:
        driver.run(
            'group = ray.util.placement_group([{"CPU": 1}] * 3, "STRICT_SPREAD"); ray.get(group.ready())'
        )
        wait_for(lambda: len(cluster.daemon.events(SetupFinished)) == 3, interval_s=0.25)
        cluster.ray.nodes()[0].stop()
        wait_for(lambda: len(cluster.ray.nodes(dead=True)) == 4)
        wait_for(lambda: driver.eval("ray.util.placement_group_table(group)['state']") == "CREATED")
        wait_for(lambda: len(cluster.workers()) == 3, interval_s=0.25)
        assert cluster.launched() == ["small"] * 4


def test_a_label_selector_and_a_fallback(tmp_path):
    with (
        scaled(tmp_path, types=PLAIN_AND_SSD, metadata=SSD_IS_DEARER) as cluster,
        cluster.ray.driver() as driver,
    ):
        driver.run("""
            whole = hold.options(num_cpus=4, label_selector={"disk": "ssd"}).remote()
            fallback = hold.options(
                num_cpus=4,
                label_selector={"disk": "nvme"},
                fallback_strategy=[{"label_selector": {"disk": "in(ssd,tape)"}}],
            ).remote()
            other = hold.options(num_cpus=4, label_selector={"disk": "!ssd"}).remote()
        """)
        wait_for(lambda: driver.running() == 3)
        assert cluster.launched() == ["plain", "ssd", "ssd"]


def test_request_resources_is_a_floor_on_a_head_without_the_v2_flag(tmp_path):
    ray = RayCluster({"RAY_enable_autoscaler_v2": "0"})
    file = {"types": PLAIN_AND_SSD, "metadata": SSD_IS_DEARER, "idle_s": 1}
    with scaled(tmp_path, ray, **file) as cluster, ray.driver() as driver:
        driver.run("""
            from ray.autoscaler.sdk import request_resources
            import ray.autoscaler.v2.utils as utils
            utils.cached_is_autoscaler_v2 = False  # As in a driver that is older than the daemon.
            request_resources(num_cpus=8)
        """)
        wait_for(lambda: sum(node.idle_ms > 2500 for node in ray.nodes()) == 2)
        assert not cluster.daemon.events(DrainRequested)

        driver.run("""
            utils.cached_is_autoscaler_v2 = None
            request_resources(bundles=[{"CPU": 4}], bundle_label_selectors=[{"disk": "ssd"}])
        """)
        wait_for(lambda: [node.node_type for node in ray.nodes()] == ["ssd"])
        driver.run("request_resources(num_cpus=0)")
        cluster.wait_until_empty()
        assert cluster.launched() == ["plain", "plain", "ssd"]


def test_gpu_fractions_share_a_device_but_do_not_span_two(tmp_path):
    types = {name: {"resources": {"CPU": 8, "GPU": 2, name: 9}} for name in ("halves", "awkward")}
    with scaled(tmp_path, types=types) as cluster, cluster.ray.driver() as driver:
        driver.run("""
            refs = [hold.options(num_gpus=0.5, resources={"halves": 1}).remote() for _ in range(4)]
            refs += [hold.options(num_gpus=0.6, resources={"awkward": 1}).remote() for _ in range(3)]
        """)
        # Ray itself may queue the third 0.6 behind the other two, where the sum fits.
        wait_for(lambda: driver.running() >= 6 and len(cluster.ray.nodes()) == 3)
        driver.release()
        driver.run("ray.get(refs)")
        assert cluster.launched() == ["awkward", "awkward", "halves"]


def test_actors_that_name_no_resources_share_one_node(tmp_path):
    with scaled(tmp_path, RayCluster(settings={})) as cluster, cluster.ray.driver() as driver:
        driver.run("actors = [Holder.remote() for _ in range(12)]")
        assert driver.eval("len(set(ray.get([actor.node.remote() for actor in actors])))") == 1
        assert cluster.launched() == ["small"]
