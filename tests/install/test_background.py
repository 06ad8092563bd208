import asyncio
import os

import pytest

from tests.support.sshd import write_program
from tidegate.daemon.runtime.install import background
from tidegate.events.errors import TidegateError


@pytest.fixture
def daemon(tmp_path):
    """Makes a script the `tidegate` that is supervised, and gives the environment to do it in."""

    def daemon(script):
        write_program(tmp_path / "bin/tidegate", script)
        path = f"{tmp_path / 'bin'}:{os.environ['PATH']}"
        return {"PATH": path, "TIDEGATE_FILE": "cluster.yaml", "TIDEGATE_STATE_DIR": str(tmp_path)}

    return daemon


async def test_a_silent_daemon_is_ended_and_a_bad_file_is_not_tried_again(daemon, tmp_path, monkeypatch):
    script = f"cd {tmp_path}; ulimit -c 0; [ -e hung ] && exit 78; touch hung; exec sleep 600"
    for name, value in daemon(script).items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(background, "WATCHDOG_S", 0.5)
    monkeypatch.setattr(background, "RESTART_S", 0.05)
    monkeypatch.setattr(background, "_tell_installer", lambda outcome: None)
    await asyncio.wait_for(background.Supervisor(tmp_path).run(), 30)
    said = (tmp_path / "daemon.log").read_text()
    assert "has not answered" in said and "is started again" in said


def test_a_daemon_that_does_not_start_has_its_last_line_shown(daemon, tmp_path):
    try:
        with pytest.raises(TidegateError, match="did not start:\nwrong token"):
            background.start(tmp_path, daemon("echo starting; echo wrong token; exit 1"))
    finally:
        assert background.stop(tmp_path)
