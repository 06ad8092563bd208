import json
import sys
import time
from typing import NamedTuple

import pytest

from tests.support.nats import NatsServer
from tidegate.daemon.cli import main


class Ran(NamedTuple):
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)

    @property
    def lines(self):
        return [json.loads(line) for line in self.out.splitlines()]


@pytest.fixture
def zone(monkeypatch):
    def choose(name):
        monkeypatch.setenv("TZ", name)
        time.tzset()

    choose("UTC")
    yield choose
    monkeypatch.undo()
    time.tzset()


@pytest.fixture
def tidegate(monkeypatch, capsys, tmp_path, zone):
    """Runs a command in this process, and requires the exit code `code`."""
    monkeypatch.setenv("TIDEGATE_STATE_DIR", str(tmp_path / "state"))
    monkeypatch.setenv("COLUMNS", "400")

    def run(*arguments, code=0):
        capsys.readouterr()
        monkeypatch.setattr(sys, "argv", ["tidegate", *map(str, arguments)])
        with pytest.raises(SystemExit) as ended:
            main()
        ran = Ran(ended.value.code, *capsys.readouterr())
        assert ran.code == code, ran.err
        return ran

    return run


@pytest.fixture
def server(tmp_path):
    with NatsServer(tmp_path) as server:
        yield server
