"""What a real daemon makes of EC2's own answers."""

from tests.runtime.fake_gcs import NODE
from tests.runtime.stage import Stage
from tests.support.fake_ec2 import spot_warning
from tests.support.ray_cluster import wait_for
from tidegate.events import AttemptFailed, InterruptionNoticed, PricesChanged


def test_f16_f17_f21_short_zones_give_way_to_the_next_type_and_a_warned_node_is_replaced(tmp_path, ec2, sshd):
    sqs = ec2.direct("sqs")
    queue = sqs.create_queue(QueueName="spot")["QueueUrl"]
    ec2.capacity = {(subnet, "m5.large"): 1 for subnet in ec2.subnets}
    ec2.on_demand_prices, ec2.spot_prices = {"m5.xlarge": 0.2}, {("us-east-1a", "m5.large"): 0.04}
    types = {
        "head": {"node_config": ec2.node_config(), "resources": {"CPU": 0}, "max_workers": 0},
        "spot": {"node_config": ec2.node_config(spot=True), "resources": NODE},
        "sure": {"node_config": ec2.node_config("m5.xlarge"), "resources": NODE},
    }
    with Stage(tmp_path, ec2, sshd) as stage:
        provider = ec2.provider | {"interruption_queue": queue}
        stage.write_file(provider=provider, available_node_types=types, idle_timeout_minutes=10)
        daemon = stage.scaling()
        assert wait_for(lambda: daemon.events(PricesChanged))[0].prices == {"spot": 0.04, "sure": 0.2}
        stage.serve(3)
        made = [(each["InstanceType"], each["SubnetId"], count) for _, each, count in ec2.launches]
        first, second = ec2.subnets
        assert made == [("m5.large", first, 1), ("m5.large", second, 1), ("m5.xlarge", first, 1)]
        failed = [(event.zone, event.failure.kind, event.final) for event in daemon.events(AttemptFailed)]
        assert failed == [(first, "no_capacity", False), (second, "no_capacity", True)]

        warned = next(name for name, each in ec2.machines.items() if each.lifecycle == "spot")
        sqs.send_message(QueueUrl=queue, MessageBody=spot_warning(warned, 0))
        wait_for(lambda: stage.launched() == 4)
        (notice,) = daemon.events(InterruptionNoticed)
        assert 60 < notice.deadline_s <= 120
        assert warned in ec2.live()
