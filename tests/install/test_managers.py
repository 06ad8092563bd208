"""The real daemon on real Ray, under a real `systemd --user` and under our stand-in for it."""

import json
import os
import secrets
import shutil
import signal
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from tests.install.conftest import tidegate
from tests.support.daemon import all_events, read_log
from tests.support.ray_cluster import RayCluster, wait_for
from tidegate.daemon.runtime.install import background
from tidegate.daemon.runtime.nats_config import free_port
from tidegate.events import DaemonStarted

pytestmark = pytest.mark.live

ONE_WORKER = {
    "provider": {"type": "process"},
    "available_node_types": {"small": {"resources": {"CPU": 1}, "min_workers": 1}},
}
MANAGER = """set -e
mount -t cgroup2 none /sys/fs/cgroup
mount -t tmpfs none /run
mkdir -p /run/systemd/system
ln -s "$XDG_RUNTIME_DIR/systemd/inaccessible" /run/systemd/  # Where a sandbox run by root looks.
exec /lib/systemd/systemd --user --unit=basic.target"""


@pytest.fixture
def ray():
    with RayCluster(env={"TIDEGATE_METRICS": "off"}) as cluster:
        yield cluster


class UserSystemd:
    """A manager with a home, a cgroup and a /run of its own, so it sees nothing of the machine's."""

    def __init__(self, home, env):
        self.units = home / ".config/systemd/user"
        self.units.mkdir(parents=True)
        (self.units / "basic.target").write_text("[Unit]\n")
        (home / "run").mkdir(mode=0o700)
        self.env = {name: value for name, value in env.items() if not name.startswith(("XDG_", "DBUS_"))}
        self.env |= {"HOME": str(home), "XDG_RUNTIME_DIR": str(home / "run")}

    def __call__(self, *arguments):
        return subprocess.check_output(["systemctl", "--user", *arguments], env=self.env, text=True).strip()

    def show(self, name, unit="tidegate"):
        return self("show", "--value", f"--property={name}", unit)


@pytest.fixture
def systemd(ray):
    mounts = [each.mountpoint for each in psutil.disk_partitions(all=True) if each.fstype == "cgroup2"]
    if not (os.geteuid() == 0 and shutil.which("systemctl") and mounts and os.access(mounts[0], os.W_OK)):
        pytest.skip("needs systemd, root and a cgroup2 that can be written")
    if subprocess.run(["unshare", "--cgroup", "--mount", "true"], capture_output=True).returncode:
        pytest.skip("needs the right to make namespaces")
    (group := Path(mounts[0], f"tidegate-test-{secrets.token_hex(4)}")).mkdir()
    with tempfile.TemporaryDirectory() as home:  # Short, for the manager's socket.
        manager = UserSystemd(Path(home), ray.env)
        enter = 'echo 0 > "$0/cgroup.procs" && exec unshare --cgroup --mount sh -c "$1"'
        process = subprocess.Popen(["sh", "-c", enter, group, MANAGER], env=manager.env)
        try:
            wait_for(Path(home, "run/systemd/private").exists)
            yield manager
        finally:
            process.terminate()
            process.wait()
            wait_for(lambda: emptied(group))


def emptied(group):
    """End what is left in a cgroup of ours, and remove it."""
    for folder, _, _ in os.walk(group, topdown=False):
        with suppress(OSError):
            for pid in Path(folder, "cgroup.procs").read_text().split():
                os.kill(int(pid), signal.SIGKILL)
            os.rmdir(folder)
    return not group.exists()


def epochs(state_dir):
    return sum(isinstance(event, DaemonStarted) for event in read_log(state_dir, all_events))


def test_under_systemd_ready_reload_watchdog_restart_and_stop_leave_the_worker(systemd, ray, cluster_file):
    state_dir = cluster_file.with_name("state")
    cluster_file.write_text(json.dumps(ONE_WORKER))
    (systemd.units / "tidegate.service.d").mkdir()
    (systemd.units / "tidegate.service.d/hurry.conf").write_text("[Service]\nWatchdogSec=4\nRestartSec=0.1\n")
    where = ("--manager", "user", "--state-dir", state_dir)

    said = tidegate(
        "install", cluster_file, *where, "--ray-address", ray.address, "--workers", 1, env=systemd.env
    )
    assert said.startswith("Started tidegate.service, tidegate-worker@1.service")
    assert systemd.show("StatusText", "tidegate-worker@1") == "taking orders"
    assert systemd("is-enabled", "tidegate", "tidegate-worker@1").split() == ["enabled"] * 2
    (worker,) = wait_for(ray.nodes)

    pid = systemd.show("MainPID")
    systemd("reload", "tidegate")
    wait_for(lambda: "1 worker" in systemd.show("StatusText"))
    assert systemd.show("MainPID") == pid

    for restarts, number in enumerate((signal.SIGSTOP, signal.SIGKILL), 1):
        os.kill(int(pid), number)
        wait_for(lambda old=pid: systemd.show("MainPID") != old and systemd.show("SubState") == "running")
        pid = systemd.show("MainPID")
        assert int(systemd.show("NRestarts")) == restarts

    cluster_file.write_text("provider: {type: azure}")
    os.kill(int(pid), signal.SIGKILL)
    wait_for(lambda: systemd.show("ActiveState") == "failed")
    assert systemd.show("ExecMainStatus") == "78"

    tidegate("uninstall", *where, env=systemd.env)
    assert systemd.show("LoadState") == "not-found"
    assert [node.id for node in ray.nodes()] == [worker.id]
    assert epochs(state_dir) == 3


def test_the_daemon_works_inside_the_system_units_sandbox(systemd, ray, cluster_file, tmp_path):
    """Root's own manager has the privileges to apply it."""
    root, state_dir = tmp_path / "root", tmp_path / "state"
    state_dir.mkdir()
    options = ("--root", root, "--state-dir", state_dir, "--ray-address", ray.address)
    tidegate("install", cluster_file, *options, env=systemd.env)
    unit = (root / "etc/systemd/system/tidegate.service").read_text()
    unit = unit.replace("=/etc/", f"={root}/etc/").replace("User=root\n", "")
    (systemd.units / "tidegate.service").write_text(unit)
    systemd("daemon-reload")
    systemd("start", "tidegate")
    wait_for(lambda: "in charge" in systemd.show("StatusText"))
    daemon = Path("/proc", systemd.show("MainPID"))
    assert "Seccomp:\t2" in (daemon / "status").read_text()
    assert os.statvfs(daemon / "root/usr").f_flag & os.ST_RDONLY
    systemd("stop", "tidegate")
    assert systemd.show("Result") == "success"


def test_an_outside_nats_runs_as_a_unit_and_the_daemon_outlasts_its_restart(
    systemd, ray, cluster_file, tmp_path
):
    address = f"127.0.0.1:{free_port()}"
    (conf := tmp_path / "nats.conf").write_text(f'listen: {address}\njetstream {{ store_dir: "{tmp_path}" }}')
    nats = ("--nats", f"nats://{address}", "--nats-config", conf, "--ray-address", ray.address)
    tidegate("install", cluster_file, "--manager", "user", "--state-dir", tmp_path, *nats, env=systemd.env)
    systemd("restart", "tidegate-nats")
    wait_for(lambda: "in charge" in systemd.show("StatusText"))
    assert (systemd.show("SubState", "tidegate-nats"), systemd.show("NRestarts")) == ("running", "0")


def test_without_systemd_the_daemon_is_restarted_replaced_and_removed(ray, cluster_file, tmp_path):
    state_dir = tmp_path / "state"
    where = ("--manager", "none", "--state-dir", state_dir)
    install = ("install", cluster_file, *where, "--ray-address", ray.address)

    def family():
        supervisor = psutil.Process(int((state_dir / "supervisor.lock").read_text()))
        return [supervisor, *supervisor.children()]

    def in_charge(times):
        return (state_dir / "daemon.log").read_text().count("Reading the load of Ray") == times

    try:
        assert "Started the daemon" in tidegate(*install, env=ray.env)
        wait_for(lambda: in_charge(1))
        family()[1].kill()
        wait_for(lambda: in_charge(2))

        family()[0].kill()  # Its daemon runs on, and must make way for the next.
        assert "Started the daemon" in tidegate(*install, env=ray.env)
        wait_for(lambda: in_charge(3))
    finally:
        assert "Stopped the daemon" in tidegate("uninstall", *where)
    assert (state_dir / "daemon.log").read_text().endswith("nodes keep running\n")
    assert not background.stop(state_dir)
