"""The four states of a pending bundle, report by report."""

import pytest

from tests.core.bench import Bench
from tests.scenarios.stage import cluster, kind
from tidegate.daemon.core import report
from tidegate.events import Bundles, DrainRequested, Gang, LaunchRequested, Raylet, Usage

CONFIG = cluster(upscaling_speed=None, four=kind({"CPU": 4}, max_workers=30))


def pend(bench, count):
    bench.report(pending=(Bundles(resources={"CPU": 1}, count=count),))


def land(bench, **more):
    """The next node joins, and four tasks start on it."""
    instance = bench.next_instance()
    raylet = Raylet(id=instance, instance=instance, total={"CPU": 4})
    bench.report(joined=(raylet,), usage=(Usage(raylet=instance, used={"CPU": 4}),), **more)


def states(bench):
    return {each.state: each.bundles.count for each in report.demand(bench.view)}


def launched(bench):
    return sum(len(each.nodes) for each in bench.commands(LaunchRequested))


def test_usage_that_is_still_counted_as_pending_is_landing_until_the_count_drops():
    bench = Bench(CONFIG)
    pend(bench, 12)
    assert states(bench) == {"reserved": 12}
    land(bench)
    assert states(bench) == {"reserved": 8, "landing": 4}
    bench.wait_until(11_000)
    pend(bench, 8)
    bench.wait_until(60_000)
    assert (states(bench), launched(bench)) == ({"reserved": 8}, 3)


def test_a_count_that_outlasts_the_settling_time_is_new_demand():
    bench = Bench(CONFIG)
    pend(bench, 12)
    land(bench)
    bench.wait_until(11_999)
    assert launched(bench) == 3
    bench.wait_until(12_000)
    assert (states(bench), launched(bench)) == ({"reserved": 12}, 4)


def test_a_count_that_has_caught_up_can_still_err_when_the_workers_start():
    bench = Bench(CONFIG)
    pend(bench, 12)
    land(bench)
    pend(bench, 8)
    bench.wait_until(3_500)
    pend(bench, 10)
    assert states(bench) == {"reserved": 8, "landing": 2}
    bench.wait_until(3_700)
    pend(bench, 8)
    bench.wait_until(60_000)
    assert launched(bench) == 3


def test_a_rise_beyond_all_that_landed_is_bought_at_once():
    bench = Bench(CONFIG)
    pend(bench, 12)
    land(bench)
    pend(bench, 16)
    assert launched(bench) == 4


def test_later_landings_do_not_extend_the_settling_time_of_a_rise():
    bench = Bench(CONFIG)
    pend(bench, 80)
    count = 80
    for second in range(1, 18):  # A node a second, and the count is always two nodes behind.
        bench.wait_until(second * 1000)
        count -= 4 * (second > 2)
        land(bench, pending=(Bundles(resources={"CPU": 1}, count=count),))
        if second == 5:
            pend(bench, count := count + 8)
        assert launched(bench) == (22 if second >= 17 else 20)


def test_a_count_that_dips_cancels_nothing_and_one_that_stays_lower_does():
    bench = Bench(CONFIG)
    pend(bench, 12)
    pend(bench, 0)
    bench.wait_until(11_000)
    pend(bench, 12)
    bench.wait_until(40_000)
    assert (states(bench), launched(bench)) == ({"reserved": 12}, 3)
    pend(bench, 4)
    bench.wait_until(52_000)
    assert states(bench) == {"reserved": 4}
    assert bench.view.types["four"].serving == 1


def test_demand_beyond_a_limit_is_blocked_with_its_reason():
    bench = Bench(CONFIG)
    pend(bench, 130)
    assert states(bench) == {"reserved": 120, "blocked": 10}
    assert report.demand(bench.view)[-1].reason == "type_max_workers"


def test_room_that_ray_declines_buys_one_node_and_an_empty_node_that_it_declines_buys_no_more():
    bench = Bench(cluster(gpus=kind({"GPU": 2}, idle_timeout_s=60)))
    bench.report(
        joined=(Raylet(id="own", total={"GPU": 2}),), usage=(Usage(raylet="own", used={"GPU": 1.4}),)
    )
    bench.wait_until(20_000)
    bench.report(pending=(Bundles(resources={"GPU": 0.5}),))
    bench.wait_until(49_000)
    assert (states(bench), launched(bench)) == ({"reserved": 1}, 0)
    bench.wait_until(50_000)
    assert launched(bench) == 1
    empty = Raylet(id="new", instance=bench.next_instance(), total={"GPU": 2})
    bench.report(joined=(empty,), usage=(Usage(raylet="new", idle_ms=0),))
    bench.wait_until(170_000)
    assert [each.node for each in bench.commands(DrainRequested)] == ["e-1"]
    bench.report(left=("new",))
    bench.wait_until(3_600_000)
    assert (states(bench), launched(bench)) == ({"blocked": 1}, 1)


@pytest.mark.parametrize("device", [{}, {"GPU": 1}, {"GPU": 0.25}])
def test_a_queue_that_waits_for_slow_workers_buys_nothing_until_rays_own_deadline_has_passed(device):
    """As recorded on real Ray: ten leases hold resources while their workers start, and the rest queue."""
    task = {"CPU": 1, **device}
    size = {name: 16 * amount for name, amount in task.items()}
    bench = Bench(cluster(big=kind(size)))
    used = {name: 10 * amount for name, amount in task.items()}
    raylets = Raylet(id="first", total=size), Raylet(id="empty", total=size)
    bench.report(joined=raylets, usage=(Usage(raylet="first", used=used), Usage(raylet="empty", idle_ms=0)))
    bench.wait_until(20_000)
    bench.report(pending=(Bundles(resources=task, count=22),))
    bench.wait_until(620_000)
    assert (states(bench), launched(bench)) == ({"reserved": 22}, 0)
    bench.wait_until(680_000)
    assert launched(bench) == 1


def test_a_whole_device_is_soon_bought_where_fractions_only_add_up_to_one():
    bench = Bench(cluster(gpus=kind({"GPU": 2})))
    own = Raylet(id="own", total={"GPU": 2})
    bench.report(joined=(own,), usage=(Usage(raylet="own", used={"GPU": 1.5}),))
    bench.report(usage=(Usage(raylet="own", used={"GPU": 1}),))
    bench.wait_until(20_000)
    bench.report(pending=(Bundles(resources={"GPU": 1}),))
    bench.wait_until(50_000)
    assert launched(bench) == 1


@pytest.mark.parametrize(("freed", "nodes"), [(True, 1), (False, 2)])
def test_a_group_that_follows_another_waits_to_see_whether_its_room_was_freed(freed, nodes):
    bench = Bench(CONFIG)
    first, second = (
        Gang(id=name, strategy="PACK", bundles=(Bundles(resources={"CPU": 4}),)) for name in "ab"
    )
    bench.report(gangs=(first,))
    assert launched(bench) == 1
    land(bench, gangs_left=("a",))
    bench.wait_until(30_000)
    bench.report(gangs=(second,))
    bench.wait_until(31_100)
    assert states(bench) == {"landing": 1}
    bench.report(gangs_left=("b",) if freed else ())
    bench.wait_until(32_000)
    assert launched(bench) == nodes


def test_a_queue_that_vanishes_and_returns_with_tasks_that_have_landed_buys_nothing():
    bench = Bench(CONFIG)
    pend(bench, 4)
    pend(bench, 0)
    land(bench)
    bench.wait_until(9_000)
    pend(bench, 4)
    assert (states(bench), launched(bench)) == ({"landing": 4}, 1)


def test_no_node_is_cancelled_while_a_whole_queue_is_missing():
    bench = Bench(CONFIG)
    pend(bench, 12)
    own = Raylet(id="own", total={"CPU": 4})
    bench.report(joined=(own,), usage=(Usage(raylet="own", used={"CPU": 4}),))  # Frees the third node.
    bench.wait_until(8_000)
    pend(bench, 0)
    bench.wait_until(15_000)
    pend(bench, 12)
    bench.wait_until(60_000)
    assert (states(bench), launched(bench)) == ({"reserved": 12}, 3)


def test_a_node_whose_bundles_went_elsewhere_is_in_doubt_only_until_it_gets_work():
    bench = Bench(cluster(four=kind({"CPU": 4}, idle_timeout_s=1)))
    pend(bench, 4)
    bench.report(
        joined=(Raylet(id="guest", total={"CPU": 4}),), usage=(Usage(raylet="guest", used={"CPU": 4}),)
    )
    [node] = bench.commands(LaunchRequested)[0].nodes
    land(bench)
    pend(bench, 0)
    bench.wait_until(2_000)
    bench.report(usage=(Usage(raylet=f"i-{node}", idle_ms=0),))
    bench.wait_until(3_000)
    assert [each.node for each in bench.commands(DrainRequested)] == [node]
