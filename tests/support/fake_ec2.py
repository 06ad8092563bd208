"""moto's EC2, behind a proxy that adds what the real one does and moto does not.

That is: zonal tokens, partial launches, late visibility, rate limits, pages cut by instance, the
states between running and stopped, and prices. SQS is moto's own.
"""

import functools
import itertools
import json
import os
import time
from collections import defaultdict
from datetime import UTC, datetime, timedelta
from urllib.parse import parse_qsl, urlencode
from xml.etree import ElementTree

import pytest

from tests.support.fake_cloud import FakeCloud, Refusal

REGION = "us-east-1"
ZONES = ("us-east-1a", "us-east-1b")
IMAGE = "ami-0123456789abcdef0"
DIRECT_KEY = "DIRECT"
XML = "text/xml"
AWS_JSON = "application/x-amz-json-1.1"
STATUS = {
    "InsufficientInstanceCapacity": 500,
    "InternalError": 500,
    "RequestLimitExceeded": 503,
    "Unavailable": 503,
    "AuthFailure": 401,
    "UnauthorizedOperation": 403,
}
LIMITS = {
    "RunInstances": (5, 2),
    "StartInstances": (5, 2),
    "TerminateInstances": (100, 5),
    "CreateTags": (100, 10),
    "DescribeInstances": (100, 20),
    "launched instances": (1000, 2),
}
"""An account's default buckets: size, and refill per second."""
ACCOUNTS = itertools.count(100_000_000_000)


@functools.cache
def moto_app(service):
    os.environ["MOTO_EC2_LOAD_DEFAULT_AMIS"] = "false"
    from moto.moto_server.werkzeug_app import create_backend_app

    return create_backend_app(service)


def members(params, prefix):
    return [value for key, value in params.items() if key.startswith(f"{prefix}.")]


def spot_warning(instance, age_s):
    """As EventBridge puts it on a queue."""
    sent = datetime.now(UTC) - timedelta(seconds=age_s)
    return json.dumps(
        {
            "detail-type": "EC2 Spot Instance Interruption Warning",
            "time": f"{sent:%Y-%m-%dT%H:%M:%SZ}",
            "detail": {"instance-id": instance, "instance-action": "terminate"},
        }
    )


class FakeEc2(FakeCloud):
    def __init__(self):
        super().__init__()
        self.capacity = {}
        """(subnet, instance type) to how many more can be had. Without an entry, any number."""
        self.invisible_s = 0
        self.page_size = None
        self.rate_limited = False
        self.on_demand_prices = None
        """By instance type. None denies access, as Ray's default role does."""
        self.spot_prices = {}
        """By (zone, instance type)."""
        self.launches = []
        """The time and parameters of each request that made instances, with how many."""
        self.throttled = 0
        self.env = {
            "AWS_ENDPOINT_URL": self.url,
            "AWS_ACCESS_KEY_ID": "testing",
            "AWS_SECRET_ACCESS_KEY": "testing",
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_CONFIG_FILE": os.devnull,
            "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
            "no_proxy": "127.0.0.1",
        }
        self.provider = {"type": "aws", "region": REGION, "cache_stopped_nodes": False}
        self._account = str(next(ACCOUNTS))
        self._tokens = {}
        self._visible_at = {}
        self._buckets = {}

    def __enter__(self):
        super().__enter__()
        self.client = self.direct("ec2")
        vpc = self.client.create_vpc(CidrBlock="127.1.0.0/16")["Vpc"]["VpcId"]
        self.subnets = [
            self.client.create_subnet(VpcId=vpc, CidrBlock=f"127.1.{16 * n}.0/20", AvailabilityZone=zone)[
                "Subnet"
            ]["SubnetId"]
            for n, zone in enumerate(ZONES)
        ]
        self.group = self.client.create_security_group(GroupName="ray", Description="ray", VpcId=vpc)[
            "GroupId"
        ]
        return self

    def direct(self, service):
        """A client that reaches moto itself: no faults, and its calls are not counted."""
        return direct_session().client(service, REGION, endpoint_url=self.url, config=direct_config())

    def node_config(self, instance_type="m5.large", spot=False):
        """As `ray up` leaves it."""
        market = {"InstanceMarketOptions": {"MarketType": "spot"}} if spot else {}
        network = {"SubnetIds": list(self.subnets), "SecurityGroupIds": [self.group]}
        return {"InstanceType": instance_type, "ImageId": IMAGE, **network, **market}

    @property
    def machines(self):
        """moto's own records, by id."""
        from moto.ec2 import ec2_backends

        with self.lock:
            reservations = ec2_backends[self._account][REGION].reservations.values()
            return {each.id: each for reservation in reservations for each in reservation.instances}

    def states(self):
        return {name: each.state for name, each in self.machines.items()}

    def live(self):
        return sorted(name for name, state in self.states().items() if state in ("pending", "running"))

    def tags(self, instance):
        with self.lock:
            return {tag["key"]: tag["value"] for tag in self.machines[instance].get_tags()}

    def stopped(self):
        return sorted(name for name, state in self.states().items() if state == "stopped")

    def retag(self, instance, key, value):
        self.client.create_tags(Resources=[instance], Tags=[{"Key": key, "Value": value}])

    def stop(self, instance, finished=True):
        self.put(instance, "stopped" if finished else "stopping", "Client.UserInitiatedShutdown")

    def put(self, instance, state, reason=None):
        """Change an instance as EC2 itself would."""
        with self.lock:
            machine = self.machines[instance]
            machine.instance_state.name = state
            machine.state_reason.code = machine.state_reason.message = reason

    def reveal(self):
        self._visible_at.clear()

    def exchange(self, request):
        request.params = dict(parse_qsl(request.body.decode()))
        if f"Credential={DIRECT_KEY}/" in request.headers["Authorization"]:
            with self.lock:
                return self._moto(request)
        return super().exchange(request)

    def action(self, request):
        return request.params.get("Action") or request.headers["X-Amz-Target"].split(".")[-1]

    def answer(self, action, request):
        self._spend(action, 1)
        named = members(request.params, "InstanceId") + members(request.params, "ResourceId")
        if unseen := [each for each in named if self._hidden(each)]:
            raise Refusal(
                "InvalidInstanceID.NotFound", f"The instance IDs '{', '.join(unseen)}' do not exist"
            )
        return getattr(self, f"_{action}", self._moto)(request)

    def refuse(self, action, refusal):
        if action in ("GetProducts", "ReceiveMessage", "DeleteMessageBatch"):
            return 400, AWS_JSON, json.dumps({"__type": refusal.code, "message": refusal.message}).encode()
        error = f"<Error><Code>{refusal.code}</Code><Message>{refusal.message}</Message></Error>"
        return STATUS.get(refusal.code, 400), XML, f"<Response><Errors>{error}</Errors></Response>".encode()

    def _moto(self, request, params=None):
        service = request.headers["Authorization"].split("/")[3]
        headers = {key: value for key, value in request.headers.items() if key != "Content-Length"}
        reply = (
            moto_app(service)
            .test_client()
            .post(
                request.path,
                headers={**headers, "x-moto-account-id": self._account},
                data=urlencode(params) if params else request.body,
            )
        )
        return reply.status_code, reply.content_type, reply.data

    def _spend(self, bucket, tokens):
        if not self.rate_limited:
            return
        size, refill = LIMITS.get(bucket, (50, 5))
        level, then = self._buckets.get(bucket, (size, time.monotonic()))
        level = min(size, level + (time.monotonic() - then) * refill)
        if level < tokens:
            self.throttled += 1
            raise Refusal("RequestLimitExceeded")
        self._buckets[bucket] = (level - tokens, time.monotonic())

    def _hidden(self, instance):
        return self._visible_at.get(instance, 0) > time.monotonic()

    def _RunInstances(self, request):
        params = request.params
        zone = params.get("SubnetId") or params.get("NetworkInterface.1.SubnetId")
        token = (params["ClientToken"], zone or params.get("Placement.AvailabilityZone"))
        if len(params["ClientToken"]) > 64 or not params["ClientToken"].isascii():
            raise Refusal("InvalidParameterValue")
        if not any(key.startswith(("ImageId", "LaunchTemplate")) for key in params):
            raise Refusal("MissingParameter")
        if "NetworkInterface.1.SubnetId" in params and "SecurityGroupId.1" in params:
            raise Refusal("InvalidParameterCombination")
        if token in self._tokens:
            first, reply, made = self._tokens[token]
            if params != first:
                raise Refusal("IdempotentParameterMismatch")
            if "terminated" in map(self.states().get, made):
                raise Refusal("IdempotentInstanceTerminated")
            return reply
        pool = (zone, params.get("InstanceType"))
        count = min(int(params["MaxCount"]), self.capacity.get(pool, 1_000_000))
        if count < int(params["MinCount"]):
            raise Refusal("InsufficientInstanceCapacity")
        self._spend("launched instances", int(params["MaxCount"]))
        before, at = self.machines, time.monotonic()
        reply = self._moto(request, {**params, "MinCount": count})
        if made := self.machines.keys() - before.keys():
            self._tokens[token] = (params, reply, made)
            self._visible_at |= dict.fromkeys(made, time.monotonic() + self.invisible_s)
            self.launches.append((at, params, count))
            if pool in self.capacity:
                self.capacity[pool] -= count
        return reply

    def _require(self, request, *states):
        now = self.states()
        if any(now.get(each, states[0]) not in states for each in members(request.params, "InstanceId")):
            raise Refusal("IncorrectInstanceState")

    def _StartInstances(self, request):
        self._require(request, "stopped", "pending", "running")
        return self._moto(request)

    def _StopInstances(self, request):
        self._require(request, "running", "stopping", "stopped")
        if any(self.machines[each].lifecycle == "spot" for each in members(request.params, "InstanceId")):
            raise Refusal("UnsupportedOperation")
        return self._moto(request)

    def _DescribeInstances(self, request):
        params = dict(request.params)
        if sum(".Value." in key for key in params) > 200:
            raise Refusal("FilterLimitExceeded")
        asked = params.pop("MaxResults", None)
        if asked and ("InstanceId.1" in params or not 5 <= int(asked) <= 1000):
            raise Refusal("InvalidParameterCombination")
        size = min(int(asked or 1_000_000), self.page_size or 1_000_000)
        start = int(params.pop("NextToken", 0))
        whole = params if "InstanceId.1" in params else {**params, "MaxResults": 1_000_000}
        status, _, body = reply = self._moto(request, whole)
        if status != 200:
            return reply
        root = ElementTree.fromstring(body)
        found = [
            (group, item) for group in root.iterfind(".//{*}instancesSet") for item in group.findall("*")
        ]
        seen = [item for _, item in found if not self._hidden(item.findtext("{*}instanceId"))]
        page = set(seen[start : start + size])
        for group, item in found:
            if item not in page:
                group.remove(item)
        if start + size < len(seen):
            ElementTree.SubElement(root, "nextToken").text = str(start + size)
        return 200, XML, ElementTree.tostring(root)

    def _DescribeSpotPriceHistory(self, request):
        items = "".join(
            f"<item><instanceType>{machine}</instanceType><availabilityZone>{zone}</availabilityZone>"
            f"<spotPrice>{price}</spotPrice><timestamp>2026-01-01T00:00:00.000Z</timestamp></item>"
            for (zone, machine), price in self.spot_prices.items()
            if machine in members(request.params, "InstanceType")
        )
        return 200, XML, f"<Response><spotPriceHistorySet>{items}</spotPriceHistorySet></Response>".encode()

    def _GetProducts(self, request):
        if self.on_demand_prices is None:
            raise Refusal("AccessDeniedException")
        asked = defaultdict(
            str, {each["Field"]: each["Value"] for each in json.loads(request.body)["Filters"]}
        )
        price = self.on_demand_prices.get(asked["instanceType"]) if asked["regionCode"] == REGION else None
        dimension = {"unit": "Hrs", "pricePerUnit": {"USD": f"{price or 0:.10f}"}}
        product = {"terms": {"OnDemand": {"SKU.TERM": {"priceDimensions": {"SKU.TERM.RATE": dimension}}}}}
        return 200, AWS_JSON, json.dumps({"PriceList": [json.dumps(product)] if price else []}).encode()


@functools.cache
def direct_session():
    import boto3

    return boto3.Session(DIRECT_KEY, "testing")


def direct_config():
    from botocore.config import Config

    return Config(proxies={}, read_timeout=600, retries={"total_max_attempts": 1})


@pytest.fixture
def ec2(monkeypatch):
    with FakeEc2() as cloud:
        for name, value in cloud.env.items():
            monkeypatch.setenv(name, value)
        monkeypatch.delenv("AWS_PROFILE", raising=False)
        yield cloud
