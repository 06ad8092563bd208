"""States, built with Ray's own classes, become reports of what changed."""

import pytest
from ray.core.generated import autoscaler_pb2 as ray_pb

from tidegate.daemon.ray import load, shapes, wire
from tidegate.daemon.ray.gcs import RayProblem
from tidegate.daemon.ray.load import Census, LoadDiffer, ResourceRequest
from tidegate.daemon.ray.tenants import Places
from tidegate.events import Bundles, Gang, Usage
from tidegate.events.codec import encode
from tidegate.events.limits import MAX_EVENT_BYTES, MAX_SHAPES

GROUP = "ab" * 18
NOBODY = Census(actors=Places())


def node_id(number):
    return number.to_bytes(6, "big") + bytes(22)


def short(number):
    return f"{number:012x}"


def node(number, status="RUNNING", total=None, available=None, **fields):
    total = total or {"CPU": 4}
    return {
        "node_id": node_id(number),
        "status": status,
        "total_resources": total,
        "available_resources": total if available is None else available,
        "node_ip_address": "10.0.0.1",
        **fields,
    }


def request(resources, *selectors):
    return shapes.as_request(Bundles(resources=resources, selectors=selectors or ({},)))


def pending(count, resources, *selectors):
    return {"request": request(resources, *selectors), "count": count}


class Reader:
    def __init__(self):
        self.differ = LoadDiffer("session", ResourceRequest())
        self.reads = 0

    def parts(self, *nodes, tasks=(), gangs=(), constraint=None, census=NOBODY, now_ms=0):
        self.reads += 1
        state = ray_pb.ClusterResourceState(
            cluster_resource_state_version=self.reads,
            node_states=[{**each, "node_state_version": self.reads} for each in nodes],
            pending_resource_requests=tasks,
            pending_gang_resource_requests=gangs,
            cluster_resource_constraints=[] if constraint is None else [{"resource_requests": constraint}],
        )
        data = ray_pb.GetClusterResourceStateReply(cluster_resource_state=state).SerializeToString()
        return self.differ.changes(
            wire.GET_STATE.reply.FromString(data).cluster_resource_state, census, now_ms
        )

    def __call__(self, *nodes, **more):
        (report,) = self.parts(*nodes, **more) or [None]
        return report


@pytest.fixture
def read():
    return Reader()


def test_the_first_report_is_full_and_the_same_state_again_is_none(read):
    nodes = node(1, total={"CPU": 1, wire.HEAD: 1}), node(2, instance_id="i-2", available={"CPU": 1})
    first = read(*nodes, node(3, "DEAD"), tasks=[pending(2, {"CPU": 1})])
    assert (first.full, first.session, first.requested) == (True, "session", ())
    assert [(r.id, r.head, r.instance) for r in first.joined] == [
        (short(1), True, ""),
        (short(2), False, "i-2"),
    ]
    assert [usage.used for usage in first.usage] == [{}, {"CPU": 3}]
    assert read(*reversed(nodes), tasks=[pending(2, {"CPU": 1})]) is None


def test_an_unchanged_node_is_not_described_again(read, monkeypatch):
    read(node(1, "IDLE", idle_duration_ms=5))
    monkeypatch.delattr(load, "_describe")
    assert read(node(1, "IDLE", idle_duration_ms=105), now_ms=100) is None


def test_dead_and_forgotten_raylets_have_left(read):
    read(node(1), node(2), node(3))
    report = read(node(1), node(2, "DEAD"))
    assert (report.full, report.left, report.usage) == (False, (short(2), short(3)), ())


def test_a_resized_raylet_joins_again(read):
    read(node(1))
    assert [raylet.total for raylet in read(node(1, total={"CPU": 8})).joined] == [{"CPU": 8}]


def test_an_idle_node_is_reported_again_only_if_it_worked_between_two_reads(read):
    assert read(node(1, "IDLE", idle_duration_ms=1000)).usage[0].idle_ms == 1000
    assert read(node(1, "IDLE", idle_duration_ms=5900), now_ms=5000) is None
    assert read(node(1, "IDLE", idle_duration_ms=300), now_ms=6000).usage[0].idle_ms == 300
    assert read(node(1), now_ms=7000).usage[0].idle_ms is None


def test_many_small_resets_of_the_idle_time_add_up(read):
    reports = [read(node(1, "IDLE", idle_duration_ms=50), now_ms=now_ms) for now_ms in range(0, 2000, 125)]
    assert sum(map(bool, reports)) == 4


def test_stale_activity_and_the_object_stores_level_are_no_news(read):
    total = {"CPU": 4, "object_store_memory": 100}
    assert read(node(1, "IDLE", total, node_activity=["Busy workers on node."])).usage[0].activity == ()
    assert read(node(1, "IDLE", total, {"CPU": 4, "object_store_memory": 7})) is None


def test_a_placement_groups_resources_are_neither_size_nor_demand(read):
    added = {f"CPU_group_{GROUP}": 2, f"CPU_group_0_{GROUP}": 2, f"bundle_group_{GROUP}": 1000}
    own = {"CPU": 4, "worker_group_a": 1}
    report = read(
        node(1, total=own | added, available={**own, "CPU": 2} | added),
        node(2, dynamic_labels={f"_PG_{GROUP}": ""}),
        tasks=[pending(1, {f"bundle_group_{GROUP}": 0.001}), pending(1, {"worker_group_a": 1})],
    )
    assert report.joined[0].total == own
    assert [(usage.used, usage.gangs) for usage in report.usage] == [({"CPU": 2}, (GROUP,)), ({}, (GROUP,))]
    assert report.pending == (Bundles(resources={"worker_group_a": 1}),)


def test_only_the_shapes_whose_count_changed_are_reported(read):
    read(tasks=[pending(1, {"CPU": 1}), pending(2, {"CPU": 2}), pending(3, {"CPU": 3})])
    report = read(tasks=[pending(4, {"CPU": 2}), pending(1, {"CPU": 1}), pending(1, {"CPU": 2, "GPU": 0})])
    assert [(each.resources, each.count) for each in report.pending] == [({"CPU": 2}, 5), ({"CPU": 3}, 0)]


def test_selectors_keep_rays_syntax_and_the_order_of_their_fallbacks(read):
    selectors = {"a": "x", "b": "!y"}, {"a": "in(p,q)", "b": "!in(r,s)"}, {}
    assert read(tasks=[pending(1, {"GPU": 0.3}, *selectors)]).pending == (
        Bundles(resources={"GPU": 0.3}, selectors=selectors),
    )


def test_a_gang_has_its_unplaced_bundles_with_their_selectors(read):
    def gang(*requests):
        return {
            "details": f"{GROUP}:STRICT_SPREAD|PENDING",
            "bundle_selectors": [{"resource_requests": requests}],
        }

    ssd = request({"CPU": 1}, {"disk": "ssd"})
    bundles = Bundles(resources={"CPU": 1}, count=2, selectors=({"disk": "ssd"},))
    assert read(gangs=[gang(ssd, ssd), {}]).gangs == (
        Gang(id=GROUP, strategy="STRICT_SPREAD", bundles=(bundles,)),
    )
    assert read(gangs=[gang(ssd, ssd)]) is None
    assert read(gangs=[gang(ssd)]).gangs[0].bundles[0].count == 1
    assert read(gangs=[gang()]).gangs_left == (GROUP,)


def test_of_the_two_places_for_request_resources_the_one_written_last_counts(read):
    def stored(text):
        return Census(stored_request=text)

    assert read(census=stored(b'[{"CPU": 1}, {"CPU": 1}]')).requested == (
        Bundles(resources={"CPU": 1}, count=2),
    )
    assert read(census=stored(b'[{"CPU": 1}, {"CPU": 1}]'), constraint=[]).requested == ()
    assert read(census=stored(b'[{"GPU": 1}]'), constraint=[]).requested == (Bundles(resources={"GPU": 1}),)
    assert read(census=stored(b"not JSON"), constraint=[]).requested == ()


def test_drivers_and_actors_mark_their_own_raylet_among_those_on_one_address(read):
    read(node(1), node(2), node(3))
    census = Census(Places(frozenset({node_id(1)})), Places(frozenset({node_id(2)})))
    assert read(node(1), node(2), node(3), census=census).usage == (
        Usage(raylet=short(1), driver=True),
        Usage(raylet=short(2), actors=True),
    )


def test_while_actors_cannot_be_listed_every_busy_node_may_host_one(read):
    report = read(node(1), node(2, "IDLE"), census=Census(actors=None))
    assert [usage.actors for usage in report.usage] == [True, False]


def test_a_large_report_comes_in_parts_that_fit_and_lose_nothing(read):
    nodes = [node(n, labels={"padding": "x" * 500}) for n in range(5000)]
    parts = read.parts(*nodes, tasks=[pending(1, {"CPU": 1})], constraint=[pending(1, {"CPU": 2})])
    assert len(parts) > 3
    assert all(len(encode(part)) < MAX_EVENT_BYTES - 500 and part.full for part in parts)
    assert [(part.part, part.more) for part in parts] == [(n, n < len(parts) - 1) for n in range(len(parts))]
    assert [raylet.id for part in parts for raylet in part.joined] == [short(n) for n in range(5000)]
    assert sum(len(part.usage) + len(part.pending) + len(part.requested or ()) for part in parts) == 5002


def test_too_many_shapes_are_refused_by_name(read):
    with pytest.raises(RayProblem, match="10,001 shapes") as refused:
        read(tasks=[pending(1, {"memory": n + 1}) for n in range(MAX_SHAPES + 1)])
    assert refused.value.reason == "too_large"
