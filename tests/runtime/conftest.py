import pytest

from tests.support.nats import NatsServer
from tidegate.events.jetstream import JetStreamLog, connect
from tidegate.events.subjects import LogName


@pytest.fixture
def server(tmp_path):
    with NatsServer(tmp_path) as server:
        yield server


@pytest.fixture
async def log(server):
    async with connect(server.url) as link:
        log = JetStreamLog(link, LogName("test"))
        await log.create()
        yield log
