"""Real nats-servers on loopback, alone or three in a cluster."""

import json
import signal
import socket
import subprocess
import time
from pathlib import Path

import pytest

from tidegate.daemon.runtime.nats_config import find_program, free_port, version
from tidegate.events.errors import TidegateError

NEWER = Path(__file__).parents[2] / ".tools/nats-server"


def program(at_least=(2, 9)):
    """The installed server if it is new enough, else the one that tests/setup.sh fetches."""
    try:
        installed = find_program()
    except TidegateError as error:
        pytest.skip(str(error))
    if version(installed) >= at_least:
        return installed
    if not NEWER.exists():
        pytest.skip("needs nats-server 2.10, which tests/setup.sh fetches")
    return str(NEWER)


class NatsServer:
    """`settings` are merged into the configuration. `conf` and `env` run a whole file instead."""

    def __init__(self, folder, at_least=(2, 9), conf=None, env=None, port=None, **settings):
        self.port = port or free_port()
        self.url = f"nats://127.0.0.1:{self.port}"
        self.folder = Path(folder) / f"nats-{self.port}"
        self.store = self.folder / "jetstream"
        self.folder.mkdir(parents=True)
        self._program, self._env, self._conf = program(at_least), env, conf or self.folder / "server.conf"
        if not conf:
            defaults = {"listen": f"127.0.0.1:{self.port}", "jetstream": {"store_dir": "."}}
            self._conf.write_text(json.dumps(defaults | settings, indent=1))

    def start(self):
        with (self.folder / "server.log").open("ab") as output:
            command = [self._program, "--config", self._conf]
            self.process = subprocess.Popen(command, cwd=self.folder, env=self._env, stderr=output)
        while self.process.poll() is None:
            with socket.socket() as probe:
                if probe.connect_ex(("127.0.0.1", self.port)) == 0:
                    return self
            time.sleep(0.01)
        raise RuntimeError((self.folder / "server.log").read_text())

    def stop(self, how=signal.SIGTERM):
        self.process.send_signal(how)
        self.process.wait()

    def kill(self):
        self.stop(signal.SIGKILL)

    def pause(self):
        self.process.send_signal(signal.SIGSTOP)

    def resume(self):
        self.process.send_signal(signal.SIGCONT)

    __enter__ = start

    def __exit__(self, *_):
        self.kill()
