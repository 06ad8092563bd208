"""Real nats-servers on loopback, alone or three in a cluster."""

import json
import os
import re
import signal
import socket
import subprocess
import time
from contextlib import closing
from http.client import HTTPConnection
from pathlib import Path

import pytest
import trustme

from tidegate.daemon.runtime.nats_config import find_program, free_port, version
from tidegate.events.errors import TidegateError

NEWER = Path(__file__).parents[2] / ".tools/nats-server"
CLUSTER_CONF = Path(__file__).parents[2] / "deploy/nats/cluster.conf"
ROLES = ("daemon", "worker", "reader", "subscriber")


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
    """`settings` are merged into the configuration. `conf` runs a whole file instead."""

    def __init__(self, folder, at_least=(2, 9), conf=None, port=None, **settings):
        self.port = port or free_port()
        self.url = f"nats://127.0.0.1:{self.port}"
        self.folder = Path(folder) / f"nats-{self.port}"
        self.store = self.folder / "jetstream"
        self.folder.mkdir(parents=True)
        self._program, self._conf = program(at_least), conf or self.folder / "server.conf"
        if not conf:
            defaults = {"listen": f"127.0.0.1:{self.port}", "jetstream": {"store_dir": "."}}
            self._conf.write_text(json.dumps(defaults | settings, indent=1))

    def start(self):
        with (self.folder / "server.log").open("ab") as output:
            command = [self._program, "--config", self._conf]
            self.process = subprocess.Popen(command, cwd=self.folder, stderr=output)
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
        os.waitpid(self.process.pid, os.WUNTRACED)

    def resume(self):
        self.process.send_signal(signal.SIGCONT)

    __enter__ = start

    def __exit__(self, *_):
        self.kill()


class NatsCluster:
    """Three servers on deploy/nats/cluster.conf, with TLS. Clients need `env`."""

    def __init__(self, folder):
        authority = trustme.CA()
        authority.cert_pem.write_to_path(folder / "ca.pem")
        authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(folder / "server.pem")
        self.env = {"TIDEGATE_NATS_CA": str(folder / "ca.pem")}
        peers = [f"127.0.0.1:{free_port()}" for _ in range(3)]
        self.servers, self._monitors = {}, {}
        for name, peer in zip(("nats-1", "nats-2", "nats-3"), peers, strict=True):
            server = self.servers[name] = NatsServer(folder, (2, 10), conf=folder / f"{name}.conf")
            values = {
                "NAME": name,
                "CLIENTS": f"127.0.0.1:{server.port}",
                "PEERS": peer,
                "ROUTES": [f"nats://{each}" for each in peers],
                "STORE": ".",
                "CA": str(folder / "ca.pem"),
                "CERT": str(folder / "server.pem"),
                "KEY": str(folder / "server.pem"),
            } | {f"{role.upper()}_PASSWORD": f"{role}-secret" for role in ROLES}
            text = CLUSTER_CONF.read_text()
            for key, value in values.items():
                text = re.sub(rf"(?m)^(# )?{key}: .*", f"{key}: {json.dumps(value)}", text)
            self._monitors[name] = f"127.0.0.1:{free_port()}"
            (folder / f"{name}.conf").write_text(f'{text}http: "{self._monitors[name]}"\n')

    def url(self, role):
        return ",".join(f"tls://{role}:{role}-secret@127.0.0.1:{each.port}" for each in self.servers.values())

    def __enter__(self):
        """In a few of 100 first starts, 2.10 leaves a server out of JetStream until that is restarted."""
        missing = set(self.servers)
        for _ in range(5):
            for name in sorted(missing):
                self.servers[name].start()
            deadline = time.monotonic() + 10
            while (missing := self._missing()) and time.monotonic() < deadline:
                time.sleep(0.05)
            if not missing:
                return self
            for name in missing:
                self.servers[name].kill()
        self.__exit__()
        raise RuntimeError(f"{missing} did not join the cluster")

    def _missing(self):
        """The servers that JetStream's leader does not know as up to date."""
        for name, address in self._monitors.items():
            with closing(HTTPConnection(address, timeout=30)) as monitor:
                monitor.request("GET", "/jsz")
                meta = json.load(monitor.getresponse()).get("meta_cluster", {})
            if meta.get("leader") == name:
                followers = {each["name"] for each in meta.get("replicas", ()) if each["current"]}
                return set(self.servers) - {name} - followers
        return set(self.servers)

    def __exit__(self, *_):
        for server in self.servers.values():
            server.kill()
