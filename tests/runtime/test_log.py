"""The log on a real nats-server: order, fencing, outages, and what it does when events are lost."""

import asyncio
import shutil
from contextlib import aclosing

import msgspec
import pytest

from tests.support.nats import NatsServer
from tidegate.events import (
    DaemonStarted,
    DemandWaiting,
    PricesChanged,
    SetupFinished,
    SetupRequested,
    Unreadable,
)
from tidegate.events.errors import TidegateError
from tidegate.events.jetstream import JetStreamLog, connect, find_logs, link, orders
from tidegate.events.log import Deposed, LogGap
from tidegate.events.subjects import LogName


def fact(node="a-1"):
    return SetupFinished(node=node)


def order(node="a-1"):
    return SetupRequested(epoch="a", decided_at=0, node=node)


def started(epoch="a"):
    return DaemonStarted(epoch=epoch, format=1, version="1", solver="1")


async def everything(log, after=0):
    return [event async for batch in log.read(after, (await log.extent()).last) for event in batch]


def hurry(log):
    """Give each request up soon, which spares a test of outages the wait. `log` repeats its requests."""
    log.link.js._timeout = 0.1


async def with_ack_wait(seconds, log, monkeypatch):
    monkeypatch.setattr(orders, "ACK_WAIT_S", seconds)
    await (other := JetStreamLog(log.link, LogName("other"))).create()
    return other


async def test_events_come_back_in_order_with_position_and_time(log):
    positions = [await log.append(fact(f"a-{n}")) for n in range(2500)]
    events = await everything(log)
    assert [event.seq for event in events] == positions == list(range(1, 2501))
    assert [event.node for event in events] == [f"a-{n}" for n in range(2500)]
    assert all(event.at.year > 2020 and event.at.microsecond % 1000 == 0 for event in events)
    assert [event.seq async for batch in log.read(10, 12) for event in batch] == [11, 12]


async def test_large_events_are_read_without_flooding_the_connection(log):
    for _ in range(100):
        await log.append(PricesChanged(prices={"x" * 800_000: 1.0}))
    assert len(await everything(log)) == 100
    assert log.link.reconnects == 0


async def test_what_could_not_be_read_back_is_not_written(log):
    with pytest.raises(msgspec.ValidationError):
        await log.append(PricesChanged(prices={"small": float("inf")}))
    with pytest.raises(TidegateError, match="over the limit of 900,000"):
        await log.append(fact("x" * 2**20))
    assert await log.append(fact()) == 1


@pytest.mark.parametrize("text", ["a.b", "a b", "*", ">", "", "a\r\nPUB x 0", "é/../\\", "x" * 500])
async def test_names_stay_text_in_subjects(log, text):
    odd = JetStreamLog(log.link, LogName(text))
    await odd.create()
    await odd.append(fact(text))
    assert [event.node for event in await everything(odd)] == [text]
    assert await everything(log) == []
    assert await find_logs(log.link) == [log.name, odd.name]


async def test_of_racing_deciders_exactly_one_wins(log):
    fence = 0
    for _ in range(20):
        await log.append(fact())
        race = [log.append_fenced(started(epoch), fence) for epoch in "abcd"]
        results = await asyncio.gather(*race, return_exceptions=True)
        [fence] = [result for result in results if not isinstance(result, Deposed)]


async def test_a_write_whose_answer_is_lost_is_stored_once(log, server):
    hurry(log)
    server.pause()
    writes = asyncio.gather(log.append_fenced(order(), 0), log.append(fact()))
    await asyncio.sleep(0.3)
    server.resume()
    assert sorted(await writes) == [1, 2]
    assert len(await everything(log)) == 2


@pytest.mark.parametrize("fenced", [False, True])
async def test_a_lost_answer_is_recognised_after_the_server_forgot_its_id(log, monkeypatch, fenced):
    settings = (await log.link.js.stream_info(log.name.stream)).config
    await log.link.js.update_stream(settings, duplicate_window=0.1)
    publish = log.link.js.publish

    async def answer_lost(*args, **kwargs):
        monkeypatch.undo()
        await publish(*args, **kwargs)
        await asyncio.sleep(0.5)
        raise TimeoutError

    monkeypatch.setattr(log.link.js, "publish", answer_lost)
    assert await (log.append_fenced(order(), 0) if fenced else log.append(fact())) == 1
    assert len(await everything(log)) == 1


async def test_writers_and_followers_wait_out_a_restart(log, server, caplog, monkeypatch):
    monkeypatch.setattr(link, "QUIET_OUTAGE_S", 0)
    hurry(log)
    await log.append(fact("before"))
    async with aclosing(log.follow(0)) as batches:
        await anext(batches)
        server.kill()
        write = asyncio.create_task(log.append(fact("after")))
        while not log.link.problem:
            await asyncio.sleep(0.01)
        server.start()
        assert [(event.seq, event.node) for event in await anext(batches)] == [(2, "after")]
        assert await write == 2
    assert "Nothing is launched or removed meanwhile" in caplog.text
    assert log.link.problem is None


@pytest.mark.parametrize("loss", ["tail", "store"])
async def test_a_loss_is_noticed_even_where_others_have_refilled_the_log(log, server, tmp_path, loss):
    hurry(log)
    await log.append(fact())
    server.stop()
    shutil.copytree(server.store, tmp_path / "earlier")
    server.start()
    await log.append(fact("lost"))
    async with aclosing(log.follow(0)) as batches:
        await anext(batches)
        server.kill()
        shutil.rmtree(server.store)
        if loss == "tail":
            shutil.copytree(tmp_path / "earlier", server.store)
        server.start()
        async with connect(server.url) as other:
            refill = JetStreamLog(other, log.name)
            await refill.create()
            for _ in range(3):
                await refill.append(fact("other"))
        with pytest.raises(LogGap):
            await anext(batches)
    with pytest.raises(LogGap):
        await log.append(fact())


async def test_a_deleted_stream_is_a_gap_and_not_an_endless_wait(log):
    await log.link.js.delete_stream(log.name.stream)
    with pytest.raises(LogGap):
        await log.append(fact())


async def test_reading_from_before_a_trim_is_refused(log):
    for _ in range(5):
        await log.append(fact())
    await log.trim(4)
    with pytest.raises(LogGap, match="holds events 4 to 5, not 2"):
        await everything(log, after=1)
    assert [event.seq for event in await everything(log, after=3)] == [4, 5]


async def test_only_a_new_epoch_may_follow_decisions_that_were_trimmed_away(log):
    fence = await log.append_fenced(started("a"), 0)
    await log.trim(await log.append(fact()))
    with pytest.raises(Deposed):
        await log.append_fenced(order(), fence)
    assert await log.append_fenced(started("b"), fence) == 3


async def test_a_message_that_is_no_event_keeps_its_place(log):
    await log.link.js.publish(log.name.decisions, b'{"type": "from_the_future"}')
    await log.link.js.publish(log.name.subject(fact()), b"\xff")
    await log.link.js.publish(log.name.subject(fact()), b"")
    await log.append(fact("dropped"))
    await log.append(fact())
    await log.link.js.purge_stream(log.name.stream, subject=log.name.subject(fact("dropped")))
    *damaged, last = await everything(log)
    assert damaged == [Unreadable(seq=1, fenced=True), *(Unreadable(seq=seq) for seq in (2, 3, 4))]
    assert (last.seq, last.node) == (5, "a-1")


@pytest.mark.parametrize("server", [(2, 9), (2, 10)], indirect=True, ids=str)
async def test_workers_get_only_orders_and_thousands_at_once(log, monkeypatch):
    log = await with_ack_wait(600, log, monkeypatch)
    fence = await log.append_fenced(started(), 0)
    fence = await log.append_fenced(DemandWaiting(epoch="a", decided_at=1), fence)
    for n in range(1100):
        fence = await log.append_fenced(order(f"a-{n}"), fence)
    async with aclosing(log.deliveries()) as deliveries:
        loans = [await anext(deliveries) for _ in range(1100)]
    assert [loan.order.seq for loan in loans] == list(range(3, 1103))


async def test_an_order_goes_to_another_worker_unless_extended_or_acknowledged(log, monkeypatch):
    log = await with_ack_wait(3, log, monkeypatch)
    fence = 0
    for node in ("done", "extended", "dropped"):
        fence = await log.append_fenced(order(node), fence)
    async with aclosing(log.deliveries()) as first, aclosing(log.deliveries()) as second:
        done, extended, _ = [await anext(first) for _ in range(3)]
        await done.ack()
        again = asyncio.ensure_future(anext(second))
        while not again.done():
            await extended.extend()
            await asyncio.sleep(0.02)
    assert again.result().order.node == "dropped"


async def test_the_daemon_replaces_a_consumer_that_was_deleted(log):
    fence = await log.append_fenced(order("first"), 0)
    async with aclosing(log.deliveries()) as deliveries:
        await anext(deliveries)
        await log.link.js.delete_consumer(log.name.stream, orders.CONSUMER)
        await log.append_fenced(order("second"), fence)
        assert [(await anext(deliveries)).order.node for _ in range(2)] == ["first", "second"]


async def test_orders_are_not_skipped_after_the_log_lost_its_tail(log, server, tmp_path):
    hurry(log)
    blocks = next(server.store.glob(f"*/streams/{log.name.stream}/msgs"))
    fence = await log.append_fenced(started(), 0)
    server.stop()
    shutil.copytree(blocks, tmp_path / "earlier")
    server.start()
    await log.append_fenced(order("lost"), fence)
    async with aclosing(log.deliveries()) as deliveries:
        await (await anext(deliveries)).ack()
    await log.extent()
    server.stop()
    shutil.rmtree(blocks)
    shutil.copytree(tmp_path / "earlier", blocks)
    server.start()
    log = JetStreamLog(log.link, log.name)
    await log.create()
    assert await log.append_fenced(order("new"), fence) == 2
    async with aclosing(log.deliveries()) as deliveries:
        assert (await anext(deliveries)).order.node == "new"


async def test_a_server_without_jetstream_or_a_cluster_says_so(tmp_path, log):
    with pytest.raises(TidegateError, match="replica"):
        await log.create(replicas=3)
    with NatsServer(tmp_path, jetstream=False) as plain:
        async with connect(plain.url) as other:
            with pytest.raises(TidegateError, match="JetStream turned off"):
                await JetStreamLog(other, log.name).create()


async def test_a_failure_to_connect_names_its_cause_and_no_password(tmp_path):
    async def refusal(url):
        with pytest.raises(TidegateError) as caught:
            async with connect(url):
                pass
        assert "hunter2" not in str(caught.value)
        return str(caught.value)

    with NatsServer(tmp_path, authorization={"user": "me", "password": "p@ss"}) as server:
        address = f"127.0.0.1:{server.port}"
        assert "refused the user name or password" in await refusal(f"nats://me:hunter2@{address}")
        async with connect(f"me:p%40ss@{address}") as other:
            assert await find_logs(other) == []
    assert f"{address}: Connection refused" in await refusal(f"nats://me:hunter2@{address}")
    for malformed in (f"http://me:hunter2@{address}", "nats://me:hunter2", ""):
        assert "looks like nats://" in await refusal(malformed)
