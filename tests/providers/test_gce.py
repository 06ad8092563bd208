import asyncio
import re

import pytest

from tests.providers.clouds import CloudContract, cached, launch, refusal, serving
from tests.providers.contract import attempt_for, eventually, ids, live
from tidegate.events import Failure
from tidegate.events.errors import BadClusterFile
from tidegate.providers.base import ProviderError
from tidegate.providers.gce.request import instance_name


class TestGce(CloudContract):
    LAUNCH, LIST, START, DELETE = "insert", "list", "start", "delete"
    THROTTLED = "rateLimitExceeded"
    CANNOT_START = "invalid"
    OTHER_MACHINE = "n2-standard-8"


@pytest.fixture
def cloud(gce):
    return gce


@pytest.mark.parametrize(
    ("code", "kind"),
    [
        ("rateLimitExceeded", "throttled"),
        ("quotaExceeded", "quota"),
        ("forbidden", "auth"),
        ("authError", "auth"),
        ("invalid", "bad_config"),
        ("notFound", "bad_config"),
        ("conditionNotMet", "bad_config"),  # As when a policy of the organization forbids it.
        ("backendError", "unknown"),
    ],
)
async def test_refusals_are_classified_by_reason(gce, connect, code, kind):
    gce.fail("insert", code)
    assert (await refusal(launch(connect())))[0] == kind


@pytest.mark.parametrize(
    ("code", "kind"),
    [
        ("ZONE_RESOURCE_POOL_EXHAUSTED", "no_capacity"),
        ("QUOTA_EXCEEDED", "quota"),
        ("RESOURCE_OPERATION_RATE_EXCEEDED", "quota"),
        ("INTERNAL_ERROR", "no_capacity"),
        ("RESOURCE_NOT_FOUND", "bad_config"),
    ],
)
async def test_f18_an_operation_that_fails_later_fails_the_launch_for_good(gce, connect, code, kind):
    gce.capacity["n2-standard-2"], gce.shortage, gce.operation_s = 0, code, 0.05
    assert await refusal(launch(connect(), count=3)) == (kind, code)


async def test_f17_a_partial_launch_returns_what_was_made(gce, connect):
    gce.capacity["n2-standard-2"], gce.operation_s = 7, 0.05
    instances = await launch(connect(), count=20)
    assert ids(instances) == gce.live()
    assert len({each.address for each in instances}) == 7


async def test_a_large_launch_polls_no_operation_that_goes_well_and_warns_of_nothing(gce, connect, caplog):
    gce.operation_s = gce.latency_s = 0.1
    assert len(await launch(connect(), count=40)) == 40
    assert not gce.calls["operation"] and not caplog.text


async def test_a_throttled_launch_goes_on_where_it_was(gce, connect):
    provider = connect()
    attempt = await attempt_for(provider, "small", 10)
    gce.fail("insert", "rateLimitExceeded", times=3)
    assert (await refusal(provider.launch(attempt)))[0] == "throttled"
    assert len(await provider.launch(attempt)) == 10
    assert gce.calls["insert"] == 13


async def test_names_keep_a_launch_single_once_its_request_ids_have_expired(gce, connect):
    gce.operation_s = 1000
    attempt = await attempt_for(connect(), "small", 2)
    gce.lose_reply("insert")
    await refusal(connect().launch(attempt))
    gce.forget_requests()
    assert ids(await connect().launch(attempt)) == gce.live()
    assert len(gce.live()) == 2


async def test_a_machine_that_happens_to_have_the_name_is_not_taken(gce, connect):
    attempt = await attempt_for(connect(), "small", 2)
    taken = instance_name("demo", attempt.id, 0)
    gce.machines[taken] = {"name": taken, "labels": {}, "status": "RUNNING"}
    assert ids(await connect().launch(attempt)) == [instance_name("demo", attempt.id, 1)]


async def test_machines_that_listings_do_not_show_yet_are_not_taken_for_refused(gce, connect):
    gce.listing_lags, gce.capacity["n2-standard-2"] = True, 2
    attempt = await attempt_for(connect(), "small", 3)
    assert ids(await connect().launch(attempt)) == gce.live()
    assert (len(gce.live()), gce.calls["get"]) == (2, 2)
    gce.forget_requests()
    assert ids(await connect().launch(attempt)) == gce.live()


async def test_a_slow_machine_is_returned_as_pending(gce, connect, monkeypatch):
    monkeypatch.setattr("tidegate.providers.gce.provider.OPERATION_WAIT_S", 0)
    gce.operation_s = 1000
    assert [(each.state, each.address) for each in await launch(connect())] == [("pending", "")]


async def test_a_start_that_finds_no_capacity_does_not_stop_the_others(gce, connect):
    provider = connect(cache_stopped_nodes=True)
    await cached(gce, provider, 2)
    gce.capacity["n2-standard-2"] = 1
    assert ids(await launch(provider, count=2)) == gce.live()
    assert len(gce.live()) == 1


async def test_f22_a_deletion_that_never_completes_holds_up_nothing(gce, connect):
    provider = connect()
    instances = await launch(provider, count=3)
    gce.operation_s = 1000
    await provider.terminate(instances)
    await provider.maintain([])
    assert await live(provider) == []
    gce.operation_s = 0
    assert len(await launch(provider)) == 1


async def test_a_preempted_machine_leaves_nothing_behind(gce, connect):
    legacy = gce.node_config() | {"scheduling": [{"preemptible": True}]}
    provider = connect(types={"legacy": legacy, "spot": gce.node_config(spot=True)})
    for instance in [*await launch(provider, "legacy"), *await launch(provider, "spot")]:
        gce.preempt(instance.id)
    (left,) = await provider.instances()
    assert (left.node_type, left.failure) == ("legacy", Failure(kind="interrupted", code="preempted"))
    await provider.maintain([])
    assert (gce.states(), gce.orphaned_disks) == ({}, 0)


async def test_one_with_a_local_ssd_is_deleted_since_it_cannot_be_stopped(gce, connect):
    config = gce.node_config()
    config["disks"].append({"type": "SCRATCH", "initializeParams": {"diskType": "local-ssd"}})
    provider = connect(config, cache_stopped_nodes=True)
    await provider.terminate(await serving(gce, provider))
    assert gce.states() == {}


async def test_node_config_passes_through_in_the_forms_that_rays_files_use(gce, connect):
    account = {"email": "workers@example.com", "scopes": ["https://www.googleapis.com/auth/cloud-platform"]}
    config = gce.node_config("n1-standard-8") | {
        "guestAccelerators": [{"acceleratorType": "nvidia-tesla-t4", "acceleratorCount": 2}],
        "scheduling": [{"preemptible": "true"}, {"onHostMaintenance": "TERMINATE"}],
        "metadata": {"items": [{"key": "install-nvidia-driver", "value": True}]},
        "tags": [{"items": ["ray"]}],
        "serviceAccounts": account,
        "labels": {"year": 2026, "ray-node-type": "lost"},
        "disks": [{"boot": True, "autoDelete": False, "initializeParams": {}}, {"source": "disks/data"}],
    }
    provider = connect(config)
    attempt = await attempt_for(provider, "small")
    (instance,) = await provider.launch(attempt)
    assert re.fullmatch("ray-demo-worker-[0-9a-f]{8}-compute", instance.id)
    made = gce.machines[instance.id]
    assert made["labels"] == {
        "year": "2026",
        "ray-node-name": "ray-demo-worker",
        "ray-cluster-name": "demo",
        "ray-node-type": "worker",
        "ray-user-node-type": "small",
        "ray-node-status": "uninitialized",
        "ray-launch-config": "hash1",
        "tidegate-attempt": attempt.id,
    }
    assert made["scheduling"] == {"preemptible": True, "onHostMaintenance": "TERMINATE"}
    assert made["metadata"] == {"items": [{"key": "install-nvidia-driver", "value": "true"}]}
    assert (made["tags"], made["serviceAccounts"]) == ({"items": ["ray"]}, [account])
    assert made["disks"] == config["disks"]
    assert made["guestAccelerators"][0]["acceleratorCount"] == 2


async def test_a_template_may_hold_the_disks_and_the_network(gce, connect):
    gce.templates["global/instanceTemplates/ray"] = gce.node_config()
    config = {"sourceInstanceTemplate": "global/instanceTemplates/ray", "machineType": "n2-standard-8"}
    assert ids(await launch(connect(config))) == gce.live() != []


async def test_a_misspelt_key_in_node_config_is_named_before_any_launch(gce, connect):
    provider = connect(gce.node_config() | {"canIpFoward": True})
    for call in (provider.resources(), launch(provider)):
        with pytest.raises(ProviderError, match="canIpFoward") as caught:
            await call
        assert caught.value.kind == "bad_config"


async def test_names_that_gce_forbids_are_encoded_and_stay_apart(gce, connect):
    types = ["ray.worker.default", "ray-worker-default", "Ray.Worker.Default", "g" * 80]
    configs = dict.fromkeys(types, gce.node_config())
    provider = connect(types=configs, name="My_Cluster" * 8)
    await asyncio.gather(*(launch(provider, node_type) for node_type in types))
    assert sorted(each.node_type for each in await eventually(provider.instances)) == sorted(types)


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"gcp_credentials": {"type": "service_account", "credentials": "{}"}}, ("auth", "BadKey")),
        ({"gcp_credentials": {"type": "service_account", "credentials": "key"}}, ("auth", "BadKey")),
        ({"gcp_credentials": None}, ("auth", "DefaultCredentialsError")),
        ({"project_id": None}, ("bad_config", "NoProject")),
    ],
)
async def test_missing_credentials_fail_the_call(connect, monkeypatch, tmp_path, settings, expected):
    monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", str(tmp_path / "absent.json"))
    assert await refusal(connect(**settings).instances()) == expected


def test_bad_settings_name_their_key(connect):
    with pytest.raises(BadClusterFile, match=r"provider\.gcp_credentials\.type: Invalid enum value"):
        connect(gcp_credentials={"type": "password", "credentials": "x"})


@pytest.fixture
def varied(gce, connect):
    t4s = {"guestAccelerators": [{"acceleratorType": "nvidia-tesla-t4", "acceleratorCount": 2}]}
    configs = {name: gce.node_config(name) for name in ("n2-standard-2", "n2d-standard-2", "g2-standard-4")}
    configs |= {name: gce.node_config(name) for name in ("n2-custom-4-8192", "e2-micro", "misspelt")}
    configs |= {
        "t4": gce.node_config("n1-standard-8") | t4s,
        "t4-spot": gce.node_config("n1-standard-8", True) | t4s,
    }
    return connect(types=configs)


async def test_resources_are_filled_in_as_ray_does_on_aws(varied):
    resources = await varied.resources()
    assert resources["n2-standard-2"] == {"CPU": 2, "memory": 6012954214}
    assert resources["g2-standard-4"] == {"CPU": 4, "memory": 12025908428, "GPU": 1, "accelerator_type:L4": 1}
    assert resources["t4"].items() >= {("GPU", 2), ("accelerator_type:T4", 1)}
    assert "misspelt" not in resources


async def test_a_price_is_the_sum_of_its_parts(gce, varied):
    rates = {
        "N2 Instance Core running in Americas": 0.03,
        "N2 Instance Ram running in Americas": 0.004,
        "N2 Custom Instance Core running in Americas": 0.04,
        "N2 Custom Instance Ram running in Americas": 0.005,
        "N2 Sole Tenancy Instance Core running in Americas": 9,
        "N2D AMD Instance Core running in Americas": 0.02,
        "N2D AMD Instance Ram running in Americas": 0.003,
        "E2 Instance Core running in Americas": 0.02,
        "E2 Instance Ram running in Americas": 0.003,
        "G2 Instance Core running in Americas": 0.02,
        "G2 Instance Ram running in Americas": 0.003,
        "N1 Predefined Instance Core running in Americas": 0.03,
        "N1 Predefined Instance Ram running in Americas": 0.004,
        "Spot Preemptible N1 Predefined Instance Core running in Americas": 0.01,
        "Spot Preemptible N1 Predefined Instance Ram running in Americas": 0.001,
        "Nvidia Tesla T4 GPU running in Americas": 1.35,
        "Nvidia Tesla T4 GPU attached to Spot Preemptible VMs running in Americas": 0.1,
    }
    gce.skus = [(description, "us-central1", dollars) for description, dollars in rates.items()]
    gce.skus += [("N2 Instance Core running in Japan", "asia-northeast1", 7)]
    gce.page_size = 10
    expected = {
        "n2-standard-2": 0.092,
        "n2d-standard-2": 0.064,
        "n2-custom-4-8192": 0.2,
        "t4": 3.06,
        "t4-spot": 0.31,
    }
    assert await varied.prices() == await varied.prices() == expected
    assert gce.calls["skus"] == 2


async def test_without_access_to_the_price_list_there_are_no_prices(varied):
    assert await varied.prices() == {}
