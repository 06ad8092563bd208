import pytest

from tests.runtime.stage import Stage
from tests.support.fake_ec2 import ec2  # noqa: F401
from tests.support.nats import NatsServer
from tests.support.sshd import sshd  # noqa: F401
from tidegate.events.jetstream import JetStreamLog, connect, link, pull
from tidegate.events.subjects import LogName


@pytest.fixture
def server(tmp_path, request):
    with NatsServer(tmp_path, at_least=getattr(request, "param", (2, 9))) as server:
        yield server


@pytest.fixture
async def log(server, monkeypatch):
    """It is patient, since tests make some requests only once and the machine may be busy."""
    monkeypatch.setattr(link, "REQUEST_TIMEOUT_S", 30)
    monkeypatch.setattr(pull, "PULL_S", 0.2)
    async with connect(server.url) as connection:
        log = JetStreamLog(connection, LogName("test"))
        await log.create()
        yield log


@pytest.fixture
def stage(tmp_path, ec2, sshd):  # noqa: F811
    with Stage(tmp_path, ec2, sshd) as stage:
        yield stage
        assert stage.gcs.tasks_lost == 0
