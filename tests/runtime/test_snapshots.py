"""Snapshots are only a cache, and what is left after trimming is a whole log."""

import asyncio
import os
import time
from datetime import datetime, timedelta

import pytest
from msgspec.structs import replace

from tests.runtime.story import folded, live_through, store, story, what_exists
from tests.support.verify import TIDEGATE
from tidegate.daemon.core import snapshot
from tidegate.daemon.core.evolve import evolve
from tidegate.daemon.core.snapshot import restore, take
from tidegate.daemon.core.view import View
from tidegate.daemon.runtime import keeper
from tidegate.daemon.runtime import shelf as shelf_module
from tidegate.daemon.runtime.keeper import Keeper, Retention
from tidegate.daemon.runtime.shelf import Shelf
from tidegate.events import SetupFinished
from tidegate.events.codec import encode
from tidegate.events.private import PrivateFiles


@pytest.fixture
async def shelf(log):
    await (shelf := Shelf(log)).create()
    return shelf


def upgrade(monkeypatch):
    for module in (snapshot, shelf_module):
        monkeypatch.setattr(module, "CODE", "later")


def test_a_snapshot_at_any_point_leads_to_the_same_view():
    events, view = story(), View()
    final = encode(folded(events))
    for event in events:
        evolve(view, event)
        assert encode(folded(events[event.seq :], restore(take(view)))) == final, event


@pytest.mark.parametrize("seed", [1, 2])
def test_a_later_version_learns_what_exists_without_reading_the_view(seed):
    events, view = story(seed), View()
    final = what_exists(folded(events))
    for event in events:
        evolve(view, event)
        later = restore(replace(take(view), code="other", view=b"unreadable"))
        assert what_exists(later) == what_exists(view), event
        assert what_exists(folded(events[event.seq :], later)) == final, event


async def test_a_start_reads_only_the_tail(log, shelf, monkeypatch):
    monkeypatch.setattr(shelf_module, "PART_BYTES", 500)
    view, _ = await live_through(log)
    assert (await shelf.nearest()).seq == view.seq // 10 * 10
    assert encode(await shelf.view()) == encode(view)
    assert encode(await shelf.view(until=55)) == encode(folded(story()[:55]))
    assert await shelf.base() is None
    assert len(await shelf.entries()) <= 2 * keeper.STEPS + 3


@pytest.mark.parametrize("fault", ["damaged", "torn", "other code", "other log", "lost tail"])
async def test_a_bad_snapshot_never_gives_a_wrong_view(log, shelf, monkeypatch, fault):
    events = story()[:60]
    await store(log, events)
    wrong = replace(folded(events[:50]), nodes={})
    if fault in ("damaged", "torn"):
        monkeypatch.setattr(shelf_module, "PART_BYTES", 500)
        publish = log.link.js.publish

        async def spoil(subject, part, headers):
            if not headers["Nats-Msg-Id"].endswith(".500"):
                await publish(subject, part)
            elif fault == "damaged":
                await publish(subject, bytes([part[0] ^ 1]) + part[1:])

        monkeypatch.setattr(log.link.js, "publish", spoil)
    change = {
        "other code": {"code": "0"},
        "other log": {"at": wrong.at + timedelta(1)},
        "lost tail": {"seq": 70},
    }
    await shelf.put(replace(take(wrong), **change.get(fault, {})))
    assert len(await shelf.entries()) == 1
    assert encode(await shelf.view()) == encode(folded(events))


@pytest.mark.parametrize("limit", [{"size_bytes": 20_000}, {"age": timedelta(minutes=5)}])
async def test_a_trimmed_log_stays_within_its_limit_and_gives_the_same_view(log, shelf, limit):
    view, keeping = await live_through(log, every=5, **limit)
    await keeping.trim()
    extent, base = await log.extent(), await shelf.base()
    assert 1 < extent.first == base.seq < view.seq
    if "age" in limit:
        assert base.at <= view.at - limit["age"] < (await shelf.entries())[1].at
    else:
        assert extent.size_bytes <= limit["size_bytes"]
    tail = [event async for batch in log.read(base.seq, view.seq) for event in batch]
    assert encode(folded(tail, restore(base))) == encode(await shelf.view()) == encode(view)


async def test_what_remains_exports_and_verifies(log, shelf, server, tmp_path):
    await live_through(log, size_bytes=20_000)
    assert (await log.extent()).first > 1
    export = tmp_path / "log.jsonl"
    with export.open("wb") as file:
        for arguments, output in (
            (["events", "--json", "--nats", server.url], file),
            (["replay", str(export), "--verify"], None),
            (["replay", "--verify", "--nats", server.url], None),
        ):
            process = await asyncio.create_subprocess_exec(*TIDEGATE, *arguments, stdout=output)
            assert await process.wait() == 0


async def test_a_later_version_opens_a_trimmed_log(log, shelf, monkeypatch):
    view, _ = await live_through(log, size_bytes=20_000)
    upgrade(monkeypatch)
    assert not (await shelf.base()).exact
    assert what_exists(await shelf.view()) == what_exists(view)


async def test_a_later_version_folds_a_short_log_anew_and_only_the_end_of_a_long_one(log, shelf, monkeypatch):
    view, _ = await live_through(log)
    upgrade(monkeypatch)
    assert (await shelf.nearest()).seq == 0
    monkeypatch.setattr(shelf_module, "MAX_REFOLD_BYTES", (await log.extent()).size_bytes // 4)
    assert 0.6 * view.seq < (await shelf.nearest()).seq < 0.9 * view.seq
    assert what_exists(await shelf.view()) == what_exists(view)


async def test_nothing_is_trimmed_up_to_a_snapshot_that_cannot_be_read(log, shelf):
    view = folded(story())
    await store(log, story())
    await shelf.put(replace(take(folded(story()[:50])), at=view.at - timedelta(days=999)))
    await Keeper(log, view, Retention(timedelta(seconds=1), 1)).trim()
    assert (await log.extent()).first == 1


async def test_a_log_purged_by_hand_begins_where_it_can(log, shelf, caplog):
    await store(log, story())
    await log.trim(40)
    assert (await shelf.view()).seq == len(story())
    assert "events before 40 are gone" in caplog.text


async def test_when_nats_is_full_old_history_gives_way(log, shelf, monkeypatch, caplog):
    monkeypatch.setattr(keeper, "ROUND_S", 0.01)
    view, keeping = await live_through(log)
    settings = (await log.link.js.stream_info(log.name.stream)).config
    await log.link.js.update_stream(settings, max_bytes=(await log.extent()).size_bytes + 1)
    housekeeping = asyncio.create_task(keeping.run())
    assert await log.append(SetupFinished(node="a-1")) == view.seq + 1
    housekeeping.cancel()
    assert "to make room in NATS" in caplog.text
    assert (await shelf.view()).nodes.keys() == view.nodes.keys()


def test_private_files_are_pruned_by_age_and_size_but_never_a_live_node_s(tmp_path, monkeypatch):
    monkeypatch.setattr(keeper, "MAX_PRIVATE_BYTES", 25)
    private = PrivateFiles(tmp_path)
    digest = private.digest(b"")
    for key, days in {"new": 0, "recent": 1, "surplus": 2, "old": 40, "old but live": 40}.items():
        with private.open(key) as file:
            file.write(b"x" * 10)
        os.utime(private.path(key), (time.time() - days * 86_400,) * 2)
    keeper.prune(private.directory, datetime.now() - timedelta(days=30), {private.path("old but live")})
    assert sorted(path.stem for path in private.directory.glob("*.log")) == [
        "new",
        "old%20but%20live",
        "recent",
    ]
    assert PrivateFiles(tmp_path).digest(b"") == digest
