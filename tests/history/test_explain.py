"""The text that `explain` and `status` print."""

import re
from datetime import timedelta

import pytest
from msgspec.structs import replace

from tests.history.scenes import burst, cluster, exported, node_type
from tidegate.daemon.cli.status import render
from tidegate.daemon.core import lifecycle
from tidegate.daemon.core.view import View
from tidegate.daemon.history.replay import fold
from tidegate.daemon.history.status import status_of
from tidegate.daemon.simulation import World
from tidegate.events import Bundles, ConfigRejected, Failure, LaunchRequested, LoadReported, Step
from tidegate.events.private import PrivateFiles
from tidegate.providers.base import ProviderError


@pytest.fixture
def explain(tidegate, tmp_path):
    def run(events, *arguments, **options):
        return tidegate("explain", "--log", exported(events, tmp_path), *arguments, **options).out

    return run


def after(world, seconds, prepare):
    async def script():
        prepare()
        await world.sleep(seconds)

    world.run(script)
    return world.log.events


def launched(events):
    return [node for event in events if isinstance(event, LaunchRequested) for node in event.nodes]


def test_the_whole_life_of_a_node(explain):
    text = explain(burst(), launched(burst())[0])
    for part in (
        r"was a worker of type small, on machine i-\d+",
        r"bought at 2030-01-01 00:00:1\d UTC \(event \d+\) for pending tasks and actors: 4 x \{1 CPU\}",
        r"  large costs more",
        r"joined Ray \d+ s after it was bought:\n  getting a machine took 1.0 s\n",
        r"\n  booting and set-up took \d+ s",
        r"removed at 2030-01-01 00:0\d:\d\d UTC, after 7 min.*: idle past the timeout",
        r"It cost \$0.02\d at \$0.20/h: \$0.00\d+ booting, \$0.01\d busy, \$0.00\d+ idle",
    ):
        assert re.search(part, text), text


def test_a_node_answers_to_any_of_its_names_and_after_the_view_forgot_it(explain, monkeypatch):
    view = fold(View(), (event for event in burst() if event.at.minute < 4))
    node = view.nodes[launched(burst())[0]]
    text = explain(burst(), node.id)
    monkeypatch.setattr(lifecycle, "GONE_KEPT", 0)
    assert not fold(View(), burst()).gone
    for name in (node.id, node.instance.id, node.raylet.address, node.raylet.ray_node_id or node.raylet.id):
        assert explain(burst(), name) == text
    assert explain(burst(), "nobody", code=1) == ""


def test_f30_each_node_that_outlives_its_timeout_says_what_keeps_it(explain):
    def gpu(name, **settings):
        return node_type(4, 1.0, resources={"GPU": 1, name: 1}, **settings)

    types = {name: gpu(name) for name in ("object", "driver", "floor", "gang", "slow")}
    world = World(cluster({**types, "minimum": gpu("minimum", min_workers=1)}))

    async def script():
        jobs = {name: world.ray.submit({name: 1}) for name in ("object", "driver", "floor", "gang")}
        await world.until(lambda: all(job.running for job in jobs.values()), 300)
        for name in ("object", "driver"):
            world.ray.hold(next(iter(jobs[name].nodes)), name)
        world.ray.request([Bundles(resources={"floor": 1})])
        for job in jobs.values():
            job.end()
        world.cloud.stick(1)
        world.ray.submit_gang([{"gang": 1}, {"slow": 1}], "PACK")
        await world.sleep(900)

    world.run(script)
    activity = "Resource: object_store_memory currently in use."
    events = [
        replace(event, usage=tuple(replace(usage, activity=(activity,)) for usage in event.usage))
        if isinstance(event, LoadReported)
        else event
        for event in world.log.events
    ]
    told = {node.node_type: explain(events, node.id) for node in world.view.nodes.values()}
    assert f"kept because Ray reports it busy: {activity}\n" in told["object"]
    assert "kept because a live driver runs on it." in told["driver"]
    assert "kept because min_workers of minimum is 1." in told["minimum"]
    assert "kept because request_resources asks for 1 x {1 floor}." in told["floor"]
    assert "kept because it is reserved for 1 x {1 gang} of group" in told["gang"]


def test_an_idle_node_says_until_when(explain):
    assert re.search(
        r"idle timeout runs out at 00:07:\d\d \(in \d+ s\)\.",
        explain(burst(), launched(burst())[0], "--until", "00:07:10"),
    )


def test_f31_a_failed_set_up_shows_command_exit_code_and_output_after_the_node_is_gone(explain, tmp_path):
    world, private = World(cluster({"small": node_type(4, 0.2, 2)})), PrivateFiles(tmp_path / "state")

    async def set_up(node, instance, progress):
        for number, command in enumerate(["true", "true", "pip install nothing"], 1):
            with private.open(node) as file:
                file.write(f"$ {command}\n".encode() + b"noise\n" * 50)
                file.write(b"ERROR: no such \x1b[31mpackage\n" * (number == 3))
            await progress.step_finished(
                Step(kind="setup", number=number, duration_ms=2000, exit_code=7 * (number == 3))
            )
        raise ProviderError("setup", "setup_3")

    world.cloud.set_up = set_up
    events = after(world, 60, lambda: world.ray.submit({"CPU": 4}, count=2))
    for node in launched(events)[:2]:
        text = explain(events, node)
        assert f"{node} was a worker" in text and "setup command 2 took 2.0 s" in text
        assert text.count("setup command 3 failed with exit code 7") == 1
        assert "  $ pip install nothing\n  ...\n" in text and "  ERROR: no such \\x1b[31mpackage\n" in text
        assert "$ true" not in text
    elsewhere = explain(events, node, "--state-dir", tmp_path / "laptop")
    assert "exit code 7" in elsewhere and "on the head node" in elsewhere and "pip" not in elsewhere


def test_f32_a_dead_node_is_told_from_no_fit_a_limit_and_no_capacity(explain):
    types = {name: node_type(4, 0.2, 1, {name: 1}) for name in ("limited", "scarce")}
    world = World(cluster(types))
    world.cloud.stock["scarce", ""] = 0

    def submit():
        for resources in ({"node:10.9.9.9": 0.001}, {"CPU": 64}, {"scarce": 1}):
            world.ray.submit(resources)
        world.ray.submit({"limited": 1}, count=2)

    text = explain(after(world, 110, submit))
    told = {match[1]: match[2] for match in re.finditer(r"1 x \{(.*)\} is blocked: (.*\n(?:  .*\n)*)", text)}
    assert "a node that is gone" in told["0.001 node:10.9.9.9"] and "type" not in told["0.001 node:10.9.9.9"]
    assert "no node type fits" in told["64 CPU"]
    assert "max_workers" in told["1 limited"].splitlines()[1]
    assert "can be had at present" in told["1 scarce"] and "scarce is backing off after no capacity" in text
    assert world.cloud.launched() == {"limited": 1}


def test_f33_the_choice_among_equal_types_is_repeatable_and_explained(explain):
    types = {"b": node_type(8, 0.4), "a": node_type(8, 0.4), "c": node_type(8, 0.5)}
    for order in ("abc", "cba"):
        world = World(cluster({name: types[name] for name in order}))
        events = after(world, 20, lambda world=world: world.ray.submit({"CPU": 8}))
        text = explain(events, *launched(events))
        assert "Type a was chosen because:" in text
        assert "  b is just as good, and its name sorts later" in text
        assert "  c costs more ($0.50/h for the same work" in text


def test_reserved_demand_says_where_and_when(explain):
    world = World(cluster({"small": node_type(4, 0.2)}))

    async def script():
        world.ray.submit({"CPU": 4})
        await world.sleep(200)
        world.ray.submit({"CPU": 4}, count=9)
        await world.sleep(3)

    world.run(script)
    text = explain(world.log.events)
    assert "5 x {4 CPU} is reserved on 5 nodes:" in text
    assert len(re.findall(r"1 on \S+ \(small\), which should join at 00:04:\d\d \(in \d+ s\)", text)) == 5
    assert "4 x {4 CPU} waits: upscaling_speed paces launches." in text


def test_status_says_plainly_what_is_wrong():
    world = World(cluster({"small": node_type(4, min_workers=3)}))
    world.cloud.quota["small"] = 0

    async def script():
        await world.sleep(5)
        assert "small is 3 short of its min_workers of 3" in text()
        world.cloud.refuse["instances"] = "throttled"
        await world.log.append(
            ConfigRejected(failure=Failure(kind="bad_config", note=world.private.note("x: no")))
        )
        await world.sleep(40)
        world.ray.reachable = False
        await world.sleep(5)

    def text(later_s=0):
        return render(status_of(world.view, world.view.at + timedelta(seconds=later_s), world.private)).plain

    world.run(script)
    assert "silent" not in text(30)
    assert "! small is backing off after quota exhausted" in text() and "backing off" not in text(3600)
    for part in (
        "! The daemon has been silent for",
        "! Ray is unreachable. Nothing is launched or removed",
        "! Listing the cloud's machines fails: throttled",
        "! The last edit broke the cluster file. The last good version stays in force.\n    x: no",
        "! Prices are estimates from resources for small",
    ):
        assert part in text(300)


def test_spend_is_split_by_activity_and_adds_up_to_the_bill():
    world = World(cluster({"small": node_type(4, 3.6)}))
    after(world, 900, lambda: world.ray.submit({"CPU": 4}, count=2, duration_s=300))
    spent = status_of(world.view, world.view.at).node_types["small"].spent
    seconds = {activity: dollars * 1000 / 2 for activity, dollars in spent.items()}
    assert seconds == pytest.approx({"booting": 90, "busy": 300, "idle": 60}, abs=10)
    assert sum(spent.values()) == pytest.approx(world.cloud.bill(), rel=0.01)
