"""Each kind of demand that Ray has."""

import pytest
from msgspec.structs import replace

from tests.planner.support import GIB, IMPLICIT, blocked, bought, gang, machine, offer, planned, some
from tidegate.daemon.core.planner import floor_holders, matches
from tidegate.daemon.core.shapes import shape_of


@pytest.mark.parametrize(
    ("condition", "values"),
    [("a", ["a"]), ("!a", ["b", "c", None]), ("in(a, b)", ["a", "b"]), ("!in(a,b)", ["c", None])],
)
def test_selectors_mean_what_they_do_in_ray(condition, values):
    found = [v for v in ("a", "b", "c", None) if matches([{"zone": condition}], {"zone": v} if v else {})]
    assert found == values


def test_amounts_add_up_in_rays_precision():
    assert bought(planned([offer("t", CPU=3)], tasks=[some(30, CPU=0.1)])) == {"t": 1}
    assert bought(planned([offer("t", CPU=1)], tasks=[some(10_001, CPU=0.0001)])) == {"t": 2}


def test_one_byte_too_many_does_not_fit():
    tasks = [some(100, memory=1000 * GIB + 1), some(100, memory=1000 * GIB)]
    assert bought(planned([offer("t", memory=2000 * GIB)], tasks=tasks)) == {"t": 150}


@pytest.mark.parametrize("device", ["GPU", "TPU", "neuron_cores"])
def test_fractions_do_not_span_devices(device):
    assert bought(planned([offer("t", **{device: 4})], tasks=[some(12, **{device: 0.6})])) == {"t": 3}


def test_different_fractions_share_devices():
    tasks = [some(400, GPU=0.6), some(400, GPU=0.4), some(100, GPU=2)]
    assert bought(planned([offer("t", GPU=4)], tasks=tasks)) == {"t": 150}


def test_reserved_fractions_keep_their_devices():
    node = machine("m", {"GPU": 2}, {"GPU": 1.4}, reserved=[(shape_of(some(1, GPU=0.7)), 2)])
    result = planned([], machines=[node], tasks=[some(1, GPU=0.5), some(1, GPU=0.3)])
    assert result.placed == {"m": (some(1, GPU=0.3),)}


def test_a_type_has_the_labels_and_object_store_that_ray_gives_it():
    offers = [offer("a", 1, CPU=4, memory=7 * GIB), offer("b", 2, CPU=4, GPU=1, **{"accelerator_type:T4": 1})]
    for task, winner in [
        (some(1, {"ray.io/node-group": "b"}), "b"),
        (some(1, {"ray.io/accelerator-type": "T4"}, CPU=1), "b"),
        (some(1, GPU=1, **{"accelerator_type:T4": 0.001}), "b"),
        (some(1, object_store_memory=3 * GIB), "a"),
        (some(1000), "a"),
    ]:
        assert bought(planned(offers, tasks=[task])) == {winner: 1}


def test_a_fallback_is_bought_only_when_the_first_choice_cannot_be():
    offers = [
        offer("first", 9, CPU=1, most=2, labels={"z": "a"}),
        offer("second", 1, CPU=1, labels={"z": "b"}),
    ]
    tasks = [some(3, {"z": "none"}, {"z": "a"}, {"z": "b"}, CPU=1)]
    assert bought(planned(offers, tasks=tasks)) == {"first": 2, "second": 1}


def test_serves_limit_on_replicas_per_node():
    replicas, node = (
        some(5, CPU=1, **{f"{IMPLICIT}app": 0.5}),
        machine("m", {"CPU": 16}, {f"{IMPLICIT}app": 0.5}),
    )
    result = planned([offer("t", CPU=16)], machines=[node], tasks=[replicas])
    assert (result.placed["m"][0].count, bought(result)) == (1, {"t": 2})


@pytest.mark.parametrize(
    ("strategy", "bundles", "nodes"),
    [
        ("PACK", 17, 2),
        ("SPREAD", 17, 2),
        ("STRICT_SPREAD", 17, 17),
        ("STRICT_PACK", 16, 1),
        ("STRICT_PACK", 17, 0),
    ],
)
def test_placement_strategies(strategy, bundles, nodes):
    result = planned([offer("t", CPU=16)], gangs=[gang(strategy, some(bundles, CPU=1))])
    assert bought(result).get("t", 0) == nodes


def test_strict_pack_needs_all_its_selectors_and_devices_on_one_node():
    both = {"a": "1", "b": "1"}
    offers = [
        offer("a", 1, GPU=4, labels={"a": "1"}),
        offer("two", 1, GPU=2, labels=both),
        offer("four", 5, GPU=4, labels=both),
    ]
    group = gang("STRICT_PACK", some(2, {"a": "1"}, GPU=0.6), some(1, {"b": "1"}, GPU=0.6))
    assert bought(planned(offers, gangs=[group])) == {"four": 1}


def test_strict_spread_groups_share_nodes_with_each_other():
    groups = [gang("STRICT_SPREAD", some(4, CPU=1), name=f"g{index}") for index in range(256)]
    assert bought(planned([offer("t", CPU=16)], gangs=groups)) == {"t": 64}


def test_a_group_that_cannot_be_had_buys_nothing_and_starves_nothing():
    groups = [
        gang("PACK", some(3, CPU=4), some(1, TPU=1), name="unfit"),
        gang("STRICT_SPREAD", some(4, CPU=1), name="wide"),
        gang("SPREAD", some(2, CPU=4), name="fine"),
    ]
    result = planned([offer("t", CPU=4, most=3)], gangs=groups, tasks=[some(4, CPU=1)])
    assert bought(result) == {"t": 3}
    assert {each.bundles.gang: each.reason for each in result.blocked} == {
        "unfit": "no_type_fits",
        "wide": "type_max_workers",
    }


def test_the_floor_counts_busy_nodes_and_reserves_nothing():
    busy = [machine("m", {"CPU": 8}, {"CPU": 8})]
    [purchase] = planned([offer("t", CPU=8)], machines=busy, requested=[some(20, CPU=1)]).purchases
    assert (purchase.count, purchase.cause, purchase.reserved) == (2, "request_resources", ())


def test_the_floor_and_the_work_share_their_nodes():
    offers = [offer("cpu", 1, CPU=8), offer("gpu", 3, CPU=8, GPU=1)]
    assert bought(planned(offers, requested=[some(16, CPU=1)], tasks=[some(16, CPU=1)])) == {"cpu": 2}
    result = planned(offers, requested=[some(8, CPU=1)], tasks=[some(2, GPU=1)])
    assert sorted((each.node_type, each.cause) for each in result.purchases) == [
        ("gpu", "demand"),
        ("gpu", "request_resources"),
    ]


def test_the_floor_holds_the_first_nodes_that_suffice():
    machines = [machine(name, {"CPU": 4}, labels={"z": name}) for name in "dcba"]
    assert floor_holders([some(5, CPU=1)], machines) == {"d", "c"}
    assert floor_holders([some(2, CPU=2), some(1, {"z": "a"}, CPU=4), some(1, GPU=1)], machines) == {"d", "a"}
    assert floor_holders([], machines) == set()


def test_minimums_are_bought_and_their_room_is_used():
    result = planned([offer("dear", 9, CPU=4, least=2), offer("cheap", 1, CPU=4)], tasks=[some(12, CPU=1)])
    assert {each.node_type: (each.count, each.cause) for each in result.purchases} == {
        "dear": (2, "min_workers"),
        "cheap": (1, "demand"),
    }


def test_nodes_that_come_in_groups_are_bought_and_priced_whole():
    offers = [offer("slice", 1, CPU=4, group=4), offer("single", 1.5, CPU=4)]
    assert bought(planned(offers, tasks=[some(3, CPU=4)])) == {"slice": 4}
    assert bought(planned(offers, tasks=[some(6, CPU=4)])) == {"slice": 4, "single": 2}


def test_each_limit_is_named():
    t, tasks = offer("t", 1, CPU=1, most=4), [some(5, CPU=1)]
    assert blocked(planned([t], tasks=tasks)) == [(1, "type_max_workers")]
    assert blocked(planned([t], tasks=tasks, max_nodes=3)) == [(2, "max_workers")]
    assert blocked(planned([t], tasks=tasks, max_price=2_500_000)) == [(3, "max_price")]
    [waiting] = planned([replace(t, unavailable="quota (VcpuLimit)")], tasks=tasks).blocked
    assert (waiting.reason, "t after quota (VcpuLimit)" in waiting.detail) == ("unavailable", True)


@pytest.mark.parametrize(
    ("task", "words"),
    [
        (some(1, CPU=9), "No node type has 9 CPU; the most is 8 CPU."),
        (some(1, cpu=1), "did you mean CPU?"),
        (some(1, disk=1), "No node type offers disk."),
        (some(1, CPU=8, GPU=1), "all of these resources at once"),
        (some(1, {"z": "a"}, CPU=1), "labels that match its selector"),
    ],
)
def test_a_bundle_that_fits_no_type_says_what_is_missing(task, words):
    [waiting] = planned([offer("a", CPU=8), offer("b", CPU=4, GPU=1)], tasks=[task]).blocked
    assert waiting.reason == "no_type_fits"
    assert words in waiting.detail
