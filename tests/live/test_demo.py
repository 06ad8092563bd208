"""`tidegate demo`, as a new user meets it."""

import os
import pty
import secrets
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.daemon import TIDEGATE
from tests.support.data import REPO
from tests.support.ray_cluster import wait_for
from tidegate.providers.process.family import Family
from tidegate.providers.process.head import MARKER

pytestmark = pytest.mark.live


@pytest.fixture
def family(monkeypatch):
    """Every process that the test starts from here on."""
    monkeypatch.setenv("TEST_DEMO", name := secrets.token_hex(8))
    started = Family("TEST_DEMO", frozenset({name}))
    yield started
    started.end(grace_s=0)


def test_the_demo_from_a_wheel_launches_what_is_needed_and_leaves_only_its_log(tmp_path, family):
    subprocess.run(
        [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path], cwd=REPO, check=True
    )
    shutil.unpack_archive(next(tmp_path.glob("*.whl")), tmp_path / "installed", "zip")
    env = os.environ | {
        "PYTHONPATH": str(tmp_path / "installed"),
        "RAY_ADDRESS": "127.0.0.1:1",  # The user's own cluster and log are none of the demo's business.
        "TIDEGATE_NATS": "nats://127.0.0.1:1",
    }
    demo = subprocess.run(
        [TIDEGATE, "demo", "--keep", "log"], cwd=tmp_path, env=env, capture_output=True, text=True
    )
    assert (demo.returncode, demo.stderr) == (0, ""), demo.stdout
    assert "Launched 9 nodes for work that needed 9." in demo.stdout
    assert not family.members()
    subprocess.run([TIDEGATE, "replay", "--verify", "--state-dir", tmp_path / "log"], check=True)


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_a_demo_that_is_cut_short_on_a_terminal_leaves_nothing(how, family):
    ours, theirs = pty.openpty()
    env = os.environ | {"TERM": "xterm", "COLUMNS": "120", "LINES": "50"}
    demo = subprocess.Popen([TIDEGATE, "demo"], stdin=theirs, stdout=theirs, stderr=subprocess.PIPE, env=env)
    os.close(theirs)
    screen = b""
    while b"16 x {1 CPU}" not in screen or b"reserved" not in screen:
        screen += os.read(ours, 2**16)
    directory = Path(next(filter(None, (each.environ().get(MARKER) for each in family.members()))))
    demo.send_signal(how)
    with pytest.raises(OSError):  # The terminal closes when the demo has ended.
        while os.read(ours, 2**16):
            pass
    os.close(ours)
    _, complaint = demo.communicate()
    if how == signal.SIGINT:
        assert (demo.returncode, complaint) == (
            130,
            b"tidegate: the demo was interrupted, and has cleaned up\n",
        )
    wait_for(lambda: not family.members() and not directory.exists(), 0 if how == signal.SIGINT else 30)
