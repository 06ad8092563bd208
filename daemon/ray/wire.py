"""The few messages and calls of Ray's GCS that we use, with only the fields that we use.

Ray's own stubs would tie the daemon to one version of Ray, and cost it a second and 40 MB to import.
A test holds these against the installed Ray's. Enums are given as the integers that they travel as.
"""

from enum import IntEnum
from typing import Any, Final, NamedTuple

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

HEAD: Final = "node:__internal_head__"
"""The resource that only the head's raylet has."""

MESSAGES: Final = {
    "Empty": "",
    # Load
    "LabelConstraint": "string label_key 1, int32 operator 2, repeated string label_values 3",
    "LabelSelector": "repeated LabelConstraint label_constraints 1",
    "Request": "map double resources_bundle 1, repeated LabelSelector label_selectors 3",
    "CountedRequest": "Request request 1, int64 count 2",
    "BundleSelector": "repeated Request resource_requests 1",
    "Gang": "repeated Request requests 1, string details 2, repeated BundleSelector bundle_selectors 3",
    "Constraint": "repeated CountedRequest resource_requests 1",
    "NodeState": """bytes node_id 1, string instance_id 2, string ray_node_type_name 3,
        map double available_resources 4, map double total_resources 5, map string dynamic_labels 6,
        int64 node_state_version 7, int32 status 8, int64 idle_duration_ms 9, string node_ip_address 10,
        repeated string node_activity 12, map string labels 13""",
    "State": """repeated NodeState node_states 3, repeated CountedRequest pending_resource_requests 4,
        repeated Gang pending_gang_resource_requests 5, repeated Constraint cluster_resource_constraints 6,
        string cluster_session_name 7""",
    "StateReply": "State cluster_resource_state 1",
    "Demand": """map double shape 1, uint64 num_ready_requests_queued 2,
        uint64 num_infeasible_requests_queued 3""",
    "Demands": "repeated Demand resource_demands 1",
    "Usage": "Demands resource_load_by_shape 2",
    "UsageReply": "Status status 1, Usage resource_usage_data 2",
    # Drains
    "DrainRequest": "bytes node_id 1, int32 reason 2, string reason_message 3, int64 deadline_timestamp_ms 4",
    "DrainReply": "bool is_accepted 1",
    # Reports to Ray
    "PendingInstance": """string ray_node_type_name 2, string instance_id 3, string ip_address 4,
        string details 5""",
    "FailedRequest": """string ray_node_type_name 2, int32 count 3, string reason 4, int64 start_ts 5,
        int64 failed_ts 6""",
    "Autoscaling": """int64 last_seen_cluster_resource_state_version 1, int64 autoscaler_state_version 2,
        repeated Request infeasible_resource_requests 4, repeated Gang infeasible_gang_resource_requests 5,
        repeated Constraint infeasible_cluster_resource_constraints 6,
        repeated PendingInstance pending_instances 7, repeated FailedRequest failed_instance_requests 8""",
    "AutoscalingHolder": "Autoscaling autoscaling_state 1",
    "NodeGroup": "map uint64 resources 1, uint32 min_count 2, int32 max_count 3, string name 4",
    "ClusterConfig": "map uint64 max_resources 2, repeated NodeGroup node_group_configs 3",
    "ConfigRequest": "ClusterConfig cluster_config 1",
    "Notice": "bytes job_id 1, string type 2, string error_message 3",
    "NoticeRequest": "Notice job_error 1",
    # Tables
    "Status": "int32 code 1",
    "ClusterIdReply": "Status status 1, bytes cluster_id 2",
    "Address": "bytes node_id 1, string ip_address 2, bytes worker_id 4",
    "JobsRequest": """optional bool skip_submission_job_info_field 3,
        optional bool skip_is_running_tasks_field 4""",
    "Job": "bool is_dead 2, Address driver_address 12",
    "JobsReply": "Status status 1, repeated Job job_info_list 2",
    "ActorFilters": "optional int32 state 3",
    "ActorsRequest": "bool show_dead_jobs 1, ActorFilters filters 3",
    "Actor": "Address address 9, map double required_resources 28, map string label_selector 35",
    "ActorsReply": "Status status 1, repeated Actor actor_table_data 2",
    "NodeSelector": "optional bytes node_id 1",
    "NodesRequest": "repeated NodeSelector node_selectors 2",
    "NodeInfo": "bytes node_id 1, string node_manager_address 2, int32 node_manager_port 5",
    "NodesReply": "Status status 1, repeated NodeInfo node_info_list 2",
    # A raylet's workers
    "WorkerStats": "int64 num_owned_objects 20, int64 num_owned_actors 21",
    "NodeStatsReply": "repeated WorkerStats core_workers_stats 1",
    # The key-value store
    "GetRequest": "repeated bytes keys 1, bytes namespace 2",
    "Pair": "bytes key 1, bytes value 2",
    "GetReply": "Status status 1, repeated Pair results 2",
    "PutRequest": "bytes key 1, bytes value 2, bool overwrite 3, bytes namespace 4",
    "PutReply": "Status status 1, bool added 2",
    "DeleteRequest": "bytes key 1, bytes namespace 2",
    "DeleteReply": "Status status 1",
    "KeysRequest": "bytes prefix 1, bytes namespace 2",
    "KeysReply": "Status status 1, repeated bytes results 2",
}
"""Each field is `[repeated | optional | map] TYPE NAME NUMBER`. A map's keys are strings."""


class NodeStatus(IntEnum):
    RUNNING = 1
    DEAD = 2
    IDLE = 3
    DRAINING = 4


class ActorState(IntEnum):
    DEPENDENCIES_UNREADY = 0
    PENDING_CREATION = 1
    ALIVE = 2
    RESTARTING = 3


class DrainReason(IntEnum):
    IDLE_TERMINATION = 1
    PREEMPTION = 2


class Operator(IntEnum):
    IN = 1
    NOT_IN = 2


_Field: Final = descriptor_pb2.FieldDescriptorProto


def _add_field(message: descriptor_pb2.DescriptorProto, definition: str) -> None:
    *label, kind, name, number = definition.split()
    field = message.field.add(name=name, number=int(number), label=_Field.LABEL_OPTIONAL)
    if label == ["optional"]:  # Sent even when it is zero.
        field.proto3_optional, field.oneof_index = True, len(message.oneof_decl)
        message.oneof_decl.add(name=f"_{name}")
    elif label:
        field.label = _Field.LABEL_REPEATED
    if label == ["map"]:
        entry = message.nested_type.add(name=f"{name.title().replace('_', '')}Entry")
        entry.options.map_entry = True
        _add_field(entry, "string key 1")
        _add_field(entry, f"{kind} value 2")
        kind = entry.name
    if kind[0].isupper():
        field.type, field.type_name = _Field.TYPE_MESSAGE, kind
    else:
        field.type = _Field.Type.Value(f"TYPE_{kind.upper()}")


def _build() -> dict[str, Any]:
    file = descriptor_pb2.FileDescriptorProto(name="gcs.proto", syntax="proto3")
    for name, fields in MESSAGES.items():
        message = file.message_type.add(name=name)
        for definition in filter(None, fields.split(",")):
            _add_field(message, definition)
    return dict(message_factory.GetMessages([file], descriptor_pool.DescriptorPool()))


_CLASSES: Final = _build()

Message = Any
"""An instance of one of `MESSAGES`."""


class Method(NamedTuple):
    path: str
    request: Any
    reply: Any


def _method(service: str, name: str, request: str, reply: str) -> Method:
    return Method(f"/ray.rpc.{service}/{name}", _CLASSES[request], _CLASSES[reply])


_AUTOSCALER: Final = "autoscaler.AutoscalerStateService"
_KV: Final = "InternalKVGcsService"

# The request's one field, a version, is left out on purpose: too high a value crashes the GCS.
GET_STATE: Final = _method(_AUTOSCALER, "GetClusterResourceState", "Empty", "StateReply")
GET_USAGE: Final = _method("NodeResourceInfoGcsService", "GetAllResourceUsage", "Empty", "UsageReply")
GET_STATUS: Final = _method(_AUTOSCALER, "GetClusterStatus", "Empty", "AutoscalingHolder")
REPORT_STATUS: Final = _method(_AUTOSCALER, "ReportAutoscalingState", "AutoscalingHolder", "Empty")
REPORT_CONFIG: Final = _method(_AUTOSCALER, "ReportClusterConfig", "ConfigRequest", "Empty")
TELL_DRIVERS: Final = _method("ObservabilityPubSubService", "ReportJobError", "NoticeRequest", "Empty")
DRAIN: Final = _method(_AUTOSCALER, "DrainNode", "DrainRequest", "DrainReply")
GET_CLUSTER_ID: Final = _method("NodeInfoGcsService", "GetClusterId", "Empty", "ClusterIdReply")
GET_JOBS: Final = _method("JobInfoGcsService", "GetAllJobInfo", "JobsRequest", "JobsReply")
GET_ACTORS: Final = _method("ActorInfoGcsService", "GetAllActorInfo", "ActorsRequest", "ActorsReply")
GET_NODES: Final = _method("NodeInfoGcsService", "GetAllNodeInfo", "NodesRequest", "NodesReply")
GET_NODE_STATS: Final = _method("NodeManagerService", "GetNodeStats", "Empty", "NodeStatsReply")
KV_GET: Final = _method(_KV, "InternalKVMultiGet", "GetRequest", "GetReply")
KV_PUT: Final = _method(_KV, "InternalKVPut", "PutRequest", "PutReply")
KV_DELETE: Final = _method(_KV, "InternalKVDel", "DeleteRequest", "DeleteReply")
KV_KEYS: Final = _method(_KV, "InternalKVKeys", "KeysRequest", "KeysReply")
