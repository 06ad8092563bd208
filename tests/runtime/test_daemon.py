"""`tidegate run` as an operator meets it: starting, refusing to, reloading, stopping, looking on."""

import signal
import socket
import subprocess
from collections import Counter
from contextlib import closing
from http.client import HTTPConnection

import pytest

from tests.support.daemon import TIDEGATE
from tests.support.ray_cluster import wait_for
from tests.support.verify import verify_in_fresh_process
from tidegate.daemon.runtime.nats_config import free_port
from tidegate.events import Configured, DaemonStarted, LaunchRequested


def refusal(daemon, exit_code=1):
    """The one line with which a daemon declines to start."""
    assert daemon.exit_code() == exit_code
    [line] = daemon.output.splitlines()
    return line


def test_it_scales_says_so_and_stops_without_touching_the_nodes(stage, tmp_path):
    daemon = stage.scaling()
    stage.serve(3)
    daemon.wait_for("joined Ray", times=3)
    assert "x small at $" in daemon.output
    stage.serve(1)
    daemon.wait_for("Terminated")
    assert daemon.stop() == 0
    assert (stage.launched(), len(stage.ec2.live()), daemon.servers()) == (3, 1, [])
    assert "warning" not in daemon.output

    status = subprocess.run(
        [TIDEGATE, "status", "--state-dir", daemon.state_dir], capture_output=True, text=True
    )
    assert status.returncode == 0 and "small" in status.stdout
    verify_in_fresh_process(daemon.events(), tmp_path)
    assert daemon.servers() == []

    with subprocess.Popen(
        [TIDEGATE, "events", "--follow", "--state-dir", daemon.state_dir], stdout=subprocess.PIPE
    ) as follower:
        assert b"took charge" in follower.stdout.readline()
        daemon.start()
        assert any(b"took charge" in line for line in follower.stdout)
        daemon.stop()
        wait_for(daemon.servers)
        follower.kill()
    wait_for(lambda: not daemon.servers())


def test_each_reason_not_to_start_is_one_line_and_launches_nothing(stage, tmp_path):
    stage.write_file(min_workers=1)
    (tmp_path / "bad.yaml").write_text("provider: {type: aws}\nmax_workers: many\n")
    stage.gcs.token, stage.env = "right", {"RAY_AUTH_TOKEN": "wrong"}
    no_ray = stage.start("--ray-address", f"127.0.0.1:{free_port()}", state="no ray")
    assert "bad.yaml" in refusal(stage.start(file=tmp_path / "bad.yaml"), 78)
    assert "cannot connect to NATS" in refusal(stage.start("--nats", f"127.0.0.1:{free_port()}"))
    assert "refused the token" in refusal(stage.start())
    assert "cannot write to" in refusal(stage.start(state="bad.yaml/state"))
    stage.env = {"TIDEGATE_NATS_SERVER": "absent"}
    assert "not a program" in refusal(stage.start())
    assert "cannot reach Ray" in refusal(no_ray)
    assert stage.launched() == 0 and not stage.gcs.writes


def test_a_second_daemon_is_refused_whichever_log_it_has(stage):
    stage.write_file(min_workers=1)
    first = stage.scaling()
    url = (first.state_dir / "nats.url").read_text().strip()
    standby = stage.start("--nats", url, "--standby", "--metrics", port := free_port(), state="standby")
    seconds = {
        "running with the state directory": stage.start(),
        "add --standby": stage.start("--nats", url, state="same log"),
        "with another log": stage.start(state="another log"),
    }
    for words, second in seconds.items():
        assert words in refusal(second)
    standby.wait_for("Standing by")
    with closing(HTTPConnection("127.0.0.1", port)) as health:
        health.request("GET", "/healthz")
        assert health.getresponse().read() == b"the daemon is not in charge\n"
    assert first.process.poll() is None
    assert (len(first.events(DaemonStarted)), stage.launched()) == (1, 1)


def test_beside_ray_s_autoscaler_only_a_shadow_runs(stage):
    def rays_autoscaler_reports():
        stored = stage.gcs.store.setdefault(b"", {b"AutoscalerMetricsAddress": b""})
        stored[b"__autoscaling_status"] = b'{"time": %d}' % next(clock)

    clock = iter(range(1, 10**6))
    rays_autoscaler_reports()
    stage.gcs.tasks, real, shadow = 2, stage.start(), stage.start("--shadow", state="shadow")
    wait_for(lambda: rays_autoscaler_reports() or real.process.poll() is not None)
    assert "--no-monitor" in refusal(real)
    shadow.wait_for("Shadow, not carried out: Launch")
    stage.gcs.tasks = 3

    def proposed():
        decisions = Counter()
        for launch in shadow.events(LaunchRequested):
            decisions[launch.decided_at] += len(launch.nodes)
        return list(decisions.values())

    wait_for(lambda: len(proposed()) > 1)
    assert proposed() == [2, 3]
    assert not any(node.managed for node in shadow.view().nodes.values())
    assert shadow.stop() == 0
    assert not stage.gcs.writes
    assert all(call.startswith(("Describe", "Get")) for call in stage.ec2.calls)

    stage.gcs.replace()
    stage.gcs.tasks = 0
    real = stage.scaling(state="shadow")
    assert not real.events(LaunchRequested) and stage.launched() == 0


def test_an_edit_takes_effect_and_a_broken_one_changes_nothing(stage):
    daemon = stage.scaling()
    stage.write_file(min_workers=1)
    wait_for(stage.gcs.alive)
    stage.write_file(min_workers=1, max_workers="many")
    daemon.wait_for("The last good configuration stays")
    wait_for(lambda: daemon.view().config_failure)
    stage.serve(1)
    stage.serve(2)
    stage.write_file(min_workers=1)
    daemon.signal(signal.SIGHUP)
    wait_for(lambda: not daemon.view().config_failure)
    assert (len(daemon.events(Configured)), stage.launched()) == (3, 2)


def test_a_manager_hears_of_a_wait_for_ray_and_then_of_every_pulse(stage, tmp_path):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.bind(f"\0{tmp_path}"[:100])
        manager.settimeout(60)

        def heard(*words):
            news = ""
            while not all(word in news for word in words):
                news = manager.recv(4096).decode()

        stage.env = {"NOTIFY_SOCKET": f"@{tmp_path}"[:100], "WATCHDOG_USEC": "600000"}
        stage.gcs.stop()
        daemon = stage.start()
        heard("EXTEND_TIMEOUT_USEC=")
        heard("READY=1", "STATUS=cannot reach Ray")
        stage.gcs.start()
        heard("WATCHDOG=1", "STATUS=in charge of 0 workers")
        daemon.signal(signal.SIGTERM)
        heard("STOPPING=1")
    assert daemon.exit_code() == 0
    assert daemon.output.count("cannot reach Ray") == 1


@pytest.mark.parametrize("option", [["--standby"], ["--replicas", "3"]])
def test_more_than_one_machine_needs_an_outside_nats(tmp_path, option):
    result = subprocess.run(
        [TIDEGATE, "run", "x.yaml", "--state-dir", tmp_path, *option], capture_output=True
    )
    assert result.returncode == 2 and b"outside NATS" in result.stderr
