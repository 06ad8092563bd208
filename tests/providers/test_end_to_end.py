"""From a task on real Ray, through a fake cloud's API and real SSH, to a real raylet and back to none."""

import asyncio
from contextlib import contextmanager

import pytest

from tests.live.scaled import Scaled, daemon_for
from tests.providers.clouds import launch
from tests.providers.files import cluster_file, provider_of
from tests.support.ray_cluster import RayCluster, wait_for
from tidegate.events import DrainAccepted, SetupFinished

pytestmark = pytest.mark.live


@pytest.fixture
def ray():
    with RayCluster() as ray:
        yield ray


@pytest.fixture
def scaled(tmp_path, ray, sshd):
    @contextmanager
    def scaled(cloud, **provider):
        file = cluster_file(
            tmp_path,
            cloud,
            provider,
            auth=sshd.auth,
            idle_timeout_minutes=2 / 60,
            setup_commands=[f"echo $RAY_HEAD_IP >> {tmp_path}/set-ups"],
            worker_start_ray_commands=[ray.start_command],
        )
        with daemon_for(ray, file, tmp_path / "state", **cloud.env, **sshd.env) as daemon:
            daemon.wait_until_scaling()
            yield (cluster := Scaled(ray, daemon))
            cluster.wait_until_empty()
            assert cloud.live() == []
            assert daemon.stop() == 0
            cluster.tidegate("replay", "--verify")

    return scaled


def test_on_ec2_a_worker_runs_a_task_is_stopped_is_restarted_and_rejoins_a_new_head(
    ec2, ray, scaled, tmp_path
):
    with scaled(ec2, cache_stopped_nodes=True) as cluster:
        with ray.driver() as driver:
            driver.run(f"""
                @ray.remote
                def where():
                    while not os.path.exists("{tmp_path}/go"):
                        time.sleep(0.05)
                    return os.environ["RAY_CLOUD_INSTANCE_ID"]

                first = where.remote()
            """)
            wait_for(lambda: cluster.daemon.events(SetupFinished))  # Only then is the machine worth keeping.
            (tmp_path / "go").touch()
            instance = driver.eval("ray.get(first)")
            wait_for(lambda: ec2.states() == {instance: "stopped"})
            assert len(cluster.daemon.events(DrainAccepted)) == 1

            driver.run("ref = hold.options(num_cpus=2).remote()")
            wait_for(driver.running)
            assert [(node.instance, node.total["CPU"]) for node in ray.nodes()] == [(instance, 2)]
            wait_for(lambda: len(cluster.daemon.events(SetupFinished)) == 2)
            ray.restart_head()
        assert wait_for(lambda: ray.nodes(dead=True))[0].instance == instance
    assert ec2.states() == {instance: "stopped"}
    assert (ec2.calls["RunInstances"], ec2.calls["StartInstances"]) == (1, 1)
    assert (tmp_path / "set-ups").read_text().split() == ["127.0.0.1"]


def test_on_gce_a_busy_worker_of_rays_is_adopted_and_a_second_task_gets_a_new_one(gce, ray, scaled, tmp_path):
    (old,) = asyncio.run(launch(provider_of(cluster_file(tmp_path, gce))))
    del gce.tags(old.id)["tidegate-attempt"]
    theirs = ray.add_node({"CPU": 2}, ip=old.address)  # Ray's first autoscaler gives it no instance id.
    with ray.driver() as driver:
        driver.run("refs = [hold.options(num_cpus=2).remote() for _ in range(2)]")
        wait_for(driver.running)
        with scaled(gce) as cluster:
            wait_for(lambda: driver.running() == 2)
            assert len(gce.live()) == 2
            driver.release()
            assert theirs.id in driver.eval("ray.get(refs)")
            wait_for(lambda: not gce.states())
            assert len(cluster.daemon.events(DrainAccepted)) == 2
    assert (gce.calls["insert"], gce.orphaned_disks) == (2, 0)
    assert (tmp_path / "set-ups").read_text().split() == ["127.0.0.1"]
