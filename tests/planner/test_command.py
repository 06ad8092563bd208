"""`tidegate plan`."""

import json
import random
import sys

import pytest

from tidegate.daemon.cli import main

CLUSTER = """
provider: {type: process}
max_workers: 500
head_node_type: head
available_node_types:
  head: {resources: {CPU: 2}}
  small: {resources: {CPU: 4, memory: 16000000000}, labels: {zone: a}}
  large: {resources: {CPU: 16, memory: 128000000000}, labels: {zone: b}}
metadata:
  tidegate:
    prices: {small: 0.17, large: 0.68}
    max_price_per_hour: 100
"""


@pytest.fixture
def run(tmp_path, capsys, monkeypatch):
    """Runs it on a document, text or bytes, and gives exit code, standard output and standard error."""

    def run(demand, *options):
        monkeypatch.chdir(tmp_path)
        (tmp_path / "cluster.yaml").write_text(CLUSTER)
        if demand is not None:
            text = json.dumps(demand) if isinstance(demand, dict | list) else demand
            (tmp_path / "d.json").write_bytes(text.encode() if isinstance(text, str) else text)
        monkeypatch.setattr(sys, "argv", ["tidegate", "plan", "cluster.yaml", "d.json", *options])
        with pytest.raises(SystemExit) as exit:
            main()
        return exit.value.code, *capsys.readouterr()

    return run


@pytest.fixture
def plan(run):
    def plan(demand):
        code, out, error = run(demand, "--json")
        assert (code, error) == (0, "")
        return json.loads(out)

    return plan


def launched(shown):
    return [(each["type"], each["count"]) for each in shown["launch"]]


def task(count=1, **resources):
    return {"resources": resources, "count": count}


def test_json(plan):
    shown = plan({"tasks": [task(48, CPU=1, memory=30e9), {"resources": {"GPU": 16}}]})
    assert (launched(shown), shown["price_per_hour"]) == ([("large", 12)], 8.16)
    assert shown["launch"][0]["reserved"] == [task(4, CPU=1, memory=30_000_000_000)]
    assert shown["blocked"][0].items() >= (task(GPU=16) | {"reason": "no_type_fits"}).items()


def test_the_table_says_what_is_bought_blocked_and_why(run):
    code, out, _ = run({"tasks": [task(34, CPU=1), task(**{"[red]\x1b": 1})]})
    assert (code, "\x1b" in out) == (0, False)
    for words in (
        "16 x {1 CPU}",
        "[red]\\x1b",
        "Why 2 x large",
        "2 nodes for $1.36 an hour; 1 bundle blocked.",
    ):
        assert words in out


def test_every_key_is_optional(plan, run):
    assert plan({}) == {"launch": [], "placed": [], "blocked": [], "price_per_hour": 0}
    assert run({"tasks": None})[1] == "Launch nothing.\n"


def test_the_head_is_implied_and_nodes_count(plan):
    nodes = [{"type": "small", "count": 2, "state": "starting"}, {"type": "large", "used": {"CPU": 4}}]
    assert launched(plan({"nodes": nodes, "tasks": [task(22, CPU=1)]})) == []
    for busy in (
        {"nodes": nodes, "head": {"used": {"CPU": 1}}},
        {"nodes": [*nodes, {"type": "head", "used": {"CPU": 1}}]},
    ):
        assert launched(plan(busy | {"tasks": [task(22, CPU=1)]})) == [("small", 1)]


def test_existing_nodes_count_against_the_limits(plan):
    shown = plan(
        {"nodes": [{"type": "large", "count": 146, "used": {"CPU": 16}}], "tasks": [task(3, CPU=16)]}
    )
    assert (launched(shown), shown["blocked"][0]["reason"]) == ([("large", 1)], "max_price")


def test_selectors_fallbacks_groups_and_the_floor(plan):
    fallback = {
        "label_selector": {"zone": "c"},
        "fallback_strategy": [{"label_selector": {"zone": "!in(a)"}}],
    }
    assert launched(plan({"tasks": [task(CPU=4) | fallback]})) == [("large", 1)]
    assert launched(plan({"requested": [task(CPU=1) | {"label_selector": {"zone": "b"}}]})) == [("large", 1)]
    group = {"strategy": "strict_spread", "bundles": [{"CPU": 1}] * 2, "name": "train"}
    shown = plan({"placement_groups": [group | {"bundle_label_selector": [{"zone": "b"}, {}]}]})
    assert (launched(shown), shown["placed"][0]["state"]) == ([("large", 1)], "head")
    assert shown["launch"][0]["reserved"][0]["placement_group"] == "train"


def test_planning_again_with_the_launches_starting_adds_nothing(plan):
    rng = random.Random(0)
    tasks = [
        task(rng.randint(1, 9), CPU=rng.randint(1, 7), memory=rng.randint(1, 40) * 1e9) for _ in range(40)
    ]
    nodes = [{"type": kind, "count": n, "state": "starting"} for kind, n in launched(plan({"tasks": tasks}))]
    again = plan({"tasks": tasks, "nodes": nodes})
    assert (again["launch"], again["blocked"]) == ([], [])
    held = sum(each["count"] * some["count"] for each in again["placed"] for some in each["reserved"])
    assert held == sum(each["count"] for each in tasks)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_files_saved_on_windows(plan, encoding):
    text = json.dumps({"tasks": [task(CPU=16)]}, indent=1).replace("\n", "\r\n")
    assert launched(plan(text.encode(encoding))) == [("large", 1)]


@pytest.mark.parametrize(
    ("demand", "message"),
    [
        (None, "cannot be read"),
        ('{"tasks":\n [,]}', "line 2, column 3: not JSON"),
        (b"\xff\xfa{}1", "is not JSON"),
        pytest.param("[" * 100_000, "is nested too deeply", id="deep"),
        ("// demand\n{}", "line 1, column 1: not JSON: Expecting value, at `// demand`"),
        ([], "expected an object"),
        ('{"tasks": [], "tasks": []}', "tasks: given twice"),
        ({"task": []}, "task: unknown key; did you mean `tasks`?"),
        ({"tasks": [{"CPU": 1}]}, "tasks[0].CPU: unknown key"),
        ({"tasks": [task(), task(CPU=-1)]}, "tasks[1].resources.CPU: expected a number >= 0"),
        ({"requested": [task(CPU=float("nan"))]}, "requested[0].resources.CPU: expected a number"),
        ({"tasks": [task(CPU=float("inf"))]}, "tasks[0].resources.CPU: expected a number <="),
        ({"tasks": [task(CPU=0.00001)]}, "tasks[0].resources.CPU: 1e-05 is below Ray's precision"),
        ({"tasks": [task(GPU=1.5)]}, "tasks[0].resources.GPU: Ray takes a fraction of one device or whole"),
        ({"tasks": [task(1.5)]}, "tasks[0].count: expected a whole number"),
        (
            {"tasks": [{"label_selector": {"z": "in(a"}}]},
            "tasks[0].label_selector.z: `in(a` is not of the form",
        ),
        (
            {"nodes": [{"type": "smal"}]},
            "nodes[0].type: the cluster file has no node type `smal`; did you mean",
        ),
        (
            {"nodes": [{"type": "small", "used": {"CPU": 5}}]},
            "nodes[0].used.CPU: 5 is in use, but type `small` has 4",
        ),
        (
            {"nodes": [{"type": "small", "state": "up"}]},
            "nodes[0].state: `up` is not one of running, starting",
        ),
        ({"nodes": [{"type": "small", "count": 10**8}]}, "nodes[0].count: makes more than 20,000 nodes"),
        (
            {"placement_groups": [{"strategy": "TIGHT"}]},
            "placement_groups[0].strategy: `TIGHT` is not one of",
        ),
        ({"placement_groups": [{"bundles": []}]}, "placement_groups[0].bundles: a placement group needs"),
        ({"placement_groups": [{"bundles": [{"GPU": -1}]}]}, "placement_groups[0].bundles[0].GPU: expected"),
        ({"placement_groups": [{"bundles": [{}], "count": 10**8}]}, "placement_groups[0]: passes the limit"),
    ],
)
def test_a_bad_file_gets_one_message_that_names_the_place(run, demand, message):
    code, out, error = run(demand, "--json")
    assert (code, out, error.count("\n")) == (1, "", 1)
    assert error.startswith(f"tidegate: d.json: {message}")
