"""Stores a trimmed log of today's format, for every later version to open.

    python -m tests.runtime.make_fixture

Run it once for each new FORMAT, and never again for a format that has been released.
"""

import asyncio
import json
import subprocess
import tarfile
import tempfile
from pathlib import Path

from tests.runtime.story import live_through
from tests.support.daemon import TIDEGATE
from tests.support.nats import NatsServer
from tidegate.daemon.runtime.shelf import Shelf
from tidegate.events import FORMAT
from tidegate.events.jetstream import JetStreamLog, connect
from tidegate.events.subjects import LogName

FIXTURES = Path(__file__).parent / "fixtures"


def summary(view):
    """What a log says, in terms that do not depend on the view's layout."""
    nodes = {
        node.id: [node.node_type, str(node.phase), node.instance and node.instance.id]
        for node in view.nodes.values()
    }
    pending = sum(queue.pending for queue in view.queues.values())
    return {"seq": view.seq, "nodes": nodes, "pending": pending}


async def fill(url):
    async with connect(url) as link:
        log = JetStreamLog(link, LogName("test"))
        await log.create()
        await Shelf(log).create()
        view, _ = await live_through(log, every=30)
        await log.trim(30)
        return view


def main():
    folder = FIXTURES / f"format-{FORMAT}"
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch, NatsServer(scratch) as server:
        view = asyncio.run(fill(server.url))
        with (folder / "export.jsonl").open("wb") as export:
            subprocess.run([TIDEGATE, "events", "--json", "--nats", server.url], stdout=export, check=True)
        server.stop()
        with tarfile.open(folder / "store.tar.gz", "w:gz") as archive:
            archive.add(server.store, "jetstream")
    (folder / "expected.json").write_text(json.dumps(summary(view), indent=1) + "\n")


if __name__ == "__main__":
    main()
