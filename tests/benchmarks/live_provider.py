"""The node provider that Ray's own autoscalers use in `live.py`. It starts the same raylets as ours."""

import json
import os
import subprocess
import time

from ray.autoscaler._private.fake_multi_node.node_provider import FakeMultiNodeProvider
from ray.autoscaler.tags import TAG_RAY_NODE_STATUS, TAG_RAY_USER_NODE_TYPE

from tidegate.providers.process import launcher
from tidegate.providers.process.family import Family


class Provider(FakeMultiNodeProvider):
    def create_node_with_resources_and_labels(self, node_config, tags, count, resources, labels):
        with open(self.provider_config["launches"], "a") as launches:
            launches.write(f"{time.time()}\n" * count)
        for _ in range(count):
            with self.lock:
                node_id = self._next_hex_node_id()
                self._nodes[node_id] = {"tags": {**tags, TAG_RAY_NODE_STATUS: "up-to-date"}, "node": node_id}
            env = os.environ | {
                "RAY_OVERRIDE_NODE_ID_FOR_TESTING": node_id,
                "RAY_CLOUD_INSTANCE_ID": node_id,
                "BENCHMARK_NODE": self._gcs_address + node_id,
                "RAY_NODE_TYPE_NAME": tags[TAG_RAY_USER_NODE_TYPE],
                "RAY_OVERRIDE_RESOURCES": json.dumps(resources),
            }
            subprocess.run(launcher.command("--address", self._gcs_address), env=env, check=True)

    def _terminate_node(self, node):
        Family("BENCHMARK_NODE", frozenset({self._gcs_address + node["node"]})).end()
