"""A Ray driver that runs the Python it is sent, one JSON request a line. See `RayCluster.driver`."""

import json
import os
import sys
import time
import traceback
import uuid

import ray

answers, marks, options = os.fdopen(int(sys.argv[1]), "w"), sys.argv[2], json.loads(sys.argv[3])


@ray.remote(max_retries=0)
def hold():
    """Runs until the test releases it, and returns its node's id."""
    open(f"{marks}/{uuid.uuid4()}", "w").close()
    while not os.path.exists(f"{marks}.released"):
        time.sleep(0.2)
    return ray.get_runtime_context().get_node_id()


@ray.remote
class Holder:
    def node(self):
        return ray.get_runtime_context().get_node_id()


ray.init(**{"address": os.environ["RAY_ADDRESS"], "logging_level": "ERROR", **options})
for line in sys.stdin:
    mode, source = json.loads(line)
    try:
        answer = json.dumps({"value": eval(compile(source, "<test>", mode))}, default=str)
    except Exception:
        answer = json.dumps({"error": traceback.format_exc()})
    print(answer, file=answers, flush=True)
