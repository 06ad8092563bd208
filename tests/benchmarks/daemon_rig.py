"""A real daemon and its real NATS, between a GCS and an EC2 that answer for any number of nodes at once."""

import json
import os
import queue
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path
from urllib.parse import parse_qsl

from tests.runtime.fake_gcs import NODE, FakeGcs, Raylet
from tests.support.daemon import Daemon
from tests.support.fake_cloud import FakeCloud, Refusal
from tests.support.fake_ec2 import XML, FakeEc2
from tests.support.sshd import write_program
from tidegate.daemon.ray import wire
from tidegate.providers import tags

PAGE = 1000


class CannedGcs(FakeGcs):
    """Its nodes stay busy. Protobuf messages concatenate, so they are encoded only once."""

    def __init__(self, instances):
        super().__init__()
        head = super().GetClusterResourceState(None)["cluster_resource_state"]["node_states"]
        self.workers = [Raylet(instance, busy=True) for instance in instances]
        self._nodes = self._encode(node_states=[*head, *(raylet.state() for raylet in self.workers)])
        self.shapes, self.first_told = 0, {}

    def GetClusterResourceState(self, _):
        shapes = self.shapes
        pending = [
            {"request": {"resources_bundle": NODE | {"disk": 1 + n}}, "count": 1} for n in range(shapes)
        ]
        reply = self._nodes + self._encode(pending_resource_requests=pending)
        self.first_told.setdefault(shapes, time.monotonic())
        return reply

    def _encode(self, **state):
        return wire.GET_STATE.reply(cluster_resource_state=state).SerializeToString()


class CannedEc2(FakeCloud):
    """It lists the instances that it has, and makes one for each launch."""

    def __init__(self, count):
        super().__init__()
        self.env = FakeEc2().env | {"AWS_ENDPOINT_URL": self.url}
        self.instances = {}
        self.launches = queue.Queue()
        for _ in range(count):
            self._make("")

    def _make(self, attempt):
        n = len(self.instances)
        marks = {tags.CLUSTER: "test", tags.KIND: tags.WORKER, tags.NODE_TYPE: "small", tags.ATTEMPT: attempt}
        name = f"i-{n:017x}"
        self.instances[name] = (
            f"<item><instanceId>{name}</instanceId><instanceState><name>running</name></instanceState>"
            f"<privateIpAddress>127.1.{n // 250}.{1 + n % 250}</privateIpAddress><tagSet>"
            + "".join(f"<item><key>{key}</key><value>{value}</value></item>" for key, value in marks.items())
            + "</tagSet></item>"
        )
        return self.instances[name]

    def action(self, request):
        request.params = dict(parse_qsl(request.body.decode()))
        return request.params.get("Action", "")

    def answer(self, action, request):
        if action == "RunInstances":
            self.launches.put(time.monotonic())
            body = f"<instancesSet>{self._make(request.params['ClientToken'])}</instancesSet>"
        elif action == "DescribeInstances":
            start = int(request.params.get("NextToken", 0))
            page = "".join(list(self.instances.values())[start : start + PAGE])
            body = f"<reservationSet><item><instancesSet>{page}</instancesSet></item></reservationSet>"
            body += f"<nextToken>{start + PAGE}</nextToken>" * (start + PAGE < len(self.instances))
        elif action == "DescribeInstanceTypes":
            body = "<instanceTypeSet/>"
        else:
            raise Refusal("AccessDeniedException")
        return 200, XML, f"<Response>{body}</Response>".encode()

    def refuse(self, action, refusal):
        error = f"<Error><Code>{refusal.code}</Code><Message>No</Message></Error>"
        return 403, XML, f"<Response><Errors>{error}</Errors></Response>".encode()


class Rig(ExitStack):
    """New machines never finish their set-up, so each one holds the task that it was bought for."""

    def __init__(self, nodes):
        super().__init__()
        self.folder = folder = Path(self.enter_context(tempfile.TemporaryDirectory()))
        self.ec2 = self.enter_context(CannedEc2(nodes))
        self.gcs = self.enter_context(CannedGcs(list(self.ec2.instances)))
        write_program(folder / "bin/ssh", "exec sleep 600")
        self.env = (
            os.environ | self.ec2.env | {"HOME": str(folder), "PATH": f"{folder}/bin:{os.environ['PATH']}"}
        )
        machine = {"node_config": {"InstanceType": "m5.xlarge", "ImageId": "ami-1"}, "resources": NODE}
        cluster = {
            "cluster_name": "test",
            "provider": {"type": "aws", "region": "us-east-1", "cache_stopped_nodes": False},
            "max_workers": 20_000,
            "upscaling_speed": 1000,
            "metadata": {"tidegate": {"join_timeout_s": 86_400}},
            "head_node_type": "head",
            "available_node_types": {"head": machine | {"max_workers": 0}, "small": machine},
        }
        (folder / "cluster.yaml").write_text(json.dumps(cluster))

    def start(self, *options, state="state"):
        arguments = (
            self.folder / "cluster.yaml",
            self.folder / state,
            "--ray-address",
            self.gcs.address,
            *options,
        )
        return self.enter_context(Daemon(*arguments, env=self.env))

    def launch(self):
        """Have one more task wait. Returns the times of that, of the GCS telling it, and of EC2's call."""
        asked = time.monotonic()
        self.gcs.shapes += 1
        called = self.ec2.launches.get(timeout=300)
        return asked, self.gcs.first_told[self.gcs.shapes], called
