import json
import secrets
import shutil

import pytest

from tests.providers.contract import Steps
from tests.support.sshd import sshd
from tidegate.daemon.config import read
from tidegate.events import Instance
from tidegate.providers.base import Site
from tidegate.providers.ssh import SshSetup
from tidegate.providers.ssh.files import staging_directory

__all__ = ["sshd"]

ADDRESS = "127.0.0.11"


class Rig:
    """A head with a cluster file, and the machine at ADDRESS."""

    def __init__(self, sshd, tmp_path):
        self.sshd, self.path, self.head = sshd, tmp_path / "cluster.json", tmp_path / "head"
        self.head.mkdir()
        self.name = f"test-{secrets.token_hex(4)}"
        self.site = Site(tmp_path / "state", "127.0.0.1:6379", "127.0.0.1")
        self.home = sshd.home(ADDRESS)

    def document(self, worker=None, **keys):
        machine = {"node_config": {"InstanceType": "m5.large"}, "resources": {"CPU": 2}}
        return {
            "cluster_name": self.name,
            "provider": {"type": "aws", "region": "us-west-2"},
            "auth": self.sshd.auth,
            "available_node_types": {"head": machine, "small": machine | (worker or {})},
            "head_node_type": "head",
            "setup_commands": [],
            "worker_start_ray_commands": [],
            **keys,
        }

    def ssh(self, boot_timeout_s=30, **keys):
        self.path.write_text(json.dumps(self.document(**keys)))
        return SshSetup(read(self.path).spec, self.site, boot_timeout_s)

    def instance(self, address=ADDRESS, attempt="a1"):
        return Instance(id=f"i-{address}", node_type="small", address=address, attempt=attempt)

    async def set_up(self, progress=None, prepared=False, attempt="a1", **keys):
        progress = progress or Steps()
        await self.ssh(**keys).set_up("n1", self.instance(attempt=attempt), progress, "m5.large", prepared)
        return progress

    def trail(self):
        """The words that commands appended to ~/trail."""
        path = self.home / "trail"
        return path.read_text().split() if path.exists() else []


@pytest.fixture
def rig(sshd, tmp_path, monkeypatch):
    rig = Rig(sshd, tmp_path)
    monkeypatch.setenv("HOME", str(rig.head))
    for name in ("RAY_AUTH_TOKEN", "RAY_AUTH_TOKEN_PATH", "RAY_AUTH_MODE"):
        monkeypatch.delenv(name, raising=False)
    yield rig
    shutil.rmtree(staging_directory(rig.name), ignore_errors=True)
