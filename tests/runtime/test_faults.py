"""Real processes are killed, paused and robbed of their store. The cluster ends up right."""

import asyncio
import shutil
import signal

import pytest

from tests.runtime import kills
from tests.support.daemon import read_log
from tests.support.nats import NatsCluster
from tests.support.ray_cluster import wait_for
from tests.support.verify import verify_in_fresh_process
from tidegate.events import Command, DaemonStarted, InstancesCreated, LaunchRequested, Unreadable
from tidegate.events.jetstream import connect


def test_f26_killed_between_the_cloud_s_launch_and_its_record(stage, tmp_path):
    daemon = stage.scaling()
    held = stage.ec2.hold("RunInstances", after=True)
    stage.gcs.tasks = 1
    assert held.reached.wait(60)
    daemon.kill()
    [orphan] = daemon.servers()
    orphan.suspend()
    held.release()
    daemon.start()
    stage.serve(1)
    assert stage.launched() == len(daemon.events(LaunchRequested)) == 1
    assert orphan not in daemon.servers()
    verify_in_fresh_process(daemon.events(), tmp_path)


def test_a_few_random_kills_leak_and_duplicate_no_machine(stage):
    assert kills.against_ec2(stage, kills=3, seed=1)["machines"] >= 6


@pytest.mark.live
def test_a_few_random_kills_on_real_ray_lose_no_task_and_add_no_raylet(tmp_path):
    assert sum(kills.against_ray(tmp_path, waves=1, seed=1)["kills"].values()) == 3


def test_f27_the_gcs_comes_back_with_its_workers_and_later_is_replaced(stage):
    daemon = stage.scaling()
    stage.serve(3)
    stage.gcs.stop()
    daemon.wait_for("cannot reach Ray")
    wait_for(lambda: daemon.view().ray_problem == "unreachable")
    stage.gcs.start()
    stage.serve(4)
    assert stage.launched() == 4

    stage.gcs.replace()
    stage.serve(4)
    assert stage.launched() == 4


def test_the_own_nats_is_started_again(stage):
    daemon = stage.scaling()
    daemon.servers()[0].kill()
    stage.serve(1)
    assert "nats-server ended with status -9" in daemon.output
    assert len(daemon.events(DaemonStarted)) == 1


@pytest.mark.parametrize("loss", ["tail", "store"])
def test_nodes_that_the_log_forgot_are_adopted(stage, server, tmp_path, loss):
    daemon = stage.scaling("--nats", server.url)
    server.pause()
    shutil.copytree(server.store, tmp_path / "earlier")
    server.resume()
    stage.serve(2)
    server.kill()
    shutil.rmtree(server.store)
    if loss == "tail":
        shutil.copytree(tmp_path / "earlier", server.store)
    server.start()
    daemon.wait_for("Starting a new epoch")
    stage.serve(3)
    stage.serve(0)
    assert stage.launched() == 3


def test_an_undecodable_event_is_reported_and_scaling_goes_on(stage):
    daemon = stage.scaling()
    stage.serve(1)
    read_log(daemon.state_dir, lambda reader: reader.log.link.js.publish(reader.log.name.decisions, b"{"))
    daemon.wait_for("of the log cannot be read")
    stage.serve(2)
    assert (stage.launched(), len(daemon.events(Unreadable))) == (2, 1)


def test_a_hung_cloud_call_holds_up_nothing_else(stage):
    stage.scaling()
    held = stage.ec2.hold("RunInstances", after=False)
    stage.gcs.tasks = 1
    assert held.reached.wait(60)
    stage.gcs.tasks = 2
    wait_for(lambda: stage.gcs.running() == 1)
    held.release()
    stage.serve(2)
    assert stage.launched() == 2


def test_a_paused_daemon_that_wakes_decides_nothing_more(stage, server):
    first = stage.scaling("--nats", server.url)
    second = stage.start("--nats", server.url, "--standby", state="second")
    second.wait_for("Standing by")
    first.signal(signal.SIGSTOP)
    stage.gcs.tasks = 2
    second.wait_for("took charge")
    first.signal(signal.SIGCONT)
    assert first.exit_code() == 1 and "is in charge of cluster test" in first.output
    stage.serve(2)
    _, takeover = second.events(DaemonStarted)
    assert {each.epoch for each in second.events(Command) if each.seq > takeover.seq} == {takeover.epoch}
    assert stage.launched() == 2


def test_a_worker_shares_orders_but_only_while_its_file_agrees(stage, tmp_path):
    daemon = stage.scaling()
    stale = shutil.copy(stage.file, tmp_path / "stale.yaml")
    worker = stage.start(command="worker", file=stale)
    worker.wait_for("Taking orders")
    for tasks in (1, 2, 3):
        stage.serve(tasks)
    worker.wait_for("Carrying out")
    stage.write_file(setup_commands=["true"])
    daemon.wait_for("Cluster test", times=2)
    stage.ask(6)
    worker.wait_for("differs from the daemon's")
    shutil.copy(stage.file, stale)
    stage.serve(6)
    assert stage.launched() == sum(len(each.instances) for each in daemon.events(InstancesCreated)) == 6


def test_three_servers_lose_their_leader_and_then_the_daemon_in_charge(stage, tmp_path, monkeypatch):
    async def leader():
        async with connect(cluster.url("daemon")) as link:
            return (await link.js.stream_info("tidegate_test")).cluster.leader

    cluster = stage.enter_context(NatsCluster(tmp_path))
    monkeypatch.setenv("TIDEGATE_NATS_CA", cluster.env["TIDEGATE_NATS_CA"])
    options = ("--nats", cluster.url("daemon"), "--replicas", 3)
    first = stage.scaling(*options)
    second = stage.start(*options, "--standby", state="second")
    worker = stage.start("--nats", cluster.url("worker"), command="worker")
    second.wait_for("Standing by")
    worker.wait_for("Taking orders")
    stage.serve(1)
    cluster.servers[asyncio.run(leader())].kill()
    stage.serve(2)
    first.kill()
    stage.serve(3)
    assert stage.launched() == 3 and worker.process.poll() is None
    verify_in_fresh_process(second.events(), tmp_path)
