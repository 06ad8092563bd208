"""There is no Docker engine here. A stand-in records what it is told, by us and by Ray's own runner."""

import asyncio
import re
import shutil
from pathlib import Path
from unittest.mock import Mock

import pytest

from tests.ssh.conftest import ADDRESS
from tidegate.providers.ssh.files import staging_directory

DOCKER = {"image": "rayproject/ray:latest", "container_name": "ray_container"}
COMMANDS = {
    "initialization_commands": ["echo init >> ~/trail"],
    "worker_setup_commands": ["""pip install -r ~/code/needs.txt && echo "it's $HOME\""""],
    "worker_start_ray_commands": ["ulimit -n 65536; ray start --address=$RAY_HEAD_IP:6379"],
}


@pytest.fixture(autouse=True)
def engine(rig):
    for name in ("docker", "podman"):
        rig.sshd.program(name, Path(__file__).with_name("docker_stand_in.sh").read_text())
    (rig.head / "code").mkdir()
    (rig.head / "code/needs.txt").touch()


def take_calls(rig):
    calls = (rig.home / "calls").read_text().split("\n\0")[:-1]
    (rig.home / "calls").unlink()
    return [call.split("\0")[:-1] for call in calls]


def take_everything(rig):
    """The engine's calls and the staged files. Free memory moves, so shared memory is set apart."""
    calls, shm = take_calls(rig), 0
    for call in calls:
        for place, word in enumerate(call):
            if size := re.fullmatch(r"--shm-size=([\d.]+)b", word):
                call[place], shm = "--shm-size", float(size[1])
    staging = Path(staging_directory(rig.name))
    staged = sorted(staging.rglob("*"))
    shutil.rmtree(staging, ignore_errors=True)
    (rig.home / "container").unlink()
    return calls, staged, shm


def set_up_by_ray(document):
    from ray.autoscaler._private.util import prepare_config
    from ray.autoscaler.node_provider import NodeProvider
    from ray.autoscaler.v2.instance_manager.config import AutoscalingConfig
    from ray.autoscaler.v2.instance_manager.ray_installer import RayInstaller

    class OneMachine(NodeProvider):
        tags = {}  # noqa: RUF012
        internal_ip = Mock(return_value=ADDRESS)
        is_terminated = Mock(return_value=False)
        node_tags = Mock(side_effect=lambda _: dict(OneMachine.tags))
        set_node_tags = Mock(side_effect=lambda _, new: OneMachine.tags.update(new))

    config = AutoscalingConfig(prepare_config(document))
    instance = Mock(instance_type="small", cloud_instance_id=f"i-{ADDRESS}")
    RayInstaller(OneMachine({}, document["cluster_name"]), config).install_ray(instance, "127.0.0.1")


@pytest.mark.parametrize(
    ("docker", "worker", "gpu"),
    [
        (
            {
                "run_options": ["--ulimit nofile=65536:65536", "-e USER=$USER"],
                "worker_run_options": ["--init"],
            },
            {"labels": {"disk": "ssd"}},
            True,
        ),
        (
            {"use_podman": True, "worker_run_options": ["--init"], "run_options": ["--shm-size=1g"]},
            {"docker": {"worker_image": "gpu:1", "worker_run_options": ["--rm"], "pull_before_run": False}},
            False,
        ),
    ],
)
async def test_the_engine_is_told_what_ray_would_tell_it(rig, docker, worker, gpu):
    rig.sshd.program("nvidia-smi", "echo a table" if gpu else "exit 9")
    rig.sshd.program("uptime", "true")
    mounts = {"~/code": "~/code", "/opt/needs.txt": "~/code/needs.txt"}
    keys = COMMANDS | {
        "docker": DOCKER | docker,
        "worker": worker,
        "file_mounts": mounts,
        "auth_mode": "token",
    }

    await rig.set_up(**keys)
    calls, staged, shm = take_everything(rig)
    await asyncio.to_thread(set_up_by_ray, rig.document(**keys))
    rays_calls, rays_staged, rays_shm = take_everything(rig)

    assert [call[1] for call in calls] == ["pull", "run", "exec", "exec"]
    assert ("--runtime=nvidia" in calls[1]) == gpu
    assert calls == rays_calls
    assert staged == rays_staged
    assert shm == pytest.approx(rays_shm, rel=0.5)


async def test_a_container_is_kept_while_it_serves_and_set_up_anew_once_it_does_not(rig):
    keys = COMMANDS | {"docker": DOCKER, "file_mounts": {"~/code": "~/code"}}

    async def verbs(**edits):
        await rig.set_up(**keys | edits)
        return [call[1] for call in take_calls(rig)]

    assert await verbs() == ["pull", "run", "exec", "exec"]
    assert await verbs() == ["exec"]
    assert rig.trail() == ["init"]
    (rig.home / "container").unlink()  # The machine was stopped, and started again.
    assert await verbs() == ["pull", "run", "exec", "exec"]
    assert rig.trail() == ["init", "init"]
    assert await verbs(docker=DOCKER | {"image": "newer"}) == ["pull", "rm", "run", "exec", "exec"]
