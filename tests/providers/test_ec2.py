import asyncio
import base64

import pytest

from tests.providers.clouds import CloudContract, cached, launch, refusal, serving
from tests.providers.contract import attempt_for, ids
from tests.support.fake_ec2 import IMAGE, LIMITS, ZONES, spot_warning
from tidegate.events import Attempt, Failure
from tidegate.events.errors import BadClusterFile
from tidegate.providers.calls import Rate
from tidegate.providers.ec2 import api, interruptions


class TestEc2(CloudContract):
    LAUNCH, LIST, START, DELETE = "RunInstances", "DescribeInstances", "StartInstances", "TerminateInstances"
    THROTTLED = "RequestLimitExceeded"
    CANNOT_START = "InsufficientInstanceCapacity"
    OTHER_MACHINE = "m5.xlarge"


@pytest.fixture
def cloud(ec2):
    return ec2


@pytest.mark.parametrize(
    ("code", "kind"),
    [
        ("InsufficientInstanceCapacity", "no_capacity"),
        ("InsufficientFreeAddressesInSubnet", "no_capacity"),
        ("SpotMaxPriceTooLow", "no_capacity"),
        ("Unsupported", "no_capacity"),
        ("VcpuLimitExceeded", "quota"),
        ("MaxSpotInstanceCountExceeded", "quota"),
        ("RequestLimitExceeded", "throttled"),
        ("InternalError", "unknown"),
        ("Unavailable", "unknown"),
        ("UnauthorizedOperation", "auth"),
        ("RequestExpired", "auth"),
        ("InvalidAMIID.Malformed", "bad_config"),
    ],
)
async def test_refusals_are_classified_by_code(ec2, connect, code, kind):
    ec2.fail("RunInstances", code)
    assert await refusal(launch(connect())) == (kind, code)


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("InvalidParameterValue", "The parameter availabilityZone does not suit that network"),
        ("InvalidPlacementGroup.InUse", "That group is in use in another availability zone"),
        ("InvalidSubnetID.NotFound", "No such thing"),
    ],
)
async def test_a_refusal_of_the_place_gives_way_to_the_next_subnet_as_with_ray(ec2, connect, code, message):
    ec2.fail("RunInstances", code, times=2, message=message)
    assert await refusal(launch(connect())) == ("no_capacity", code)
    only_one = connect(ec2.node_config() | {"SubnetIds": ec2.subnets[:1]})
    assert await refusal(launch(only_one)) == ("bad_config", code)


@pytest.mark.parametrize(("resource", "kind"), [("subnet/subnet-1", "no_capacity"), ("instance/*", "auth")])
async def test_so_does_a_policy_that_forbids_only_the_subnet(ec2, connect, resource, kind):
    message = f"Not allowed on resource: arn:aws:ec2:us-west-2:1:{resource}"
    ec2.fail("RunInstances", "UnauthorizedOperation", message=message)
    assert await refusal(launch(connect())) == (kind, "UnauthorizedOperation")


async def test_a_misspelt_key_in_node_config_is_named(ec2, connect):
    with pytest.raises(Exception, match="EbsOptimised") as caught:
        await launch(connect(ec2.node_config() | {"EbsOptimised": True}))
    assert caught.value.kind == "bad_config"


async def test_credentials_that_come_late_are_found(ec2, connect, monkeypatch):
    api.session.cache_clear()
    provider = connect()
    with monkeypatch.context() as without:
        without.delenv("AWS_ACCESS_KEY_ID")
        assert await refusal(provider.instances()) == ("auth", "NoCredentialsError")
    assert await provider.instances() == []


async def test_credentials_may_be_in_the_file(connect, monkeypatch):
    api.session.cache_clear()
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    keys = {"aws_access_key_id": "a", "aws_secret_access_key": "b"}
    assert await connect(aws_credentials=keys).instances() == []
    assert await refusal(connect(aws_credentials={"key": "a"}).instances()) == (
        "bad_config",
        "InvalidSettings",
    )


@pytest.mark.parametrize(
    ("settings", "config", "message"),
    [
        ({"region": None}, {}, "provider.region: Expected `str`"),
        ({"cache_stopped_nodes": "sometimes"}, {}, "provider.cache_stopped_nodes: Expected `bool`"),
        ({}, {"SubnetIds": "subnet-1"}, "available_node_types.small.node_config.SubnetIds: Expected `array"),
        ({}, {"TagSpecifications": [{"Tags": []}]}, r"TagSpecifications\[0\]: .* `ResourceType`"),
    ],
)
def test_bad_settings_name_their_key(connect, settings, config, message):
    with pytest.raises(BadClusterFile, match=message):
        connect({"InstanceType": "m5.large", **config}, **settings)


async def test_node_config_passes_through_whole(ec2, connect):
    tagged = [
        {"Key": "team", "Value": "ml"},
        {"Key": "Name", "Value": "trainer"},
        {"Key": "ray-cluster-name", "Value": "lost"},
    ]
    config = ec2.node_config(spot=True) | {
        "UserData": "#!/bin/sh",
        "BlockDeviceMappings": [{"DeviceName": "/dev/sda1", "Ebs": {"VolumeSize": 300}}],
        "TagSpecifications": [
            {"ResourceType": "instance", "Tags": tagged},
            {"ResourceType": "volume", "Tags": tagged[:1]},
        ],
    }
    provider = connect(config)
    attempt = await attempt_for(provider, "small")
    (instance,) = await provider.launch(attempt)
    assert ec2.tags(instance.id) == {
        "team": "ml",
        "Name": "trainer",
        "ray-cluster-name": "demo",
        "ray-node-type": "worker",
        "ray-user-node-type": "small",
        "ray-node-status": "uninitialized",
        "ray-launch-config": "hash1",
        "tidegate-attempt": attempt.id,
    }
    assert ec2.launches[0][1].items() >= {
        ("UserData", base64.b64encode(b"#!/bin/sh").decode()),
        ("BlockDeviceMapping.1.Ebs.VolumeSize", "300"),
        ("InstanceMarketOptions.MarketType", "spot"),
        ("TagSpecification.2.ResourceType", "volume"),
        ("SecurityGroupId.1", ec2.group),
        ("SubnetId", ec2.subnets[0]),
    }


async def test_network_interfaces_fix_the_subnet(ec2, connect):
    interface = {"DeviceIndex": 0, "SubnetId": ec2.subnets[1], "Groups": [ec2.group]}
    provider = connect(ec2.node_config() | {"NetworkInterfaces": [interface]})
    assert provider.zones("small") == (ec2.subnets[1],)
    assert [each.zone for each in await launch(provider)] == [ec2.subnets[1]]


async def test_a_launch_template_may_hold_everything(ec2, connect):
    data = {"ImageId": IMAGE, "InstanceType": "c5.large"}
    ec2.client.create_launch_template(LaunchTemplateName="workers", LaunchTemplateData=data)
    provider = connect({"LaunchTemplate": {"LaunchTemplateName": "workers", "Version": 1}})
    (instance,) = await launch(provider)
    assert ec2.machines[instance.id].instance_type == "c5.large"


async def test_without_subnets_the_files_zones_are_tried(ec2, connect):
    provider = connect(
        {"InstanceType": "m5.large", "ImageId": IMAGE}, availability_zone="us-east-1b, us-east-1a"
    )
    assert provider.zones("small") == ("us-east-1b", "us-east-1a")
    (instance,) = await launch(provider)
    assert ec2.machines[instance.id].availability_zone == "us-east-1b"


async def test_a_repeat_never_moves_to_another_zone_where_its_token_is_unknown(ec2, connect):
    attempt = await attempt_for(connect(), "small")
    ec2.lose_reply("RunInstances")
    await refusal(connect().launch(attempt))
    moved = connect(ec2.node_config() | {"SubnetIds": ec2.subnets[1:]})
    assert ids(await moved.launch(attempt)) == ec2.live()
    assert len(ec2.live()) == 1


async def test_a_changed_request_stays_in_doubt_until_its_instances_show(ec2, connect):
    ec2.invisible_s = 300
    attempt = await attempt_for(connect(), "small", 2)
    instances = await connect().launch(attempt)
    edited = connect(ec2.node_config("m5.xlarge"))
    assert await refusal(edited.launch(attempt)) == ("unknown", "IdempotentParameterMismatch")
    ec2.reveal()
    assert ids(await edited.launch(attempt)) == ids(instances)


async def test_an_instance_that_is_not_visible_yet_does_not_save_the_others(ec2, connect):
    provider = connect()
    seen = await launch(provider)
    ec2.invisible_s = 300
    unseen = await launch(provider)
    await provider.terminate([*unseen, *seen])
    assert ec2.live() == ids(unseen)
    ec2.reveal()
    assert [each.id for each in await provider.instances() if each.state == "running"] == ids(unseen)


async def test_f17_a_partial_launch_returns_what_was_made(ec2, connect):
    ec2.capacity[ec2.subnets[0], "m5.large"] = 7
    assert ids(await launch(connect(), count=20)) == ec2.live()
    assert len(ec2.live()) == 7


@pytest.mark.parametrize(
    ("state", "reason", "listed", "kind"),
    [
        ("terminated", "Server.InsufficientInstanceCapacity", "gone", "no_capacity"),
        ("shutting-down", "Client.VolumeLimitExceeded", "gone", "quota"),
        ("terminated", "Client.InvalidSnapshot.NotFound", "gone", "bad_config"),
        ("terminated", "Server.InternalError", "gone", "unknown"),
        ("terminated", "Server.SpotInstanceTermination", "gone", "interrupted"),
        ("stopped", "Server.ScheduledStop", "stopped", "interrupted"),
        ("terminated", "Client.UserInitiatedShutdown", "gone", None),
        ("running", "Server.ScheduledStop", "running", None),
    ],
)
async def test_an_instance_that_dies_after_acceptance_says_why(ec2, connect, state, reason, listed, kind):
    provider = connect()
    ec2.put((await launch(provider))[0].id, state, reason)
    (instance,) = await provider.instances()
    assert (instance.state, instance.failure) == (listed, kind and Failure(kind=kind, code=reason[7:]))


async def test_one_that_cannot_be_stopped_is_terminated(ec2, connect):
    provider = connect(cache_stopped_nodes=True)
    (instance,) = await serving(ec2, provider)
    ec2.fail("StopInstances", "UnsupportedOperation")
    await provider.terminate([instance])
    assert ec2.states() == {instance.id: "terminated"}


PERSISTENT = {
    "InstanceMarketOptions": {"MarketType": "spot", "SpotOptions": {"SpotInstanceType": "persistent"}}
}


async def with_spot_request(ec2, provider, node_type):
    (instance,) = await launch(provider, node_type)
    ec2.machines[instance.id].spot_instance_request_id = "sir-1"
    return instance


@pytest.mark.parametrize("edit", [None, "node_config", "type removed"])
async def test_an_instance_stays_until_its_persistent_spot_request_is_cancelled(ec2, connect, edit):
    provider = connect(ec2.node_config() | PERSISTENT)
    instance = await with_spot_request(ec2, provider, "small")
    provider = {
        "node_config": connect(worker={"launch_hash": "hash2"}),
        "type removed": connect(types={"other": ec2.node_config()}),
    }.get(edit, provider)
    ec2.fail("CancelSpotInstanceRequests", "RequestLimitExceeded")
    await refusal(provider.terminate([instance]))
    assert ec2.live() == [instance.id]


@pytest.mark.parametrize(("launch_hash", "cancellations"), [("hash1", 0), ("hash2", 1)])
async def test_other_spot_instances_need_no_permission_to_cancel(ec2, connect, launch_hash, cancellations):
    instance = await with_spot_request(ec2, connect(), "spot")
    ec2.fail("CancelSpotInstanceRequests", "UnauthorizedOperation")
    await connect(worker={"launch_hash": launch_hash}).terminate([instance])
    assert (ec2.live(), ec2.calls["CancelSpotInstanceRequests"]) == ([], cancellations)


async def test_restarts_share_their_calls(ec2, connect):
    provider = connect(cache_stopped_nodes=True)
    await cached(ec2, provider, 8)
    assert len(await launch(provider, count=8)) == 8
    assert [ec2.calls[each] for each in ("StopInstances", "CreateTags", "StartInstances")] == [1, 1, 1]


async def test_requests_past_the_burst_wait_their_turn(ec2, connect):
    provider = connect()
    await provider.instances()
    started = asyncio.get_running_loop().time()
    await asyncio.gather(*(launch(provider) for _ in range(7)))
    assert asyncio.get_running_loop().time() - started >= 0.99


async def test_no_more_instances_are_asked_for_than_the_account_may_launch(ec2, connect, monkeypatch):
    monkeypatch.setitem(LIMITS, "launched instances", (15, 0))
    monkeypatch.setattr("tidegate.providers.ec2.provider.LAUNCH_RATE", Rate(15, 0.001))
    ec2.rate_limited = True
    provider = connect()
    ec2.fail("RunInstances", "InsufficientInstanceCapacity")
    await refusal(launch(provider, count=40))
    assert (len(await launch(provider, count=40)), ec2.throttled) == (15, 0)


async def test_a_throttled_attempt_asks_for_fewer(ec2, connect, monkeypatch):
    monkeypatch.setitem(LIMITS, "launched instances", (15, 0))
    ec2.rate_limited = True
    provider = connect()
    attempt = Attempt(id="a", node_type="small", nodes=tuple(map(str, range(24))), zone=ec2.subnets[0])
    assert (await refusal(provider.launch(attempt)))[0] == "throttled"
    assert len(await provider.launch(attempt)) == 12


async def test_f21_warnings_come_with_their_deadline_and_outlast_a_crash(ec2, connect, monkeypatch):
    monkeypatch.setattr(interruptions, "HIDDEN_S", 0)
    monkeypatch.setattr(interruptions, "WAIT_S", 0)
    sqs = ec2.direct("sqs")
    queue = sqs.create_queue(QueueName="spot")["QueueUrl"]
    for body in [
        *[spot_warning("i-old", 500)] * 12,
        "not JSON",
        '{"detail-type": "Other"}',
        spot_warning("i-1", 30),
    ]:
        sqs.send_message(QueueUrl=queue, MessageBody=body)
    for _ in range(2):
        assert await connect(interruption_queue=queue).interruptions() == {"i-1": pytest.approx(80, abs=10)}
    assert len(sqs.receive_message(QueueUrl=queue, MaxNumberOfMessages=10)["Messages"]) == 1


async def test_a_queue_that_cannot_be_read_is_reported_once(ec2, connect, caplog):
    provider = connect(interruption_queue=f"{ec2.url}/123456789012/spot")
    ec2.fail("ReceiveMessage", "AccessDenied", times=2)
    assert [await provider.interruptions() for _ in range(2)] == [{}, {}]
    assert caplog.text.count("provider.interruption_queue cannot be read") == 1


@pytest.fixture
def priced(ec2, connect):
    ec2.spot_prices = {(ZONES[0], "m5.large"): 0.04, (ZONES[1], "m5.large"): 0.03}
    configs = {
        "head": ec2.node_config(),
        "small": ec2.node_config(),
        "spot": ec2.node_config(spot=True),
        "spot-b": ec2.node_config(spot=True) | {"SubnetIds": ec2.subnets[1:]},
        "unquoted": ec2.node_config("m5.xlarge", spot=True),
    }
    return lambda *names: connect(types={name: configs[name] for name in names or configs})


async def test_prices_are_by_market_and_zone_and_list_prices_are_kept(ec2, priced):
    ec2.on_demand_prices = {"m5.large": 0.096}
    provider = priced()
    assert await provider.prices() == {"head": 0.096, "small": 0.096, "spot": 0.04, "spot-b": 0.03}
    ec2.spot_prices[ZONES[0], "m5.large"] = 0.05
    assert (await provider.prices())["spot"] == 0.05
    assert ec2.calls["GetProducts"] == 1


async def test_under_rays_default_role_true_prices_never_compete_with_estimates(priced):
    assert await priced("head", "small", "spot").prices() == {}
    assert await priced("head", "spot").prices() == {"spot": 0.04}


async def test_passing_trouble_with_prices_is_not_taken_for_a_denial(ec2, priced):
    ec2.on_demand_prices = {"m5.large": 0.096}
    provider = priced("small")
    ec2.fail("GetProducts", "ThrottlingException")
    assert await refusal(provider.prices()) == ("throttled", "ThrottlingException")
    assert await provider.prices() == {"small": 0.096}
