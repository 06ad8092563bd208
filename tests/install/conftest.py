import json
import os
import subprocess

import pytest

from tests.support.daemon import TIDEGATE

NO_HOSTS = {
    "provider": {"type": "local", "head_ip": "127.0.0.1", "worker_ips": []},
    "head_start_ray_commands": ["ray start --head --no-monitor"],
}


def tidegate(*arguments, env=None, code=0):
    """The command's output, once it has exited with that code."""
    env = {key: value for key, value in (env or os.environ).items() if key != "SUDO_USER"}
    command = [TIDEGATE, *map(str, arguments)]
    done = subprocess.run(command, env=env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    assert done.returncode == code and "Traceback" not in done.stdout, done.stdout
    return done.stdout


@pytest.fixture
def cluster_file(tmp_path):
    path = tmp_path / "my 100% $cluster.json"
    path.write_text(json.dumps(NO_HOSTS))
    return path
