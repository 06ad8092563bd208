import json
import math

import msgspec
import pytest
import yaml
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests.config.conftest import AWS, aws
from tidegate.daemon.config import read
from tidegate.daemon.config.files import describe
from tidegate.daemon.config.schema import RayFile, TypeSection
from tidegate.events import Cluster
from tidegate.events.errors import BadClusterFile

PROCESS = "provider: {type: process}\navailable_node_types:\n  small: {resources: {CPU: 4}}\n"
LOCAL = {"type": "local", "head_ip": "127.0.0.1", "worker_ips": ["127.0.0.2", "127.0.0.3"]}


def ours(**keys):
    return {"tidegate": keys}


def test_a_process_file_needs_only_a_type(write):
    config = read(write(PROCESS))
    small = config.cluster.node_types["small"]
    assert (small.resources, small.max_workers, small.idle_timeout_s) == ({"CPU": 4}, 2, 300)
    assert config.cluster.node_types[config.cluster.head_type].max_workers == 0
    assert config.spec.workers["small"].setup_commands == ()
    assert config.all_warnings == ()


def test_our_settings_and_rays_newer_keys_reach_the_cluster(write):
    spot = {"InstanceType": "m5.large", "InstanceMarketOptions": {"MarketType": "spot"}}
    small = {"idle_timeout_s": 7, "priority": 3, "labels": {"disk": "ssd"}, "node_config": spot}
    metadata = ours(prices={"small": 0.17}, max_price_per_hour=40, join_timeout_s=60)
    cluster = read(write(aws(small, metadata=metadata, idle_timeout_minutes=0.5))).cluster
    head, small = cluster.node_types.values()
    assert (cluster.max_price_per_hour, cluster.join_timeout_s) == (40, 60)
    assert (small.price_per_hour, small.idle_timeout_s, small.priority, small.spot) == (0.17, 7, 3, True)
    assert small.labels == {"disk": "ssd"}
    assert (head.price_per_hour, head.idle_timeout_s, head.spot) == (None, 30, False)


@pytest.mark.parametrize("dump", [yaml.safe_dump, json.dumps])
def test_f06_infinity_means_no_pacing_and_no_idle_removal(write, dump):
    cluster = read(write(dump(aws(upscaling_speed=math.inf, idle_timeout_minutes=math.inf)))).cluster
    assert (cluster.upscaling_speed, cluster.node_types["small"].idle_timeout_s) == (None, None)


def test_a_types_maximum_wins_over_its_minimum_as_in_rays_v1(write):
    types = AWS["available_node_types"]
    types = {
        "head": types["head"] | {"min_workers": 1},
        "small": types["small"] | {"min_workers": 3, "max_workers": 2},
    }
    cluster = read(write(aws(available_node_types=types))).cluster
    assert [each.min_workers for each in cluster.node_types.values()] == [0, 2]


def test_a_name_may_hold_any_character_but_a_control(write):
    name = "lab\u00a0\U0001f469\u200d\U0001f52c"
    assert read(write(aws(cluster_name=name))).cluster.name == name


def test_no_secret_is_in_the_part_for_the_log(write):
    small = {"node_config": {"UserData": "s3cret"}, "initialization_commands": ["login s3cret"]}
    docker = {"image": "ray", "container_name": "ray", "run_options": ["-e KEY=s3cret"]}
    config = read(write(aws(small, docker=docker, setup_commands=["export KEY=s3cret"])))
    assert b"s3cret" not in msgspec.json.encode(config.cluster)


def test_a_types_commands_replace_the_clusters_including_setup_commands(write):
    document = aws({"worker_setup_commands": ["own"]}, setup_commands=["a"], worker_setup_commands=["b"])
    workers = read(write(document)).spec.workers
    assert (workers["small"].setup_commands, workers["head"].setup_commands) == (("own",), ("a", "b"))


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.replace("\n", "\r\n"),
        lambda text: text.encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
        lambda text: f"# A title\n---\n{text}\n\n---\n",
        lambda text: text.replace("max_workers: 10", "max_workers: '10'"),
        lambda text: text.replace("CPU: 4", "CPU: 4.0"),
        lambda text: text.replace("CPU: 4", "CPU: 4e0"),
        lambda text: json.dumps(yaml.safe_load(text), indent="\t").encode("utf-8-sig"),
    ],
)
def test_how_a_file_is_saved_changes_nothing(write, save):
    text = yaml.safe_dump(AWS)
    assert repr(read(write(save(text)))) == repr(read(write(text)))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "the file is empty"),
        ("- a\n", "not a cluster file"),
        ("a: [1\nb: 2\n", "line 2, column 2: not valid YAML"),
        ("a:\n\tb: 1\n", "(a tab, or"),
        (b"a: \xff\n", "not UTF-8"),
        ("a: !!python/object/apply:os.getpid []\n", "not valid YAML"),
        ("a: 2027-13-45\n", "cannot be read"),
        (f"{PROCESS}---\n{PROCESS}", "2 YAML documents"),
        ("max_workers: 1\n", "provider: missing"),
        ("providr: {type: aws}\n", "providr: unknown key; did you mean `provider`?"),
        ("provider: aws\n", "provider: expected a mapping, got text"),
        ("provider: {type: azure}\n", "provider.type: `azure` is not supported"),
        ("provider: {type: AWS}\n", "did you mean `aws`?"),
        ("provider: {type: process}\n", "available_node_types: missing"),
        (PROCESS.replace("{CPU: 4}", "{}"), "available_node_types.small.resources: missing"),
        (
            PROCESS.replace("resources", "resorces"),
            "resources: missing (available_node_types.small.resorces:",
        ),
        (PROCESS.replace("available", "availble"), "did you mean `available_node_types`?)"),
        (aws(cluster_name="a\0"), "cluster_name: holds a control character"),
        (aws(max_workers=-1), "max_workers: expected a whole number >= 0"),
        (aws(max_workers=True), "max_workers: expected a whole number, got true or false"),
        (aws(upscaling_speed=math.nan), "upscaling_speed: expected a number >= 0"),
        (aws({"resources": {"memory": "4Gi"}}), "small.resources.memory: expected a number, got text"),
        (aws({"resources": {"CPU": math.inf}}), "small.resources.CPU: expected a number <="),
        (aws({"labels": {"spot": True}}), "labels.spot: expected text, got true or false; put it in quotes"),
        (aws(setup_commands=["ok", {"echo a": "b"}]), "setup_commands[1]: expected text, got a mapping; put"),
        (aws(setup_commands=None), "setup_commands: expected a list, got nothing"),
        (aws(auth_mode="none"), "auth_mode: there is no such choice as 'none'"),
        (aws({"min_workers": 11, "max_workers": 20}), "max_workers: 10 is below the 11"),
        (aws(head_node_type="heda"), "head_node_type: `heda` is not one of `available_node_types`; did you"),
        (aws(without=["head_node_type"]), "head_node_type: missing"),
        (aws(docker={"image": "ray"}), "docker.container_name: missing"),
        (aws(worker_nodes={"InstanceType": "m5.large"}), "worker_nodes: from the legacy format"),
        (aws(metadata=ours(max_price=1)), "metadata.tidegate.max_price: unknown key"),
        (aws(metadata=ours(prices={"small": -1})), "metadata.tidegate.prices.small: expected a number >= 0"),
        (aws({"node_config": {"acceleratorType": "v4-8"}}, provider={"type": "gcp"}), "TPU slices are not"),
        ({"provider": {"type": "local", "coordinator_address": "a:1"}}, "coordinator_address: not supported"),
        (aws(provider=LOCAL), "the `local` provider takes no node types"),
    ],
)
def test_a_bad_file_gets_one_message_with_file_key_and_cause(write, content, message):
    path = write(content)
    with pytest.raises(BadClusterFile) as raised:
        read(path)
    assert str(raised.value).startswith(f"{path}: ")
    assert message in str(raised.value)
    assert "\n" not in str(raised.value)


def test_a_file_that_cannot_be_opened_says_why(tmp_path):
    with pytest.raises(BadClusterFile, match=r"absent\.yaml: cannot be read: No such file"):
        read(tmp_path / "absent.yaml")
    with pytest.raises(BadClusterFile, match="Is a directory"):
        read(tmp_path)


def test_a_syntax_error_does_not_repeat_the_line(write):
    with pytest.raises(BadClusterFile) as raised:
        read(write("setup_commands:\n  - login: s3cret: again\n"))
    assert "line 2" in str(raised.value) and "s3cret" not in str(raised.value)


@pytest.mark.parametrize(
    ("content", "warning"),
    [
        (aws({"max_workers": 50}), "small.max_workers: 50 is above the cluster's `max_workers` of 10,"),
        (aws({"max_workers": 50}, without=["max_workers"]), "of 2 (Ray's default"),
        (aws(without=["head_start_ray_commands"]), "also start Ray's autoscaler"),
        (aws(head_start_ray_commands=["ray start \\\n --head"]), "also start Ray's autoscaler"),
        (aws(provider={"type": "aws", "cache_stoped_nodes": 0}), "did you mean `cache_stopped_nodes`?"),
        (aws(provider={"type": "aws", "cloudwatch": {}}), "provider.cloudwatch: not honoured"),
        (aws(max_worker=3), "max_worker: unknown key, so it has no effect; did you mean `max_workers`?"),
        (aws({"min_worker": 3}), "small.min_worker: unknown key, so it has no effect; did you mean `min_w"),
        (
            aws(auth={"ssh_usr": "a"}),
            "auth.ssh_usr: unknown key, so it has no effect; did you mean `ssh_user`",
        ),
        (aws({"node_config": {}}), "small.node_config: empty"),
        (aws({"min_workers": 3, "max_workers": 2}), "small.min_workers: 3 is above"),
        (aws(colour="blue"), "colour: unknown key, so it has no effect"),
        (aws(min_workers=1), "min_workers: has no effect at the top level"),
        (aws({"resources": {"gpus": 1}}), "did you mean `GPU`?"),
        (aws({"resources": {"memory": 16}}), "in bytes"),
        (aws(metadata=ours(prices={"smal": 1})), "no such node type; did you mean `small`?"),
        (aws(metadata={"tidgate": {}}), "did you mean `tidegate`?"),
        (aws(metadata={"max_price_per_hour": 1}), "belongs under `metadata.tidegate`"),
        (aws(file_mounts={"~/a": "/absent"}), "file_mounts.~/a: /absent is not on this machine"),
        (aws(auth={"ssh_private_key": "/absent"}), "auth.ssh_private_key: /absent is not on this machine"),
        (f"{PROCESS}max_workers: 1\nmax_workers: 2\n", "line 5: `max_workers` is given twice"),
        (f"{PROCESS}file_mounts: {{a: b}}\n", "file_mounts: has no effect with the `process` provider"),
    ],
)
def test_what_users_get_wrong_is_one_warning(write, content, warning):
    (only,) = read(write(content)).all_warnings
    assert warning in only


def many_types(count, **keys):
    types = {f"t{number}": {"resources": {"CPU": 1}, **keys} for number in range(count)}
    return json.dumps({"provider": {"type": "process"}, "max_workers": 10**6, "available_node_types": types})


def aliases(first):
    return f"a0: &a0 {first}\n" + "".join(f"a{n}: &a{n} [*a{n - 1}, *a{n - 1}]\n" for n in range(1, 60))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        pytest.param("#" * (4 * 2**20 + 1), "larger than 4 MiB", id="size"),
        pytest.param(aliases("x"), "250,000 values", id="aliases"),
        pytest.param(aliases("x" * 2**20), "line 5: with its aliases expanded", id="aliased text"),
        pytest.param("a: &a [*a]", "no finished anchor", id="cycle"),
        pytest.param("- " * 10**6, "64 levels", id="deep YAML"),
        pytest.param("[" * 10**6, "64 levels", id="deep JSON"),
        pytest.param('{"a":' * 100 + "1" + "}" * 100, "64 levels", id="less deep JSON"),
        pytest.param(many_types(1001), "the limit is 1,000", id="types"),
        pytest.param(many_types(3, min_workers=7000), "the limit is 20,000", id="nodes"),
        pytest.param(many_types(900, labels={"a": "x" * 1000}), "700,000 bytes", id="event"),
    ],
)
def test_past_a_limit_the_file_is_refused_by_name(write, content, message):
    with pytest.raises(BadClusterFile, match=message):
        read(write(content))


def test_a_thousand_types_are_within_the_limits(write):
    assert len(read(write(many_types(999))).cluster.node_types) == 1000


JUNK = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5) | st.dates(),
    lambda inner: (
        st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=5) | st.none(), inner, max_size=2)
    ),
    max_leaves=3,
)


@settings(derandomize=True, max_examples=150, deadline=None, suppress_health_check=list(HealthCheck))
@given(
    st.sampled_from([AWS["provider"], {"type": "gcp"}, {"type": "process"}, LOCAL]),
    st.dictionaries(st.sampled_from([*RayFile.__struct_fields__, "min_workers", "kind"]), JUNK, max_size=1),
    st.dictionaries(st.sampled_from(TypeSection.__struct_fields__), JUNK, max_size=1),
)
def test_any_value_anywhere_is_refused_or_gives_a_cluster_that_the_log_can_hold(provider, top, small):
    document = aws(small, provider=provider, without=["available_node_types"] * (provider is LOCAL)) | top
    try:
        cluster = describe(yaml.safe_dump(document, sort_keys=False).encode()).cluster
    except BadClusterFile:
        return
    assert msgspec.json.decode(msgspec.json.encode(cluster), type=Cluster) == cluster
