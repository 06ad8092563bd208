"""A strict stand-in for Compute Engine's REST API, and the price list, for the real client to call."""

import hashlib
import itertools
import json
import re
import time
import uuid
from urllib.parse import parse_qsl, urlsplit

import pytest

from tests.support.fake_cloud import FakeCloud, Refusal

PROJECT = "example-project"
ZONE = "us-central1-a"
TOKEN = "testing"
ROOT = f"/compute/v1/projects/{PROJECT}/zones/{ZONE}/"
STATUS = {
    "authError": 401,
    "forbidden": 403,
    "accessNotConfigured": 403,
    "rateLimitExceeded": 403,
    "quotaExceeded": 403,
    "QUOTA_EXCEEDED": 403,
    "RESOURCE_OPERATION_RATE_EXCEEDED": 403,
    "notFound": 404,
    "alreadyExists": 409,
    "conditionNotMet": 412,
    "backendError": 503,
    "INTERNAL_ERROR": 503,
    "ZONE_RESOURCE_POOL_EXHAUSTED": 503,
}
MACHINE_TYPES = {
    "e2-micro": {"guestCpus": 2, "memoryMb": 1024, "isSharedCpu": True},
    "n1-standard-8": {"guestCpus": 8, "memoryMb": 30720},
    "n2-standard-2": {"guestCpus": 2, "memoryMb": 8192},
    "n2-standard-8": {"guestCpus": 8, "memoryMb": 32768},
    "n2-custom-4-8192": {"guestCpus": 4, "memoryMb": 8192},
    "n2d-standard-2": {"guestCpus": 2, "memoryMb": 8192},
    "e2-highmem-4": {"guestCpus": 4, "memoryMb": 32768},
    "e2-highmem-16": {"guestCpus": 16, "memoryMb": 131072},
    "g2-standard-4": {
        "guestCpus": 4,
        "memoryMb": 16384,
        "accelerators": [{"guestAcceleratorType": "nvidia-l4", "guestAcceleratorCount": 1}],
    },
}
TERM = re.compile(r'\((labels\.[a-z0-9_-]+|status) (=|!=) "?([A-Za-z0-9_-]*)"?\)|labels\.([a-z0-9_-]+):\*')


def require(condition, message):
    if not condition:
        raise Refusal("invalid", message)


def check_labels(labels):
    require(len(labels) <= 64, "Too many labels")
    for key, value in labels.items():
        require(re.fullmatch("[a-z][a-z0-9_-]{0,62}", key), f"Invalid label key {key}")
        require(re.fullmatch("[a-z0-9_-]{0,63}", value), f"Invalid label value {value}")


def check_instance(body):
    require(re.fullmatch("[a-z]([-a-z0-9]{0,61}[a-z0-9])?", body["name"]), "Invalid name")
    check_labels(body.get("labels", {}))
    machine = re.fullmatch(f"(.*/)?zones/{ZONE}/machineTypes/(.+)", body.get("machineType", ""))
    require(machine and machine[2] in MACHINE_TYPES, "Invalid value for field 'resource.machineType'")
    require(body.get("disks") and body.get("networkInterfaces"), "A disk and a network are required")
    for each in body.get("guestAccelerators", []):
        require(f"zones/{ZONE}/acceleratorTypes/" in each["acceleratorType"], "Malformed acceleratorType")
    scheduling = body.get("scheduling", {})
    if "instanceTerminationAction" in scheduling:
        require(scheduling.get("provisioningModel") == "SPOT", "A termination action needs a Spot VM")
    return machine[2]


def matches(machine, expression):
    def truth(term):
        if term[4]:
            return str(term[4] in machine["labels"])
        value = machine["status"] if term[1] == "status" else machine["labels"].get(term[1][len("labels.") :])
        return str((value == term[3]) == (term[2] == "="))

    logic = TERM.sub(truth, expression) or "True"
    require(re.fullmatch(r"(True|False|AND|OR|NOT|[() ])+", logic), f"Invalid list filter {expression}")
    return eval(logic.replace("AND", "and").replace("OR", "or").replace("NOT", "not"))


def fingerprint(labels):
    return hashlib.sha256(json.dumps(labels, sort_keys=True).encode()).hexdigest()[:12]


class FakeGce(FakeCloud):
    """Actions are the API's method names: insert, list, get, delete, stop, start, setLabels; and
    operation, machineType and skus."""

    def __init__(self):
        super().__init__()
        self.machines = {}
        self.templates = {}
        self.capacity = {}
        """Machine type to how many more can be had. Without an entry, any number."""
        self.shortage = "ZONE_RESOURCE_POOL_EXHAUSTED"
        """What an operation fails with past that."""
        self.operation_s = 0
        self.page_size = 500
        self.listing_lags = False
        """Listings show no machine, though each can be had by its name."""
        self.skus = None
        """As (description, region, dollars). None denies access, as where the API is not enabled."""
        self.orphaned_disks = 0
        self.env = {
            "CLOUDSDK_API_ENDPOINT_OVERRIDES_COMPUTE": f"{self.url}/compute/v1/",
            "CLOUDSDK_API_ENDPOINT_OVERRIDES_CLOUDBILLING": f"{self.url}/",
            "NO_GCE_CHECK": "true",
            "no_proxy": "127.0.0.1",
        }
        self.provider = {
            "type": "gcp",
            "region": "us-central1",
            "availability_zone": ZONE,
            "project_id": PROJECT,
            "gcp_credentials": {"type": "credentials_token", "credentials": TOKEN},
        }
        self._operations = {}
        self._due = []
        self._requests = {}
        self._numbers = itertools.count(2)

    def node_config(self, machine_type="n2-standard-2", spot=False):
        """As `ray up` leaves it."""
        network = {"subnetwork": f"projects/{PROJECT}/regions/us-central1/subnetworks/default"}
        return {
            "machineType": machine_type,
            "disks": [{"boot": True, "initializeParams": {"diskSizeGb": 50, "sourceImage": "family/ray"}}],
            "networkInterfaces": [network],
            "networkConfig": network,
            **({"scheduling": [{"provisioningModel": "SPOT"}]} if spot else {}),
        }

    def states(self):
        with self.lock:
            self._advance()
            return {name: each["status"] for name, each in self.machines.items()}

    def live(self):
        return sorted(name for name, status in self.states().items() if status in ("STAGING", "RUNNING"))

    def tags(self, name):
        self.states()
        return self.machines[name]["labels"]

    def stopped(self):
        return sorted(name for name, status in self.states().items() if status == "TERMINATED")

    def retag(self, name, key, value):
        self.tags(name)[key] = value

    def stop(self, name, finished=True):
        self.machines[name]["status"] = "TERMINATED" if finished else "STOPPING"

    def preempt(self, name):
        with self.lock:
            if self.machines[name]["scheduling"].get("instanceTerminationAction") == "DELETE":
                self._remove(name)
            else:
                self.machines[name]["status"] = "TERMINATED"

    def forget_requests(self):
        """As GCE does after a while."""
        self._requests.clear()
        self._operations.clear()

    def action(self, request):
        url = urlsplit(request.path)
        request.query = dict(parse_qsl(url.query))
        request.parts = url.path.removeprefix(ROOT).split("/")
        match request.command, request.parts:
            case "GET", ["", "v1", "services", "6F81-5844-456A", "skus"]:
                return "skus"
            case verb, ["instances"]:
                return {"GET": "list", "POST": "insert"}[verb]
            case verb, ["instances", _]:
                return verb.lower()
            case "POST", ["instances", _, "stop" | "start" | "setLabels" as method]:
                return method
            case "GET", ["operations" | "machineTypes" as collection, _]:
                return collection.removesuffix("s")
        return "unknown"

    def answer(self, action, request):
        if request.headers["Authorization"] != f"Bearer {TOKEN}":
            raise Refusal("authError")
        self._advance()
        request_id = request.query.get("requestId")
        if request_id is not None:
            require(re.fullmatch("[0-9a-f-]{36}", request_id) and uuid.UUID(request_id).int, "Bad requestId")
        reply = self._requests.get(request_id) or getattr(self, f"_{action}")(request)
        if request_id:
            self._requests[request_id] = reply
        return 200, "application/json", json.dumps(reply).encode()

    def refuse(self, action, refusal):
        status = STATUS.get(refusal.code, 400)
        reasons = [{"reason": refusal.code, "message": refusal.message}]
        error = {"code": status, "message": refusal.message, "errors": reasons}
        return status, "application/json", json.dumps({"error": error}).encode()

    def _begin(self, effect):
        operation = {"name": f"operation-{next(self._numbers)}", "status": "RUNNING"}
        self._operations[operation["name"]] = operation
        self._due.append((time.monotonic() + self.operation_s, operation, effect))
        return operation

    def _advance(self):
        now = time.monotonic()
        due = [each for each in self._due if each[0] <= now]
        self._due = [each for each in self._due if each[0] > now]
        for _, operation, effect in due:
            operation["status"] = "DONE"
            try:
                effect()
            except Refusal as refusal:
                operation["error"] = {"errors": [{"code": refusal.code, "message": refusal.message}]}
                operation["httpErrorStatusCode"] = STATUS.get(refusal.code, 400)

    def _named(self, records, request):
        if request.parts[1] not in records:
            raise Refusal("notFound")
        return records[request.parts[1]]

    def _unknown(self, request):
        raise Refusal("notFound", f"No such method, project or zone: {request.path}")

    def _operation(self, request):
        return self._named(self._operations, request)

    def _machineType(self, request):
        return self._named(MACHINE_TYPES, request)

    def _get(self, request):
        machine = self._named(self.machines, request)
        return machine | {"labelFingerprint": fingerprint(machine["labels"])}

    def _list(self, request):
        size, start = int(request.query.get("maxResults", 500)), int(request.query.get("pageToken", 0))
        require(size <= 500, "maxResults is too large")
        found = [each for each in self.machines.values() if matches(each, request.query.get("filter", ""))]
        found = [] if self.listing_lags else found
        end = start + min(size, self.page_size)
        return {"items": found[start:end], **({"nextPageToken": str(end)} if end < len(found) else {})}

    def _boot(self, machine, undo):
        kind = machine["machineType"].rpartition("/")[2]
        if self.capacity.get(kind, 1) < 1:
            undo()
            raise Refusal(self.shortage)
        if kind in self.capacity:
            self.capacity[kind] -= 1
        if machine["status"] in ("STAGING", "TERMINATED"):
            number = next(self._numbers)
            machine["networkInterfaces"][0].setdefault(
                "networkIP", f"127.2.{number // 250}.{number % 250 + 1}"
            )
            machine["status"] = "RUNNING"

    def _insert(self, request):
        template = request.query.get("sourceInstanceTemplate")
        require(template is None or template in self.templates, "No such template")
        machine = {"labels": {}, **json.loads(json.dumps(self.templates.get(template, {})))}
        machine |= json.loads(request.body)
        check_instance(machine)
        if (name := machine["name"]) in self.machines:
            raise Refusal("alreadyExists")
        self.machines[name] = machine = machine | {"status": "STAGING"}
        return self._begin(lambda: self._boot(machine, undo=lambda: self.machines.pop(name, None)))

    def _start(self, request):
        machine = self._named(self.machines, request)
        if machine["status"] == "STOPPING":
            raise Refusal("resourceNotReady")
        return self._begin(lambda: self._boot(machine, undo=lambda: None))

    def _stop(self, request):
        machine = self._named(self.machines, request)
        if any(disk.get("type") == "SCRATCH" for disk in machine["disks"]):
            require("discardLocalSsd" in request.query, "A VM with a Local SSD needs discardLocalSsd")
        machine["status"] = "STOPPING"
        return self._begin(lambda: machine.update(status="TERMINATED"))

    def _delete(self, request):
        machine = self._named(self.machines, request)
        require(not machine.get("deletionProtection"), "The resource is protected against deletion")
        machine["status"] = "STOPPING"
        return self._begin(lambda: self._remove(machine["name"]))

    def _remove(self, name):
        disks = self.machines.pop(name, {"disks": []})["disks"]
        self.orphaned_disks += sum(
            "initializeParams" in each and not each.get("autoDelete") for each in disks
        )

    def _setLabels(self, request):
        machine, change = self._named(self.machines, request), json.loads(request.body)
        check_labels(change["labels"])
        if change.get("labelFingerprint") != fingerprint(machine["labels"]):
            raise Refusal("conditionNotMet")
        return self._begin(lambda: machine.update(labels=change["labels"]))

    def _skus(self, request):
        if self.skus is None:
            raise Refusal("accessNotConfigured")
        start = int(request.query.get("pageToken", 0))
        end = start + self.page_size
        skus = [
            {
                "description": description,
                "category": {"usageType": "Preemptible" if "Preemptible" in description else "OnDemand"},
                "serviceRegions": [region],
                "pricingInfo": [{"pricingExpression": {"tieredRates": [{"unitPrice": money(dollars)}]}}],
            }
            for description, region, dollars in self.skus[start:end]
        ]
        return {"skus": skus, "nextPageToken": str(end) if end < len(self.skus) else ""}


def money(dollars):
    return {"currencyCode": "USD", "units": str(int(dollars)), "nanos": round(dollars % 1 * 1e9)}


@pytest.fixture
def gce(monkeypatch):
    with FakeGce() as cloud:
        for name, value in cloud.env.items():
            monkeypatch.setenv(name, value)
        yield cloud
