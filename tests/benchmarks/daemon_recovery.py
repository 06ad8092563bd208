"""How soon scaling resumes: after a restart with a million events behind it, and after a failover.

python -m tests.benchmarks.daemon_recovery restart|failover
"""

import os
import sys
import time

from tests.benchmarks.daemon_rig import Rig
from tests.support.daemon import read_log
from tests.support.nats import NatsCluster
from tidegate.daemon.ray.load import ID_DIGITS
from tidegate.daemon.runtime.keeper import SNAPSHOT_EVENTS
from tidegate.events import LoadReported, Usage
from tidegate.events.codec import encode
from tidegate.events.jetstream.stream import now

EVENTS = 1_000_000
NODES = 100
ROUNDS = 3


def add_events(daemon, raylets, count):
    """Load reports of the stopped daemon's epoch, each about one node."""

    async def publish(reader):
        view, link = await reader.view(), reader.log.link
        for n in range(count):
            usage = Usage(raylet=raylets[n % len(raylets)].id.hex()[:ID_DIGITS], used={"CPU": 2 + n % 3})
            report = LoadReported(
                at=now(),
                epoch=view.daemon.epoch,
                uptime_ms=view.now_ms - view.epoch_ms + 10 * n,
                usage=(usage,),
            )
            send = link.js.publish if n % 1000 == 999 or n == count - 1 else link.client.publish
            await send(reader.log.name.subject(report), encode(report))
        assert await reader.last_seq() == view.seq + count

    read_log(daemon.state_dir, publish)


def restart():
    def seconds_to_launch():
        daemon.start()
        asked, _, called = rig.launch()
        time.sleep(3)
        return called - asked

    def stop():
        daemon.stop()
        add_events(daemon, rig.gcs.workers, SNAPSHOT_EVENTS)  # The longest tail that a snapshot leaves.

    def kill_both():
        daemon.kill()
        daemon.servers()[0].kill()

    with Rig(NODES) as rig:
        daemon = rig.start()
        rig.launch()
        time.sleep(3)
        daemon.stop()
        results = {"almost empty log": [seconds_to_launch()]}
        daemon.stop()
        add_events(daemon, rig.gcs.workers, EVENTS)
        results["no snapshot"] = [seconds_to_launch()]
        for name, end in {
            "stopped": stop,
            "daemon killed": daemon.kill,
            "NATS killed too": kill_both,
        }.items():
            results[name] = [end() or seconds_to_launch() for _ in range(ROUNDS)]
    return results


def failover():
    async def leader(reader):
        return (await reader.log.link.js.stream_info(reader.log.name.stream)).cluster.leader

    results = {"NATS leader killed": [], "daemon in charge killed": []}
    with Rig(NODES) as rig, NatsCluster(rig.folder) as cluster:
        os.environ.update(cluster.env)
        rig.env |= cluster.env
        options = ("--nats", cluster.url("daemon"), "--replicas", 3, "--standby")
        active = rig.start(*options)
        rig.launch()
        standby = rig.start(*options, state="standby")
        for _ in range(2 * ROUNDS):
            standby.wait_for("Standing by")
            server = cluster.servers[read_log(active.state_dir, leader)]
            for name, victim in zip(results, (server, active), strict=True):
                time.sleep(3)
                victim.kill()
                asked, _, called = rig.launch()
                results[name].append(called - asked)
                if victim is server:
                    server.start()
            active, standby = standby, active.start()
    return results


if __name__ == "__main__":
    for case, seconds in {"restart": restart, "failover": failover}[sys.argv[1]]().items():
        print(f"{case}: {', '.join(f'{each:.2f}' for each in seconds)} s")
