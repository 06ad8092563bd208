"""Other people's programs, with the read-only credential."""

import asyncio
import json
import os
import re
import shutil
import sys
from contextlib import asynccontextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from threading import Thread

import pytest

from tests.support.data import REPO
from tidegate.daemon.runtime.own_nats import OwnNats
from tidegate.events import Failure, LaunchRequested, RayStarting, SetupFailed
from tidegate.events import subscribe as module
from tidegate.events.jetstream import JetStreamLog, connect
from tidegate.events.subjects import LogName
from tidegate.events.subscribe import Gap, subscribe

DOCS = (REPO / "docs/events.md").read_text()
FACT = RayStarting(node="n-1")
LAUNCH = LaunchRequested(
    epoch="e", decided_at=0, node_type="small", nodes=("n-1", "n-2"), cause="demand", price_per_hour=1
)


@pytest.fixture
async def log(tmp_path):
    server = OwnNats(tmp_path)
    try:
        async with connect(url := await server.take_over()) as link:
            log = JetStreamLog(link, LogName("research"))
            await log.create()
            log.trusted, log.read_only = url, (tmp_path / "subscriber.url").read_text().strip()
            yield log
    finally:
        server.close()


async def take(events, count):
    found = [await anext(events) for _ in range(count)]
    return [each if isinstance(each, Gap) else each.seq for each in found]


@asynccontextmanager
async def program(log, *command, **env):
    env = {**os.environ, "TIDEGATE_SUBSCRIBER_URL": log.read_only, "PYTHONUNBUFFERED": "1", **env}
    process = await asyncio.create_subprocess_exec(*command, env=env, stdout=asyncio.subprocess.PIPE)
    try:
        assert b"Following" in await process.stdout.readline()
        yield process.stdout
    finally:
        process.kill()
        await process.wait()


async def test_events_come_typed_and_numbered(log):
    async with subscribe(log.read_only, "research") as events:
        await log.append(FACT)
        await log.append_fenced(LAUNCH, 0)
        fact, launch = await anext(events), await anext(events)
    assert (type(fact), fact.seq, launch.nodes, launch.seq) == (RayStarting, 1, LAUNCH.nodes, 2)


@pytest.mark.parametrize(("after", "heard"), [(3, [4]), (1, [Gap(2, 4), 4]), (9, [Gap(10, 4), 4])])
async def test_resuming_reports_what_was_missed(log, after, heard):
    for _ in range(3):
        await log.append(FACT)
    async with subscribe(log.read_only, "research", after=after) as events:
        await log.append(FACT)
        assert await take(events, len(heard)) == heard


async def test_a_trusted_reader_misses_only_what_was_trimmed(log):
    for _ in range(5):
        await log.append(FACT)
    await log.trim(3)
    for after, heard in ((3, [4, 5]), (0, [Gap(1, 3), 3, 4, 5]), (9, [Gap(10, 3), 3])):
        async with subscribe(log.trusted, "research", after=after, replay=True) as events:
            assert await take(events, len(heard)) == heard


async def test_a_reader_that_falls_behind_holds_up_no_write_and_is_told(log, monkeypatch):
    monkeypatch.setattr(module, "MAX_BACKLOG_EVENTS", 10)
    async with subscribe(log.read_only, "research") as events:
        for _ in range(200):
            await log.append(FACT)
        heard = await take(events, 9)
        while not isinstance(heard[-1], Gap):
            await log.append(FACT)
            heard += await take(events, 1)
    assert heard[:-1] == list(range(1, len(heard))) and heard[-1].expected == len(heard)


async def test_the_example_posts_failures_to_a_webhook_and_tries_again(log):
    posts = []

    class Webhook(BaseHTTPRequestHandler):
        def do_POST(self):
            posts.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(200 if len(posts) > 1 else 503)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Webhook) as server:
        answering = Thread(target=lambda: [server.handle_request() for _ in range(2)], daemon=True)
        answering.start()
        command = (sys.executable, REPO / "deploy/examples/webhook.py", "research")
        async with program(log, *command, WEBHOOK_URL=f"http://127.0.0.1:{server.server_port}", no_proxy="*"):
            await log.append(FACT)
            await log.append(SetupFailed(node="<!channel>", failure=Failure(kind="setup", code="setup_3")))
            await asyncio.to_thread(answering.join, 60)
    assert posts[0] == posts[1] and posts[1]["event"]["seq"] == 2
    assert posts[1]["text"] == "research: Set-up of &lt;!channel&gt; failed: set-up error (setup_3)"


@pytest.mark.parametrize(
    ("language", "name", "runner"), [("js", "follow.mjs", "node"), ("python", "follow.py", sys.executable)]
)
async def test_the_clients_in_the_docs_work_as_printed(log, tmp_path, language, name, runner):
    modules = REPO / ".tools/node_modules"
    if language == "js" and not (shutil.which("node") and (modules / "nats").is_dir()):
        pytest.skip("needs Node and the nats package, which tests/setup.sh installs")
    (tmp_path / "node_modules").symlink_to(modules)
    (tmp_path / name).write_text(re.search(rf"```{language}\n(.*?)```", DOCS, re.S)[1])
    async with program(log, runner, tmp_path / name) as output:
        await log.append(FACT)
        await log.append_fenced(LAUNCH, 0)
        assert await output.readline() == b"2: launching 2 x small\n"
