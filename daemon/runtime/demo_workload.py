"""The demo's Ray driver: a script that prints a line as each act begins.

No task ends before the last has started, so the nodes that the work needs are known exactly.
"""

import logging
import time
from pathlib import Path
from typing import Any, Final

NEEDED: Final = {"cpu": 7, "gpu": 2}
PAUSE_S: Final = 4
"""Time to look at each act."""


def main() -> None:
    import ray

    stage = Path.cwd()
    tasks: list[Any] = []

    @ray.remote(max_retries=0)
    def work(number: int) -> None:
        (stage / f"started-{number}").touch()
        while not (stage / "finish").exists():
            time.sleep(0.2)

    def submit(count: int, **options: Any) -> None:
        tasks.extend([work.options(**options).remote(len(tasks) + n) for n in range(count)])
        while len(list(stage.glob("started-*"))) < len(tasks):
            time.sleep(0.1)
        time.sleep(PAUSE_S)

    ray.init(logging_level=logging.ERROR)
    print("16 tasks of 1 CPU arrive. They need 4 cpu nodes; the gpu type stays unbought.", flush=True)
    submit(16, num_cpus=1)
    print("4 tasks of 1 CPU and half a GPU arrive. They need 2 gpu nodes.", flush=True)
    submit(4, num_cpus=1, num_gpus=0.5)
    print("A placement group wants 3 CPUs on each of 3 nodes. That takes 3 more cpu nodes.", flush=True)
    group = ray.util.placement_group([{"CPU": 3}] * 3, strategy="STRICT_SPREAD")
    submit(3, num_cpus=3, placement_group=group)
    (stage / "finish").touch()
    ray.get(tasks)
    ray.util.remove_placement_group(group)
    print(f"All {len(tasks)} tasks have finished. Idle nodes are drained, then given back.", flush=True)


if __name__ == "__main__":
    main()
