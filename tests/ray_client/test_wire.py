"""Our wire definitions, held against the installed Ray's."""

import subprocess
import sys

import pytest
from google.protobuf.descriptor import FieldDescriptor
from ray.core.generated import autoscaler_pb2, common_pb2, gcs_pb2, gcs_service_pb2, node_manager_pb2

from tidegate.daemon.ray import wire

METHODS = {name: value for name, value in vars(wire).items() if isinstance(value, wire.Method)}


def assert_subset(ours, theirs, seen):
    seen.add(ours.name)
    for field in ours.fields:
        original = theirs.fields_by_name[field.name]
        kind = FieldDescriptor.TYPE_INT32 if original.enum_type else original.type
        assert (field.number, field.type, field.is_repeated, field.has_presence) == (
            original.number,
            kind,
            original.is_repeated,
            original.has_presence,
        ), original.full_name
        if field.message_type:
            assert_subset(field.message_type, original.message_type, seen)


def test_every_call_and_field_is_rays():
    seen, services = set(), node_manager_pb2.DESCRIPTOR
    assert services.pool is gcs_service_pb2.DESCRIPTOR.pool
    for method in METHODS.values():
        _, service, name = method.path.split("/")
        original = services.pool.FindServiceByName(service).methods_by_name[name]
        assert_subset(method.request.DESCRIPTOR, original.input_type, seen)
        assert_subset(method.reply.DESCRIPTOR, original.output_type, seen)
    assert seen >= set(wire.MESSAGES)


@pytest.mark.parametrize(
    ("ours", "theirs", "prefix"),
    [
        (wire.NodeStatus, autoscaler_pb2.NodeStatus, ""),
        (wire.DrainReason, autoscaler_pb2.DrainNodeReason, "DRAIN_NODE_REASON_"),
        (wire.ActorState, gcs_pb2.ActorTableData.ActorState, ""),
        (wire.Operator, common_pb2.LabelSelectorOperator, "LABEL_OPERATOR_"),
    ],
)
def test_every_enum_value_is_rays(ours, theirs, prefix):
    assert {each.name: theirs.Value(prefix + each.name) for each in ours} == ours.__members__


def test_the_field_that_crashes_the_gcs_cannot_be_sent():
    assert not wire.GET_STATE.request.DESCRIPTOR.fields


def test_the_client_and_the_process_provider_do_not_import_ray():
    modules = ["daemon.ray.watcher", "daemon.ray.drainer", "daemon.ray.reporter", "providers.process"]
    imports = "".join(f"import tidegate.{module}\n" for module in modules)
    subprocess.run(
        [sys.executable, "-c", f"{imports}import sys; assert 'ray' not in sys.modules"], check=True
    )
