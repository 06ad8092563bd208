"""How fast the log is read: python -m tests.benchmarks.history [replay | commands [LOG...] | subscriber]

Simulated logs take minutes to make, so they are kept in .tools/history/. Delete it after changing the core.
"""

import asyncio
import heapq
import json
import os
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from datetime import timedelta
from pathlib import Path

from msgspec.structs import replace

from tests.history.scenes import cluster, crowd, exported, node_type
from tests.history.stored import store
from tests.support.data import REPO
from tests.support.nats import NatsServer
from tests.support.verify import TIDEGATE
from tidegate.daemon.history.export import CHUNK_BYTES, Export
from tidegate.daemon.runtime.keeper import SNAPSHOT_EVENTS
from tidegate.daemon.runtime.own_nats import OwnNats
from tidegate.daemon.simulation import World
from tidegate.events import LaunchRequested, PricesChanged
from tidegate.events.codec import decode, decoder, encode
from tidegate.events.export import save
from tidegate.events.jetstream import JetStreamLog, connect
from tidegate.events.subjects import LogName

KEPT = REPO / ".tools/history"
DAY_S = 86_400
RUNS = 3
CACHING = {**os.environ, "PYTHONDONTWRITEBYTECODE": ""}
"""An installed package has its bytecode."""


def day():
    """1,000 nodes run 4,000 tasks of about two hours. Every 2 s, those that ended are submitted again."""
    world = World(cluster({"node": node_type(16, 0.7, 1000)}, max_workers=1000, upscaling_speed=None))

    async def script():
        ends = []
        while world.now < DAY_S - 600:
            while ends and ends[0] <= world.now:
                heapq.heappop(ends)
            while len(ends) < 3990:
                seconds = min(world.random.uniform(3600, 10_800), DAY_S - 500 - world.now)
                world.ray.submit({"CPU": 4}, duration_s=seconds)
                heapq.heappush(ends, world.now + seconds)
            await world.sleep(2)
        await world.sleep(600)

    world.run(script)
    return world.log.events


def repeated(events, days):
    """The same day again and again, each under an epoch and so with node ids of its own."""
    epoch = events[0].epoch.encode()
    for number in range(days):
        for event in events:
            moved = replace(event, seq=event.seq + number * len(events), at=event.at + timedelta(days=number))
            yield decode(encode(moved).replace(epoch, b"%s%d" % (epoch[:-1], number)))


def read(path):
    with Export(path) as export:
        return list(export)


def kept(name):
    path = KEPT / name
    if not path.exists():
        KEPT.mkdir(parents=True, exist_ok=True)
        if name == "ten days":
            events = read(kept("day"))
            save(path, repeated(events, 10), 10 * len(events))
        else:
            exported(day() if name == "day" else crowd(int(name.split()[0])), KEPT, name)
    return path


def command(*arguments):
    """The least wall seconds and CPU seconds of a few runs, start-up included, and the peak MB."""
    runs = []
    while len(runs) < RUNS and sum(run[0] for run in runs) < 10:
        with tempfile.NamedTemporaryFile("r") as report:
            timed = ["/usr/bin/time", "-o", report.name, "-f", "%e %U %S %M", *TIDEGATE, *map(str, arguments)]
            subprocess.run(
                timed, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, env=CACHING, check=True
            )
            wall_s, user_s, system_s, peak_kb = map(float, report.read().split())
        runs.append((wall_s, user_s + system_s, peak_kb / 1024))
    return [min(column) for column in zip(*runs, strict=True)]


def cpu_s(work):
    began = time.process_time()
    work()
    return time.process_time() - began


def replay():
    print("| Log | Events | MB | Bare decoding, events/s | Replay, events/s | Ratio | Peak MB |")
    for name in ("day", "ten days"):
        path = kept(name)

        def decode_all(path=path):
            with path.open("rb") as file:
                while chunk := file.read(CHUNK_BYTES):
                    decoder.decode_lines(chunk + file.readline())

        def fold_all(path=path):
            with Export(path) as export:
                export.view()

        with Export(path) as export:
            count = export.last_seq
        times = [(cpu_s(decode_all), cpu_s(fold_all)) for _ in range(RUNS)]
        bare, folded = (count / min(column) for column in zip(*times, strict=True))
        size, peak = path.stat().st_size / 1e6, command("replay", path)[2]
        speeds = f"{bare:,.0f} | {folded:,.0f} | {folded / bare:.2f}"
        print(f"| {name} | {count:,} | {size:.0f} | {speeds} | {peak:.0f} |")


def commands(*names):
    """The live log ends while its nodes work, and its snapshot is as old as the daemon lets it get."""
    for name in names or ("10 nodes", "1000 nodes", "10000 nodes", "day", "ten days"):
        events = read(kept(name))
        if "day" in name:
            end = events[-1].at - timedelta(hours=1)
            events = [event for event in events if event.at < end]
        node = next(event for event in reversed(events) if isinstance(event, LaunchRequested)).nodes[-1]
        with tempfile.TemporaryDirectory() as folder, NatsServer(folder) as server:
            asyncio.run(store(server.url, events, max(0, len(events) - SNAPSHOT_EVENTS)))
            live, file = ("--nats", server.url), Path(folder, "log.jsonl")
            timings = {
                "status": ("status", *live),
                "explain NODE": ("explain", node, *live),
                "events --export": ("events", "--export", file, *live),
                "events LOG": ("events", file),
                "replay LOG": ("replay", file),
                "replay LOG --verify": ("replay", file, "--verify"),
                "timeline LOG": ("timeline", file, "-o", Path(folder, "page.html")),
            }
            print(f"{name}: {len(events):,} events")
            for label, arguments in [*timings.items()][: 2 if "day" in name else None]:
                print(
                    "  {:20} {:6.2f} s, {:6.2f} s of CPU, {:4.0f} MB".format(label, *command(*arguments)),
                    flush=True,
                )


async def append_times(stalled):
    with tempfile.TemporaryDirectory() as folder:
        server, times = OwnNats(Path(folder)), []
        try:
            async with connect(await server.take_over()) as link:
                await (log := JetStreamLog(link, LogName("test"))).create()
                heard = log.name.live if stalled else LogName("other").live
                with socket.create_connection(("127.0.0.1", server.access.port)) as deaf:
                    login = json.dumps(
                        {"user": "subscriber", "pass": server.access.subscriber, "headers": True}
                    )
                    deaf.sendall(f"CONNECT {login}\r\nSUB {heard} 1\r\n".encode())
                    for _ in range(10_000):
                        began = time.perf_counter()
                        await log.append(PricesChanged(prices={"x" * 10_000: 1.0}))
                        times.append(1000 * (time.perf_counter() - began))
        finally:
            server.close()
    return times


def subscriber():
    """100 MB of events: more than the server buffers for a client before it drops it."""
    for stalled in (False, True):
        times = asyncio.run(append_times(stalled))
        mean, p99 = statistics.mean(times), statistics.quantiles(times, n=100)[-1]
        print(f"stalled: {stalled}; append in ms: mean {mean:.2f}, p99 {p99:.2f}, most {max(times):.0f}")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (replay, commands, subscriber)}
    for part in [parts[sys.argv[1]]] if sys.argv[1:] else parts.values():
        part(*sys.argv[2:])
