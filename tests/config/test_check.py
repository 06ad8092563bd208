import json
import subprocess
import sys

import pytest

from tests.config.conftest import aws
from tidegate.daemon.cli import main
from tidegate.daemon.config import cloud, load

PRICED = {"tidegate": {"prices": {"small": 0.2}}}


@pytest.fixture
def run(capsys, monkeypatch):
    """A command, as (exit code, standard output, standard error)."""

    def run(*arguments, command="check"):
        monkeypatch.setattr(sys, "argv", ["tidegate", command, *map(str, arguments)])
        with pytest.raises(SystemExit) as exit:
            main()
        return exit.value.code, *capsys.readouterr()

    return run


def test_json_shows_each_type_with_its_price_and_where_that_came_from(run, write):
    types = {"small": {"resources": {"CPU": 4}}, "large": {"resources": {"CPU": 16}, "min_workers": 1}}
    document = {"provider": {"type": "process"}, "max_workers": 10, "available_node_types": types}
    code, out, _ = run(write(document | {"metadata": {"tidegate": {"prices": {"small": 0.17}}}}), "--json")
    shown = json.loads(out)["node_types"]
    assert (code, list(shown)) == (0, ["large", "small"])
    expected = {"resources": {"CPU": 4}, "min_workers": 0, "max_workers": 10, "price_per_hour": 0.17}
    assert shown["small"].items() >= expected.items()
    assert [each["price_source"] for each in shown.values()] == ["estimate", "file"]


def test_the_cloud_completes_a_file_and_is_only_read(run, write, ec2):
    gpu = {"node_config": ec2.node_config("g4dn.xlarge"), "resources": {"CPU": 3}}
    code, out, _ = run(write(aws(gpu, provider=ec2.provider)), "--json")
    head, small = json.loads(out)["node_types"].values()
    assert code == 0
    assert small["resources"] == {"CPU": 3, "memory": int(2**34 * 0.7), "GPU": 1, "accelerator_type:T4": 1}
    assert head["resources"] == {"CPU": 0}
    assert all(action.startswith(("Describe", "Get")) for action in ec2.calls)


def test_on_a_laptop_a_missing_credential_key_and_mount_are_warnings(run, write, ec2):
    ec2.fail("DescribeInstanceTypes", "AuthFailure")
    document = aws(provider=ec2.provider, auth={"ssh_private_key": "/absent"}, file_mounts={"a": "/absent"})
    code, out, _ = run(write(document))
    assert code == 0
    assert "AuthFailure" in out and "can be used, with 3 warnings" in out


def test_a_cloud_that_does_not_answer_is_given_up_on(run, write, ec2, monkeypatch):
    monkeypatch.setattr(cloud, "PATIENCE_S", 0.2)
    held = ec2.hold("DescribeInstanceTypes")
    code, out, _ = run(write(aws(provider=ec2.provider)))
    held.release()
    assert code == 0 and "no answer within 0.2 s" in out


def test_a_misspelt_machine_type_is_named(run, write, ec2):
    wrong = {"node_config": {"InstanceType": "m5.xlarg"}}
    assert "small.node_config: names no machine type" in run(write(aws(wrong, provider=ec2.provider)))[1]
    code, out, err = run(write(aws(wrong | {"resources": {}}, provider=ec2.provider)), "--json")
    assert (code, out) == (78, "")
    assert "small.resources: missing, and the cloud knows no such machine type" in err


def test_a_providers_bad_settings_are_refused_with_the_files_name(run, write):
    code, _, err = run(write(aws(provider={"type": "aws"})))
    assert code == 78 and "cluster.yaml: provider" in err and "region" in err


def test_commands_show_only_when_asked_for_and_names_stay_text(run, write):
    types = {"[red]\x1b[2J": {"resources": {"CPU": 1}}}
    path = write(
        {"provider": {"type": "process"}, "available_node_types": types, "setup_commands": ["s3cret"]}
    )
    assert "s3cret" not in run(path)[1] + run(path, "--json")[1]
    out = run(path, "--commands")[1]
    assert "setup 1: s3cret" in out and "[red]\\x1b[2J" in out and "\x1b" not in out


def test_planning_asks_the_cloud_only_for_what_is_left_out(write, ec2):
    given, _ = load(write(aws(provider=ec2.provider, metadata=PRICED)))
    assert given.cluster.node_types["small"].resources == {"CPU": 4} and not ec2.calls
    filled, _ = load(write(aws({"resources": {"disk": 1}}, provider=ec2.provider, metadata=PRICED)))
    assert filled.cluster.node_types["small"].resources.keys() == {"CPU", "memory", "disk"}


@pytest.mark.parametrize(
    ("command", "content"), [("plan", '{"tasks": []}'), ("simulate", "arrival_s,duration_s,CPU\n0,1,1")]
)
def test_planning_warns_only_of_what_bears_on_a_plan(run, write, tmp_path, command, content):
    (tmp_path / "input").write_text(content)
    unready = {"without": ["head_start_ray_commands"], "file_mounts": {"a": "/absent"}}
    path = write(aws({"max_worker": 3}, metadata=PRICED, **unready))
    code, _, err = run(path, tmp_path / "input", command=command)
    assert (code, err.count("\n")) == (0, 1) and "did you mean `max_workers`?" in err


def test_simulate_bills_at_the_clouds_price_and_says_when_it_guesses(run, write, ec2, tmp_path):
    (workload := tmp_path / "w.csv").write_text("arrival_s,duration_s,CPU\n0,3600,4")
    path, ec2.on_demand_prices = write(aws(provider=ec2.provider)), {"m5.xlarge": 7.0}
    outcome = json.loads(run(path, workload, "--json", command="simulate")[1])
    assert outcome["spend"]["busy"] == pytest.approx(7, rel=0.01)
    guessed = run(write(aws(provider={"type": "process"})), workload, command="simulate")[1]
    assert "Prices are estimates from resources for small." in guessed


@pytest.mark.parametrize("provider", [{"type": "aws"}, {"type": "gcp"}])
def test_with_resources_and_prices_given_loading_imports_no_sdk_and_no_ray(write, provider):
    script = f"from pathlib import *; import sys, {load.__module__} as config; "
    script += f"config.load({write(aws(provider=provider, metadata=PRICED))!r}); print(*sys.modules)"
    output = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert not {"boto3", "botocore", "google.auth", "google.cloud.compute_v1", "ray"} & set(output.split())
