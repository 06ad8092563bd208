"""Who may do what: on the daemon's own server, and on a cluster set up as deploy/nats says."""

import asyncio
import os
import signal
import stat
from contextlib import aclosing

import pytest

from tests.runtime.test_log import everything, fact, order, started
from tests.support.nats import NatsCluster, NatsServer, program
from tidegate.daemon.runtime import own_nats
from tidegate.daemon.runtime.own_nats import OwnNats
from tidegate.daemon.runtime.place import Place
from tidegate.daemon.runtime.reader import open_reader
from tidegate.daemon.runtime.shelf import Shelf
from tidegate.events import PricesChanged
from tidegate.events.errors import TidegateError
from tidegate.events.jetstream import JetStreamLog, connect
from tidegate.events.log import Deposed
from tidegate.events.subjects import LogName

NAME = LogName("test")


@pytest.fixture
async def own(tmp_path, request, monkeypatch):
    monkeypatch.setenv("TIDEGATE_NATS_SERVER", program(at_least=getattr(request, "param", (2, 9))))
    server = OwnNats(tmp_path)
    await server.take_over()
    yield server
    server.close()


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with NatsCluster(tmp_path_factory.mktemp("nats")) as cluster:
        yield cluster


@pytest.fixture
def three(cluster, monkeypatch):
    monkeypatch.setenv("TIDEGATE_NATS_CA", cluster.env["TIDEGATE_NATS_CA"])
    return cluster


async def check_that_a_subscriber_only_listens(log, url):
    async with connect(url) as link:
        live = await link.client.subscribe(log.name.live)
        await link.client.flush()
        await log.append(fact())
        before = await everything(log), (await log.link.js.consumer_info(log.name.stream, "workers")).config
        for subject in (
            log.name.decisions,
            log.name.subject(fact()),
            f"{log.name.prefix}.live.decision",
            f"$JS.API.STREAM.DELETE.{log.name.stream}",
            f"$JS.API.STREAM.PURGE.{log.name.stream}",
            f"$JS.API.CONSUMER.DELETE.{log.name.stream}.workers",
            f"$JS.API.CONSUMER.CREATE.{log.name.stream}.workers",
            f"$JS.API.STREAM.INFO.{log.name.stream}",
        ):
            await link.client.publish(subject, b"", reply=log.name.decisions)
            await link.client.flush()
            await link.client.flush()
            assert f'publish to "{subject.lower()}"' in str(link.client.last_error)
        after = await everything(log), (await log.link.js.consumer_info(log.name.stream, "workers")).config
        assert before == after
        await log.append(fact("heard"))
        while b"heard" not in (message := await live.next_msg(10)).data:
            pass
        assert int(message.headers["Nats-Sequence"]) == (await log.extent()).last


@pytest.mark.parametrize("own", [(2, 9), (2, 10)], indirect=True, ids=str)
async def test_the_own_server_is_private(own, tmp_path):
    for path in (
        own.directory,
        own.directory / "server.conf",
        own.directory / "access.json",
        tmp_path / "subscriber.url",
    ):
        assert not stat.S_IMODE(path.stat().st_mode) & 0o077
    with pytest.raises(TidegateError, match="refused the user name or password"):
        async with connect(f"127.0.0.1:{own.access.port}"):
            pass
    async with connect(own.access.url) as link:
        assert ("sync_interval" in (own.directory / "server.conf").read_text()) == (link.version >= (2, 10))
        await (log := JetStreamLog(link, NAME)).create()
        await check_that_a_subscriber_only_listens(log, (tmp_path / "subscriber.url").read_text().strip())


async def test_an_own_server_that_hangs_is_replaced(own, monkeypatch, caplog):
    monkeypatch.setattr(own_nats, "STUCK_S", 0)
    monkeypatch.setattr(own_nats, "WATCH_S", 0.05)
    async with connect(own.access.url) as link:
        monkeypatch.setattr(link.js, "_timeout", 0.2)
        await (log := JetStreamLog(link, NAME)).create()
        hung = own._process
        supervisor = asyncio.create_task(own.supervise(lambda: link.problem and hung.poll() is None))
        hung.send_signal(signal.SIGSTOP)
        os.waitpid(hung.pid, os.WUNTRACED)
        assert await log.append(fact()) == 1
        supervisor.cancel()
    assert "nats-server is stuck" in caplog.text


async def test_a_subscriber_that_never_reads_is_dropped_and_stops_no_write(own):
    _, stalled = await asyncio.open_connection("127.0.0.1", own.access.port)
    login = f'CONNECT {{"user":"subscriber","pass":"{own.access.subscriber}","headers":true}}'
    stalled.write(f"{login}\r\nSUB {NAME.live} 1\r\n".encode())
    async with connect(own.access.url) as link:
        await (log := JetStreamLog(link, NAME)).create()
        while "Slow Consumer" not in (own.directory / "server.log").read_text():
            await log.append(PricesChanged(prices={"x" * 500_000: 1.0}))
            assert link.problem is None
    stalled.close()


async def test_each_role_of_a_cluster_can_do_its_job_and_no_more(three, tmp_path):
    async with connect(three.url("daemon")) as daemon, connect(three.url("worker")) as worker:
        log, workers_log = JetStreamLog(daemon, NAME), JetStreamLog(worker, NAME)
        await log.create(replicas=3)
        await Shelf(log).create(replicas=3)
        fence = await log.append_fenced(order(), 0)
        async with aclosing(workers_log.deliveries()) as deliveries:
            await (await anext(deliveries)).ack()
        await workers_log.append(fact())
        assert (await Shelf(workers_log).view()).seq == 2
        async with open_reader(Place(tmp_path, three.url("reader"))) as reader:
            assert (await reader.view()).seq == 2
            assert await reader.daemon() is None
            for link in (daemon, worker, reader.log.link):
                assert link.client.last_error is None
            refused = await asyncio.gather(
                workers_log.append_fenced(order(), fence),
                workers_log.trim(2),
                reader.log.append(fact()),
                daemon.ask(lambda: daemon.js.delete_stream(NAME.stream)),
                return_exceptions=True,
            )
        assert all("does not allow these credentials" in str(error) for error in refused)
    async with connect(three.url("daemon")) as daemon:
        log = JetStreamLog(daemon, NAME)
        assert len(await everything(log)) == 2
        await check_that_a_subscriber_only_listens(log, three.url("subscriber"))


async def test_a_server_whose_certificate_is_not_trusted_gets_no_password(three, monkeypatch):
    monkeypatch.delenv("TIDEGATE_NATS_CA")
    with pytest.raises(TidegateError, match="certificate verify failed"):
        async with connect(three.url("daemon")):
            pass


async def test_a_tls_connection_that_the_server_ends_leaves_no_warning(three, caplog):
    with pytest.raises(TidegateError, match="refused the user name or password"):
        async with connect(three.url("nobody")):
            pass
    async with connect(three.url("reader")) as link:
        link.client._transport.write(b"NONSENSE\r\n")
        while link.client.is_connected:
            await asyncio.sleep(0.01)
    assert "eof_received" not in caplog.text


async def test_a_replicated_log_has_one_winner_too(three):
    async with connect(three.url("daemon")) as one, connect(three.url("daemon")) as other:
        logs = [JetStreamLog(link, LogName("race")) for link in (one, other, one, other)]
        await logs[0].create(replicas=3)
        fence = 0
        for _ in range(30):
            results = await asyncio.gather(
                *(log.append_fenced(started(), fence) for log in logs), return_exceptions=True
            )
            [fence] = [result for result in results if not isinstance(result, Deposed)]


async def test_replication_is_refused_on_2_9(tmp_path):
    with NatsServer(tmp_path) as server:
        async with connect(server.url) as link:
            if link.version >= (2, 10):
                pytest.skip("the installed nats-server is newer than 2.9")
            with pytest.raises(TidegateError, match=r"needs nats-server 2\.10"):
                await JetStreamLog(link, NAME).create(replicas=3)
