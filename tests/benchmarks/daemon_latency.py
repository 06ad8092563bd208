"""From the GCS's reply to the call to the cloud, through a real NATS; and what a quiet daemon uses.

python -m tests.benchmarks.daemon_latency [NODES...]
"""

import random
import sys
import time
from statistics import median

import psutil

from tests.benchmarks.daemon_rig import Rig
from tidegate.daemon.runtime.nats_config import free_port

LAUNCHES = 20
QUIET_S = 30


def measure(nodes):
    with Rig(nodes) as rig:
        daemon = rig.start("--metrics", f"127.0.0.1:{free_port()}")
        rig.launch()
        time.sleep(3)
        process = psutil.Process(daemon.process.pid)
        process.cpu_percent()
        time.sleep(QUIET_S)
        quiet = process.cpu_percent()
        times = [time.sleep(random.uniform(0.5, 1)) or rig.launch() for _ in range(LAUNCHES)]
        rss = process.memory_info().rss, daemon.servers()[0].memory_info().rss
    from_reply = [1000 * (called - told) for _, told, called in times]
    from_demand = [1000 * (called - asked) for asked, _, called in times]
    return (
        f"| {nodes:,} | {median(from_reply):.0f} ms ({max(from_reply):.0f}) | {median(from_demand):,.0f} ms "
        f"| {quiet:.1f}% | {rss[0] / 2**20:.0f} MB | {rss[1] / 2**20:.0f} MB |"
    )


if __name__ == "__main__":
    rows = [measure(int(nodes)) for nodes in sys.argv[1:] or (10, 1_000, 10_000)]
    print(
        "| Nodes | Reply to call, median (worst) | Demand to call | CPU when quiet | Daemon | NATS |",
        *rows,
        sep="\n",
    )
