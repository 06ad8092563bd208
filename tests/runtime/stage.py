"""Real daemons between a fake GCS and the fake EC2, whose machines are set up over real SSH."""

import os
from contextlib import ExitStack, suppress

import yaml

from tests.runtime.fake_gcs import NODE, FakeGcs, Raylet
from tests.support.daemon import Daemon
from tests.support.ray_cluster import wait_for


class Stage(ExitStack):
    """A machine's start command leaves a file, at which its raylet joins. It dies with the machine."""

    def __init__(self, folder, ec2, sshd):
        super().__init__()
        self.folder, self.ec2, self._sshd = folder, ec2, sshd
        self.file = folder / "cluster.yaml"
        self.env = {}
        self._started = folder / "started"
        self._started.mkdir()
        self.gcs = self.enter_context(FakeGcs())
        self.gcs.before_read = self._follow_machines
        self.write_file()

    def write_file(self, min_workers=0, **keys):
        small = {"node_config": self.ec2.node_config(), "resources": NODE, "min_workers": min_workers}
        head = {"node_config": self.ec2.node_config(), "resources": {"CPU": 0}, "max_workers": 0}
        cluster = {
            "cluster_name": "test",
            "provider": self.ec2.provider,
            "auth": self._sshd.auth,
            "max_workers": 20,
            "upscaling_speed": 100,
            "idle_timeout_minutes": 0.01,
            "head_node_type": "head",
            "available_node_types": {"head": head, "small": small},
            "setup_commands": [],
            "head_start_ray_commands": ["RAY_enable_autoscaler_v2=1 ray start --head --no-monitor"],
            "worker_start_ray_commands": [f"touch {self._started}/$RAY_CLOUD_INSTANCE_ID"],
        }
        self.file.write_text(yaml.safe_dump(cluster | keys))

    def daemon(self, *args, state="state", command="run", file=None):
        # A home of its own, so that no token of the user's is read.
        env = {**os.environ, **self.ec2.env, **self._sshd.env, "HOME": str(self.folder), **self.env}
        arguments = ("--ray-address", self.gcs.address, *args)
        return Daemon(file or self.file, self.folder / state, *arguments, env=env, command=command)

    def start(self, *args, **options):
        return self.enter_context(self.daemon(*args, **options))

    def scaling(self, *args, **options):
        daemon = self.start(*args, **options)
        daemon.wait_until_scaling()
        return daemon

    def ask(self, tasks):
        """So many tasks in all. New ones get a new shape, which spares the wait for Ray's count to settle."""
        with self.gcs.lock:
            if self.gcs.running() == self.gcs.tasks:
                self.gcs.disk = self.gcs.disk % 100 + 1
            self.gcs.tasks = tasks

    def serve(self, tasks, timeout_s=60):
        """Ask for so many tasks, and wait until just the machines that they need exist."""
        self.ask(tasks)
        wait_for(lambda: self.gcs.running() == len(self.ec2.live()) == tasks, timeout_s)

    def launched(self):
        return len(self.ec2.machines)

    def _follow_machines(self):
        starts = list(self._started.iterdir())
        live, raylets = self.ec2.live(), {raylet.instance: raylet for raylet in self.gcs.alive()}
        for start in starts:
            with suppress(FileNotFoundError):
                start.unlink()
            if start.name in live and start.name not in raylets:
                self.gcs.raylets.append(Raylet(start.name))
        for instance in raylets.keys() - live:
            self.gcs.end(raylets[instance])
