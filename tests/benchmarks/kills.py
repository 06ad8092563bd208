"""Kills the daemon, a worker or NATS many times while they scale, and checks what is left.

python -m tests.benchmarks.kills [--ray] [--kills 200] [--seed 1]
"""

import argparse
import tempfile
from pathlib import Path

from tests.runtime import kills
from tests.runtime.stage import Stage
from tests.support.fake_ec2 import FakeEc2
from tests.support.sshd import Sshd


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ray", action="store_true", help="real Ray and real raylets, not the fake EC2")
    parser.add_argument("--kills", type=int, default=200)
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        if options.ray:
            print(kills.against_ray(folder, -(-options.kills // 3), options.seed))
        else:
            with FakeEc2() as ec2, Stage(folder, ec2, Sshd(folder / "sshd")) as stage:
                print(kills.against_ec2(stage, options.kills, options.seed))


if __name__ == "__main__":
    main()
