"""A GCS that speaks Ray's gRPC and costs nothing to start. Each of its tasks fills one node."""

import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

import grpc

from tidegate.daemon.ray import wire
from tidegate.daemon.runtime.nats_config import free_port

NODE = {"CPU": 4.0, "disk": 100.0}


@dataclass
class Raylet:
    instance: str
    id: bytes = field(default_factory=lambda: os.urandom(28))
    busy: bool = False
    disk: int = 0
    dead: bool = False
    idle_since: float = field(default_factory=time.monotonic)

    def state(self):
        idle = not self.busy and not self.dead
        status = wire.NodeStatus
        return {
            "node_id": self.id,
            "instance_id": self.instance,
            "node_ip_address": "127.0.0.1",
            "status": status.DEAD if self.dead else status.IDLE if idle else status.RUNNING,
            "idle_duration_ms": 1 + round((time.monotonic() - self.idle_since) * 1000) if idle else 0,
            "total_resources": NODE,
            "available_resources": {"disk": NODE["disk"] - self.disk} if self.busy else NODE,
        }


class FakeGcs(grpc.GenericRpcHandler):
    """`stop` and `start` keep its state, as GCS fault tolerance does. `replace` forgets it."""

    def __init__(self, token=None):
        self.address = f"127.0.0.1:{free_port()}"
        self.token = token
        self.tasks = 0
        self.disk = 1
        """What a waiting task needs besides its CPUs. Raise it, and new ones are no echo of the last."""
        self.tasks_lost = 0
        self.writes = []
        self.before_read = lambda: None
        self.lock = threading.RLock()
        self.replace()

    def replace(self):
        with self.lock:
            self.cluster_id, self.head_id = os.urandom(28), os.urandom(28)
            self.raylets, self.store, self.status = [], {}, {}

    def start(self):
        self._server = grpc.server(ThreadPoolExecutor(4), [self])
        self._server.add_insecure_port(self.address)
        self._server.start()
        return self

    def stop(self, *_):
        self._server.stop(0).wait()

    __enter__, __exit__ = start, stop

    def alive(self):
        return [raylet for raylet in self.raylets if not raylet.dead]

    def running(self):
        return sum(raylet.busy for raylet in self.alive())

    def end(self, raylet):
        self.tasks_lost += raylet.busy
        raylet.dead, raylet.busy = True, False

    def service(self, details):
        method = next(
            m for m in vars(wire).values() if isinstance(m, wire.Method) and m.path == details.method
        )

        def handle(request, context):
            sent = dict(context.invocation_metadata())
            ours = sent.get("ray_cluster_id", self.cluster_id.hex()) == self.cluster_id.hex()
            if not ours or sent.get("authorization") != (self.token and f"Bearer {self.token}"):
                context.abort(grpc.StatusCode.UNAUTHENTICATED, "refused")
            name = method.path.rpartition("/")[2]
            if name.startswith(("Report", "Drain", "InternalKVPut", "InternalKVDel")):
                self.writes.append(name)
            with self.lock:
                reply = getattr(self, name, lambda _: {})(request)
            return reply if isinstance(reply, bytes) else method.reply(**reply).SerializeToString()

        return grpc.unary_unary_rpc_method_handler(handle, method.request.FromString)

    def GetClusterId(self, _):
        return {"cluster_id": self.cluster_id}

    def GetClusterResourceState(self, _):
        self.before_read()
        self._place_tasks()
        head = {
            "node_id": self.head_id,
            "node_ip_address": "127.0.0.1",
            "status": wire.NodeStatus.RUNNING,
            "total_resources": {wire.HEAD: 1},
            "available_resources": {wire.HEAD: 1},
        }
        waiting = self.tasks - self.running()
        shape = NODE | {"disk": self.disk}
        pending = [{"request": {"resources_bundle": shape}, "count": waiting}] if waiting else []
        nodes = [head, *(raylet.state() for raylet in self.raylets)]
        return {"cluster_resource_state": {"node_states": nodes, "pending_resource_requests": pending}}

    def _place_tasks(self):
        left = self.tasks
        for raylet in sorted(self.alive(), key=lambda raylet: not raylet.busy):
            if raylet.busy and left <= 0:
                raylet.idle_since = time.monotonic()
            if not raylet.busy:
                raylet.disk = self.disk
            raylet.busy, left = left > 0, left - 1

    def DrainNode(self, request):
        self._place_tasks()
        raylet = next(raylet for raylet in self.raylets if raylet.id == request.node_id)
        if not raylet.busy:
            self.end(raylet)
        return {"is_accepted": raylet.dead}

    def ReportAutoscalingState(self, request):
        self.status = request.autoscaling_state
        return {}

    def GetClusterStatus(self, _):
        return {"autoscaling_state": self.status}

    def InternalKVMultiGet(self, request):
        stored = self.store.get(request.namespace, {})
        return {"results": [{"key": key, "value": stored[key]} for key in request.keys if key in stored]}

    def InternalKVPut(self, request):
        stored = self.store.setdefault(request.namespace, {})
        added = request.key not in stored
        if added or request.overwrite:
            stored[request.key] = request.value
        return {"added": added}

    def InternalKVDel(self, request):
        self.store.get(request.namespace, {}).pop(request.key, None)
        return {}

    def InternalKVKeys(self, request):
        return {
            "results": [
                key for key in self.store.get(request.namespace, {}) if key.startswith(request.prefix)
            ]
        }
