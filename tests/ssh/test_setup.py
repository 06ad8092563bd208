import asyncio
import json
import subprocess
from dataclasses import replace

import psutil
import pytest

from tests.providers.contract import Steps, eventually
from tests.ssh.conftest import ADDRESS
from tidegate.providers.base import ProviderError
from tidegate.providers.spec import Auth
from tidegate.providers.ssh import connection, setup


def mark(word):
    return f"echo {word} >> ~/trail"


def outline(progress):
    return [(step.kind, step.number, step.exit_code) for step in progress.steps]


async def contents(path):
    """Wait for a command to write this file."""

    async def written():
        return path.exists() and path.read_text()

    return await eventually(written)


COMMANDS = {
    "initialization_commands": [mark("init")],
    "setup_commands": [mark("common")],
    "worker_setup_commands": [mark("worker")],
    "worker_start_ray_commands": [mark("start")],
}


async def test_steps_run_in_rays_order_and_each_is_reported(rig):
    (rig.head / "data").write_text("mounted")
    keys = COMMANDS | {"initialization_commands": ["cat ~/data >> ~/trail; echo >> ~/trail"]}
    progress = await rig.set_up(file_mounts={"~/data": "~/data"}, **keys)
    assert rig.trail() == ["mounted", "common", "worker", "start"]
    assert [(kind, number) for kind, number, _ in outline(progress)] == [
        ("connect", 1), ("files", 1), ("initialization", 1), ("setup", 1), ("setup", 2), ("start", 1),
    ]  # fmt: skip
    assert all(step.exit_code == 0 and step.duration_ms > 0 for step in progress.steps)


async def test_commands_get_rays_shell_and_variables(rig):
    with (rig.home / ".bashrc").open("a") as file:
        file.write("case $- in *i*) export FROM_BASHRC=yes;; esac\n")
    labels = {"team": "it's $(not) `run`"}
    await rig.set_up(
        worker={"labels": labels},
        auth_mode="disabled",
        setup_commands=["test -t 1 && env > ~/setup.env"],
        worker_start_ray_commands=["env > ~/start.env"],
    )
    during_setup, at_start = (
        dict(line.partition("=")[::2] for line in (rig.home / name).read_text().splitlines())
        for name in ("setup.env", "start.env")
    )
    always = {"FROM_BASHRC": "yes", "OMP_NUM_THREADS": "1", "RAY_HEAD_IP": "127.0.0.1"}
    assert during_setup.items() >= always.items()
    assert "RAY_OVERRIDE_RESOURCES" not in during_setup
    assert json.loads(at_start.pop("RAY_OVERRIDE_LABELS")) == labels
    assert {name: value for name, value in at_start.items() if name.startswith("RAY_")} == {
        "RAY_HEAD_IP": "127.0.0.1",
        "RAY_AUTH_MODE": "disabled",
        "RAY_OVERRIDE_RESOURCES": '{"CPU":2}',
        "RAY_CLOUD_INSTANCE_ID": f"i-{ADDRESS}",
        "RAY_NODE_TYPE_NAME": "small",
        "RAY_CLOUD_INSTANCE_TYPE_NAME": "m5.large",
    }


async def test_f31_a_failure_shows_command_exit_code_and_last_output(rig):
    failing = "seq 100; echo no such pack$((1+1)) >&2; exit 7"
    progress = Steps()
    with pytest.raises(ProviderError) as raised:
        await rig.set_up(progress, setup_commands=[mark(1), mark(2), failing, mark(4)])
    assert (raised.value.kind, raised.value.code) == ("setup", "setup_3")
    assert outline(progress)[-1] == ("setup", 3, 7)
    assert rig.trail() == ["1", "2"]
    assert not progress.started
    for text in (str(raised.value), rig.site.private.tail("n1")):
        assert failing in text and "exit code 7" in text and "100\nno such pack2" in text
    assert rig.site.private.path("n1").stat().st_mode & 0o077 == 0


async def test_a_flood_of_output_keeps_its_start_and_its_end(rig):
    await rig.set_up(setup_commands=["seq 300000"])
    kept = rig.site.private.path("n1").read_text()
    assert len(kept) < 400_000
    assert "\n1\n2\n" in kept and "bytes left out" in kept and kept.replace("\r", "").endswith("\n300000\n")


async def test_a_cancelled_node_never_starts_ray(rig):
    class Cancelled(Steps):
        async def starting_ray(self):
            raise LookupError

    with pytest.raises(LookupError):
        await rig.set_up(Cancelled(), **COMMANDS)
    assert rig.trail() == ["init", "common", "worker"]


async def test_a_second_set_up_only_starts_ray_again(rig):
    await rig.set_up(**COMMANDS)
    await rig.set_up(attempt="restarted", **COMMANDS)
    assert rig.trail() == ["init", "common", "worker", "start", "start"]


async def test_edited_commands_or_mounts_set_the_machine_up_again(rig):
    (rig.head / "requirements.txt").write_text("a")
    mounts = {"~/requirements.txt": "~/requirements.txt"}
    await rig.set_up(setup_commands=[mark(1)], file_mounts=mounts)
    await rig.set_up(setup_commands=[mark(2)], file_mounts=mounts)
    (rig.head / "requirements.txt").write_text("a b")
    await rig.set_up(setup_commands=[mark(2)], file_mounts=mounts)
    assert rig.trail() == ["1", "2", "2"]


async def test_what_a_job_writes_into_a_mount_repeats_no_set_up(rig):
    (rig.head / "code").mkdir()
    ssh = rig.ssh(setup_commands=[mark(1)], file_mounts={"~/code": "~/code"})
    await ssh.set_up("n1", rig.instance(), Steps())
    (rig.head / "code/output").touch()
    await ssh.set_up("n1", rig.instance(), Steps())
    assert rig.trail() == ["1"] and (rig.home / "code/output").exists()


async def test_a_running_machine_that_ray_prepared_only_starts_ray(rig):
    await rig.set_up(prepared=True, attempt="", **COMMANDS)
    assert rig.trail() == ["start"]


async def test_an_interrupted_set_up_ends_its_command_and_resumes_there(rig):
    commands = [mark(1), "test -e ~/pid || { echo $BASHPID > ~/pid; exec sleep 600; }", mark(3)]
    task = asyncio.create_task(rig.set_up(setup_commands=commands))
    sleeper = psutil.Process(int(await contents(rig.home / "pid")))
    task.cancel()

    async def ended():
        return not sleeper.is_running() or sleeper.status() == psutil.STATUS_ZOMBIE

    await eventually(ended)
    await rig.set_up(setup_commands=commands)
    assert rig.trail() == ["1", "3"]


async def test_two_set_ups_at_once_run_each_command_once(rig):
    commands = [f"{mark(1)}; sleep 0.3", mark(2)]
    await rig.set_up(worker={"worker_setup_commands": []})
    await asyncio.gather(*(rig.set_up(setup_commands=commands) for _ in range(2)))
    assert rig.trail() == ["1", "2"]


async def test_a_background_command_outlives_its_step_and_blocks_no_other(rig):
    background = "nohup sh -c 'echo $$ > ~/pid; exec sleep 600' >/dev/null 2>&1 &"
    await rig.set_up(setup_commands=[f"{background} until [ -s ~/pid ]; do sleep 0.02; done", mark(2)])
    sleeper = psutil.Process(int((rig.home / "pid").read_text()))
    assert sleeper.status() != psutil.STATUS_ZOMBIE
    sleeper.kill()


async def test_a_command_that_hangs_ends_at_its_deadline(rig):
    with (
        connection.Connection(ADDRESS, Auth(**rig.sshd.auth), rig.site.private, "n1") as link,
        pytest.raises(connection.CommandFailed, match=r"not done after 0\.5 s: sleep 600") as raised,
    ):
        await link.shell("sleep 600", timeout_s=0.5)
    assert raised.value.exit_code is None


async def test_each_initialization_command_is_followed_by_a_new_login(rig):
    await rig.set_up(initialization_commands=["true", "true"], setup_commands=["true"])
    assert rig.sshd.logins(ADDRESS) >= 3


async def test_one_login_serves_a_set_up_however_long_the_state_directorys_path(rig, tmp_path):
    rig.site = replace(rig.site, state_dir=tmp_path / ("100% long " * 20))
    await rig.set_up(setup_commands=["true"] * 5)
    assert rig.sshd.logins(ADDRESS) < 5
    assert not [path for path in rig.site.private.directory.glob("ssh-*") if path.is_file()]


async def test_a_machine_that_changes_its_host_key_gets_no_more_commands(rig):
    swap = f"cd {rig.sshd.root} && cp key host_key && cp key.pub host_key.pub"
    with pytest.raises(ProviderError, match="Host key verification failed"):
        await rig.set_up(initialization_commands=[swap], setup_commands=[mark("secret")])
    assert rig.trail() == []


async def test_a_booting_machine_is_waited_for_and_delays_no_other(rig, monkeypatch):
    monkeypatch.setattr(setup, "KNOCK_INTERVAL_S", 0.05)
    monkeypatch.setattr(setup, "MAX_SETUPS", 1)
    rig.sshd.down(ADDRESS)
    ssh = rig.ssh(worker_start_ray_commands=[mark("start")])
    slow = asyncio.create_task(ssh.set_up("n1", rig.instance(), Steps()))
    await ssh.set_up("n2", rig.instance("127.0.0.12"), Steps())
    assert not slow.done()
    rig.sshd.up(ADDRESS)
    await slow
    assert rig.trail() == ["start"]


async def test_machines_are_set_up_at_once_within_the_bound(rig, monkeypatch, tmp_path):
    monkeypatch.setattr(setup, "MAX_SETUPS", 2)
    log = tmp_path / "overlap"
    wait_for_another = f"until [ $(grep -c + {log}) -ge 2 ]; do sleep 0.02; done"
    ssh = rig.ssh(setup_commands=[f"echo + >> {log}; {wait_for_another}; echo - >> {log}"])
    await asyncio.gather(*(ssh.set_up(f"n{n}", rig.instance(f"127.0.0.{n}"), Steps()) for n in range(2, 7)))
    signs = log.read_text().split()
    assert max(signs[:n].count("+") - signs[:n].count("-") for n in range(11)) == 2


async def test_a_wrong_key_fails_at_the_boot_deadline_with_sshs_words(rig, tmp_path):
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", tmp_path / "other"], check=True)
    auth, progress = rig.sshd.auth | {"ssh_private_key": str(tmp_path / "other")}, Steps()
    with pytest.raises(ProviderError, match="Permission denied"):
        await rig.set_up(progress, auth=auth, boot_timeout_s=0)
    assert outline(progress) == [("connect", 1, None)]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"auth": {"ssh_private_key": "~/absent.pem"}}, "ssh_private_key cannot be read: ~/absent.pem"),
        ({"file_mounts": {"~/x": "~/absent"}}, "no such file on the head: rsync .*absent"),
    ],
)
async def test_a_file_that_the_head_lacks_fails_at_once(rig, keys, message):
    with pytest.raises(ProviderError, match=message):
        await rig.set_up(**keys)
