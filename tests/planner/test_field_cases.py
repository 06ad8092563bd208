"""Situations that users of other autoscalers reported, as far as one plan decides them."""

from itertools import permutations

from tests.planner.support import blocked, bought, gang, machine, offer, planned, some
from tidegate.daemon.core.shapes import shape_of


def test_f02_a_strict_spread_group_that_lost_one_node_gets_one():
    survivors = [machine(name, {"CPU": 8}, {"CPU": 1}, gangs=["g"]) for name in "ab"]
    result = planned([offer("t", CPU=8)], machines=survivors, gangs=[gang("STRICT_SPREAD", some(1, CPU=1))])
    assert (bought(result), result.placed) == ({"t": 1}, {})
    assert result.purchases[0].cause == "placement_group"


def test_f03_an_idle_node_without_the_label_is_not_counted():
    offers = [offer("a", CPU=4), offer("b", CPU=4, labels={"disk": "ssd"})]
    group = gang("PACK", some(2, {"disk": "ssd"}, CPU=4))
    result = planned(offers, machines=[machine("idle", {"CPU": 4})], gangs=[group])
    assert (bought(result), result.placed) == ({"b": 2}, {})
    assert [(each.node_type, each.reason) for each in result.purchases[0].rivals] == [("a", "labels")]


def test_f04_a_fraction_must_fit_one_device():
    node = machine("m", {"GPU": 2}, {"GPU": 1.2})
    assert bought(planned([offer("t", GPU=2)], machines=[node], tasks=[some(1, GPU=0.6)])) == {"t": 1}


def test_f04_a_fit_that_ray_declined_is_not_trusted():
    task, offers = some(1, GPU=0.5), [offer("t", GPU=2)]
    assert not planned(offers, machines=[machine("m", {"GPU": 2}, {"GPU": 1.4})], tasks=[task]).purchases
    node = machine("m", {"GPU": 2}, {"GPU": 1.4}, declined={shape_of(task).key})
    assert bought(planned(offers, machines=[node], tasks=[task])) == {"t": 1}


def test_f05_a_floor_that_cannot_be_met_is_met_as_far_as_it_can_be():
    result = planned(
        [offer("cpu", CPU=16, most=0), offer("gpu", CPU=4, GPU=1)],
        machines=[machine(name, {"CPU": 16}, {"CPU": 16}) for name in "ab"],
        requested=[some(3, CPU=16), some(1, GPU=1)],
    )
    assert (bought(result), blocked(result)) == ({"gpu": 1}, [(1, "type_max_workers")])
    assert result.blocked[0].requested
    assert "Raise that of cpu" in result.blocked[0].detail


def test_f07_the_whole_plan_is_priced():
    result = planned([offer("large", 1.5, CPU=32), offer("spot", 0.12, CPU=8)], tasks=[some(32, CPU=1)])
    [rival] = result.purchases[0].rivals
    assert (bought(result), rival.reason, rival.price_per_hour) == ({"spot": 4}, "dearer", 1.5)


def test_f08_a_thousand_whole_nodes_are_one_purchase():
    starting = [machine(f"m{index}", {"CPU": 15}, running=False) for index in range(10)]
    result = planned([offer("t", CPU=15)], machines=starting, tasks=[some(1000, CPU=15)])
    assert ([each.count for each in result.purchases], len(result.placed)) == ([990], 10)


def test_f32_work_that_is_pinned_buys_nothing_and_says_why():
    full = machine("m", {"CPU": 4, "node:10.0.0.1": 1}, {"CPU": 4}, {"ray.io/node-id": "live"})
    for task, reason in [
        (some(1, CPU=1, **{"node:10.0.0.9": 0.01}), "node_gone"),
        (some(1, {"ray.io/node-id": "dead"}, CPU=1), "node_gone"),
        (some(1, CPU=1, **{"node:10.0.0.1": 0.01}), "pinned"),
        (some(1, {"ray.io/node-id": "in(dead,live)"}, CPU=1), "pinned"),
        (some(1, CPU=5), "no_type_fits"),
    ]:
        result = planned([offer("t", CPU=4)], machines=[full], tasks=[task])
        assert (bought(result), blocked(result)) == ({}, [(1, reason)])


def test_f33_the_choice_is_the_same_in_any_order_and_says_why_the_others_lost():
    offers = [
        offer("a", 0.4, CPU=8),
        offer("b", 0.4, CPU=8, priority=1),
        offer("c", 0.4, CPU=8, priority=1),
        offer("d", 0.5, CPU=8, priority=9),
    ]
    for order in permutations(offers):
        [purchase] = planned(order, tasks=[some(1, CPU=8)]).purchases
        lost = {each.node_type: each.reason for each in purchase.rivals}
        assert (purchase.node_type, lost) == ("b", {"a": "lower_priority", "c": "name", "d": "dearer"})
