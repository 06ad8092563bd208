import pytest

from tests.ssh.conftest import ADDRESS
from tidegate.providers.base import ProviderError


def write(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)


def tree(root):
    return sorted(str(path.relative_to(root)) for path in root.rglob("*") if path.is_file())


async def test_mounts_are_copied_without_what_is_excluded(rig):
    write(
        rig.head / "my code",
        {"a.py": "", ".git/HEAD": "", "sub/.ignore": "*.o", "sub/b.o": "", "sub/b.c": ""},
    )
    await rig.set_up(
        file_mounts={"~/deep/er/it's here": "~/my code", "~/one/file.py": "~/my code/a.py"},
        rsync_exclude=["**/.git"],
        rsync_filter=[".ignore"],
        cluster_synced_files=["~/not-there-yet"],
    )
    assert tree(rig.home / "deep/er/it's here") == ["a.py", "sub/.ignore", "sub/b.c"]
    assert tree(rig.home / "one") == ["file.py"]


async def test_relative_paths_are_from_where_the_daemon_runs(rig, monkeypatch):
    monkeypatch.chdir(rig.sshd.root)
    write(rig.sshd.root, {"a:b/c.py": ""})
    await rig.set_up(file_mounts={"~/code": "a:b"}, auth=rig.sshd.auth | {"ssh_private_key": "key"})
    assert tree(rig.home / "code") == ["c.py"]


@pytest.mark.parametrize("source", ["file", "RAY_AUTH_TOKEN_PATH", "RAY_AUTH_TOKEN"])
async def test_workers_get_the_heads_token_and_no_command_shows_it(rig, monkeypatch, source):
    path = rig.head / (".ray/auth_token" if source == "file" else "elsewhere")
    write(path.parent, {path.name: "s3cret"})
    path.chmod(0o600)
    if source != "file":
        monkeypatch.setenv(source, str(path) if source.endswith("PATH") else "s3cret")
    await rig.set_up()
    copied = rig.home / ".ray/auth_token"
    assert (copied.read_text(), copied.stat().st_mode & 0o777) == ("s3cret", 0o600)
    assert "s3cret" not in rig.site.private.tail("n1")


async def test_no_token_is_sent_where_authentication_is_off(rig):
    write(rig.head, {".ray/auth_token": "s3cret"})
    await rig.set_up(auth_mode="disabled")
    assert not (rig.home / ".ray").exists()


async def test_continuous_sync_sends_changes_and_one_dead_node_stops_no_other(rig):
    write(rig.head, {"code/a.py": "1"})
    ssh = rig.ssh(file_mounts={"~/code": "~/code"}, file_mounts_sync_continuously=True)
    running = [rig.instance("127.0.0.12"), rig.instance()]
    rig.sshd.down("127.0.0.12")
    with pytest.raises(ProviderError, match=r"i-127\.0\.0\.12"):
        await ssh.maintain(running)
    assert (rig.home / "code/a.py").read_text() == "1"

    logins = rig.sshd.logins(ADDRESS)
    rig.sshd.up("127.0.0.12")
    await ssh.maintain(running)
    assert tree(rig.sshd.home("127.0.0.12") / "code") == ["a.py"]
    assert rig.sshd.logins(ADDRESS) == logins

    write(rig.head, {"code/a.py": "22"})
    await ssh.maintain(running)
    assert (rig.home / "code/a.py").read_text() == "22"


async def test_without_continuous_sync_running_nodes_are_left_alone(rig):
    write(rig.head, {"code/a.py": "1"})
    await rig.ssh(file_mounts={"~/code": "~/code"}).maintain([rig.instance()])
    assert rig.sshd.logins(ADDRESS) == 0
