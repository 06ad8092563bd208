"""A cheap, private, real Ray cluster. It reaches only loopback and ends only what it started."""

import json
import os
import select
import shlex
import signal
import subprocess
import sys
import tempfile
import textwrap
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from secrets import token_hex

import psutil

from tidegate.daemon.ray import wire
from tidegate.daemon.ray.access import open_channel
from tidegate.providers.process import launcher
from tidegate.providers.process.family import Family
from tidegate.providers.process.head import MARKER, RECOMMENDED, PrivateHead

HERE = Path(__file__).parent


def wait_for(condition, timeout_s=60, interval_s=0.05):
    """The first truthy value of `condition()`."""
    deadline = time.monotonic() + timeout_s
    while not (value := condition()):
        assert time.monotonic() < deadline, f"not within {timeout_s} s: {condition}"
        time.sleep(interval_s)
    return value


@dataclass(frozen=True)
class RayNode:
    id: str
    instance: str
    node_type: str
    status: str
    total: dict
    idle_ms: int
    cluster: "RayCluster"

    @property
    def pid(self):
        (raylet,) = self.cluster.raylets(lambda p: f"--node_id={self.id}" in p.cmdline())
        return raylet.pid

    def stop(self):
        os.kill(self.pid, signal.SIGTERM)

    def kill(self):
        os.kill(self.pid, signal.SIGKILL)


class RayCluster(PrivateHead):
    """`env` adds to or overrides `settings`; `options` go to the launcher."""

    def __init__(self, env=None, monitor=False, settings=RECOMMENDED, options=()):
        super().__init__(settings)
        self.options = [*options, *(["--monitor"] if monitor else [])]
        self._channel = None
        self.variables |= {
            "PYTHONPATH": str(HERE / "ray_site"),
            "TEST_RAY_NURSERY": str(self.directory / "nursery"),
            "GRPC_ENABLE_FORK_SUPPORT": "0",
            **(env or {}),
        }

    def __enter__(self):
        nursery = [sys.executable, "-P", HERE / "ray_nursery.py", self.directory / "nursery"]
        self._nursery = subprocess.Popen(nursery, env=self.env, stdout=subprocess.PIPE)
        try:
            self._nursery.stdout.readline()
            self.start(*self.options)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        if self._channel:
            self._channel.close()
        self.close()
        self._nursery.communicate()

    @property
    def start_command(self):
        assignments = [f"{name}={value}" for name, value in self.variables.items()]
        return shlex.join(["env", *assignments, *launcher.command("--address", self.address)])

    def add_node(self, resources=None, labels=None, instance="", node_type="", ip="127.0.0.1"):
        """Start a raylet as a user would by hand, and wait until it has joined."""
        known = {node.id for node in self.nodes()}
        env = self.env | {
            "RAY_OVERRIDE_RESOURCES": json.dumps(resources or {"CPU": 4}),
            "RAY_OVERRIDE_LABELS": json.dumps(labels or {}),
            "RAY_CLOUD_INSTANCE_ID": instance,
            "RAY_NODE_TYPE_NAME": node_type,
        }
        command = f"{self.start_command} --node-ip {ip}"
        subprocess.run(command, shell=True, env=env, check=True, stdout=subprocess.DEVNULL)
        return next(node for node in self.nodes() if node.id not in known and node.instance == instance)

    def stop_instance(self, instance, kill=False):
        for raylet in self.raylets(lambda p: p.environ().get("RAY_CLOUD_INSTANCE_ID") == instance):
            with suppress(psutil.Error):
                raylet.send_signal(signal.SIGKILL if kill else signal.SIGTERM)

    def raylets(self, matches=lambda _: True):
        """The processes of this cluster's raylets, the head's included."""
        return self.processes(lambda process: process.name() == "raylet" and matches(process))

    def processes(self, matches):
        found = []
        for process in Family(MARKER, frozenset({str(self.directory)})).members():
            with suppress(psutil.Error):
                found += [process] if matches(process) else []
        return found

    def stop_head(self):
        """Kill the GCS and every raylet."""
        for process in self.processes(lambda p: p.name() in ("gcs_server", "raylet")):
            with suppress(psutil.Error):
                process.kill()
        wait_for(lambda: not self.processes(lambda p: p.name() == "gcs_server"))

    def restart_head(self):
        """Put a new, empty cluster on the same port."""
        self.stop_head()
        self.start(*self.options, "--port", self.address.rpartition(":")[2])

    def call(self, method, **fields):
        """A blocking call to the GCS, such as `call(wire.GET_STATE)`."""
        self._channel = self._channel or open_channel(self.address, self.variables, blocking=True)
        token = self.variables["RAY_AUTH_TOKEN"]
        with_token = self.variables["RAY_AUTH_MODE"] == "token"
        reply = self._channel.unary_unary(method.path)(
            method.request(**fields).SerializeToString(),
            metadata=[("authorization", f"Bearer {token}")] if with_token else [],
            timeout=20,
            wait_for_ready=True,
        )
        return method.reply.FromString(reply)

    def nodes(self, dead=False):
        """The workers that Ray takes to be alive, or with `dead` all that ever joined."""
        return [
            RayNode(
                node.node_id.hex(),
                node.instance_id,
                node.ray_node_type_name,
                wire.NodeStatus(node.status).name,
                dict(node.total_resources),
                node.idle_duration_ms,
                self,
            )
            for node in self.call(wire.GET_STATE).cluster_resource_state.node_states
            if (dead or node.status != wire.NodeStatus.DEAD) and wire.HEAD not in node.total_resources
        ]

    @contextmanager
    def driver(self, **init_options):
        """A real driver in a process of its own. The options go to `ray.init`."""
        driver = Driver(self, init_options)
        try:
            driver.eval("None")
            yield driver
        finally:
            driver.close()


class Driver:
    """Runs Python where `ray`, the task `hold` and the actor `Holder` are defined."""

    def __init__(self, cluster, init_options):
        self._marks = Path(tempfile.mkdtemp(dir=cluster.directory))
        self._stderr = cluster.directory / f"driver-{token_hex(4)}.log"
        answers, theirs = os.pipe()
        self._answers = os.fdopen(answers)
        script = [sys.executable, "-Pu", HERE / "ray_driver.py"]
        with self._stderr.open("w") as stderr:
            self._process = subprocess.Popen(
                [*script, str(theirs), self._marks, json.dumps(init_options)],
                env=cluster.env,
                stdin=subprocess.PIPE,
                stdout=stderr,
                stderr=stderr,
                pass_fds=[theirs],
                text=True,
            )
        os.close(theirs)

    def run(self, statements, timeout_s=120):
        self._ask("exec", textwrap.dedent(statements), timeout_s)

    def eval(self, expression, timeout_s=120):
        return self._ask("eval", expression, timeout_s)

    def running(self):
        """How many `hold` tasks have started."""
        return len(os.listdir(self._marks))

    def release(self):
        """Let every `hold` task finish, now and from now on."""
        Path(f"{self._marks}.released").touch()

    def output(self):
        return self._stderr.read_text()

    def close(self):
        with suppress(subprocess.TimeoutExpired):
            self._process.communicate(timeout=10)
        self._process.kill()
        self._process.wait()
        self._answers.close()

    def _ask(self, mode, source, timeout_s):
        print(json.dumps([mode, source]), file=self._process.stdin, flush=True)
        assert select.select([self._answers], [], [], timeout_s)[0], f"no answer to {source}"
        line = self._answers.readline()
        assert line, f"the driver ended:\n{self.output()}"
        answer = json.loads(line)
        assert "error" not in answer, answer["error"]
        return answer["value"]
