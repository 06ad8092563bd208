"""From the cluster file to the body of an `instances.insert` request."""

import hashlib
import re
from collections.abc import Mapping
from typing import Annotated, Any, Final, Literal

from msgspec import Meta, Struct

from tidegate.providers.cloud import NodeConfig

MAX_NAME_LENGTH: Final = 63
NOT_OF_THE_INSTANCE: Final = ("sourceInstanceTemplate", "networkConfig")
"""The first is a parameter of the request. `ray up` adds the second, for TPUs."""


class Credentials(Struct, frozen=True):
    type: Literal["service_account", "credentials_token"]
    credentials: str


class Settings(Struct, frozen=True, kw_only=True):
    """The keys of the `provider` section that bear on workers once `ray up` has run."""

    availability_zone: Annotated[str, Meta(min_length=1)]
    project_id: str | None = None
    """By default, that of the credentials."""
    cache_stopped_nodes: bool = False
    gcp_credentials: Credentials | None = None


class _Accelerator(Struct, rename="camel"):
    accelerator_type: str
    accelerator_count: int = 0


class Consulted(Struct, rename="camel"):
    """The parts of `node_config` that we read. GCE judges the rest."""

    machine_type: str = ""
    source_instance_template: str = ""
    guest_accelerators: list[_Accelerator] | None = None
    disks: list[dict[str, Any]] | None = None
    labels: dict[str, Any] | list[dict[str, Any]] | None = None
    scheduling: dict[str, Any] | list[dict[str, Any]] | None = None


def merged(section: Any) -> dict[str, Any]:
    """Ray's own files write sections such as `scheduling` as lists, and GCE accepts that."""
    parts = section if isinstance(section, list) else [section]
    return {key: value for part in parts if isinstance(part, Mapping) for key, value in part.items()}


def is_spot(node_config: NodeConfig) -> bool:
    scheduling = merged(node_config.get("scheduling"))
    return scheduling.get("provisioningModel") == "SPOT" or scheduling.get("preemptible") in (True, "true")


def last_part(url: str) -> str:
    return url.rpartition("/")[2]


def label_value(text: str) -> str:
    """The text itself where GCE allows that in a label, else a likeness that stays distinct."""
    if re.fullmatch(r"[a-z0-9_-]{0,63}", text):
        return text
    return f"{re.sub(r'[^a-z0-9_-]', '-', text.lower())[:54]}-{_digest(text)}"


def instance_name(cluster: str, attempt: str, number: int) -> str:
    """Ray's form, which it tells virtual machines from TPUs by. The same attempt gives the same names."""
    ending = f"-worker-{_digest(f'{cluster}/{attempt}/{number}')}-compute"
    return f"ray-{re.sub(r'[^a-z0-9-]', '-', cluster.lower())}"[: MAX_NAME_LENGTH - len(ending)] + ending


def instance_body(node_config: NodeConfig, zone: str, labels: Mapping[str, str]) -> dict[str, Any]:
    """`node_config` whole, labelled, and such that a machine leaves nothing behind unless it says so."""
    body = {key: value for key, value in node_config.items() if key not in NOT_OF_THE_INSTANCE}
    body["labels"] = merged(body.get("labels")) | dict(labels)
    if "machineType" in body:
        body["machineType"] = _zonal(body["machineType"], zone, "machineTypes")
    if accelerators := body.get("guestAccelerators"):
        body["guestAccelerators"] = [
            each | {"acceleratorType": _zonal(each["acceleratorType"], zone, "acceleratorTypes")}
            for each in accelerators
        ]
    if disks := body.get("disks"):
        body["disks"] = [
            {"autoDelete": True} | disk if "initializeParams" in disk else disk for disk in disks
        ]
    if (scheduling := merged(body.get("scheduling"))).get("provisioningModel") == "SPOT":
        body["scheduling"] = {"instanceTerminationAction": "DELETE"} | scheduling
    return body


def conformed(value: Any, message: Any) -> Any:
    """Bring what GCE's JSON reader tolerates into the form that the client library insists on.

    That is a list for a single section, a single item for a list, and a number for a text.
    `message` is the protobuf descriptor of the value.
    """
    if not isinstance(value, list | Mapping):
        return value
    fields = {field.json_name: field for field in message.fields}
    return {
        key: _conformed_field(item, fields[key]) if key in fields and item is not None else item
        for key, item in merged(value).items()
    }


def _conformed_field(value: Any, field: Any) -> Any:
    inner = field.message_type
    if inner and inner.GetOptions().map_entry:
        return {
            key: _conformed_item(item, inner.fields_by_name["value"]) for key, item in merged(value).items()
        }
    if field.is_repeated if hasattr(field, "is_repeated") else field.label == field.LABEL_REPEATED:
        return [_conformed_item(item, field) for item in (value if isinstance(value, list) else [value])]
    return _conformed_item(value, field)


def _conformed_item(value: Any, field: Any) -> Any:
    if field.message_type:
        return conformed(value, field.message_type)
    if field.type == field.TYPE_STRING and isinstance(value, int | float):
        return str(value).lower()
    if field.type == field.TYPE_BOOL and value in ("true", "false"):
        return value == "true"
    return value


def _zonal(name: str, zone: str, collection: str) -> str:
    return name if f"/{collection}/" in name else f"zones/{zone}/{collection}/{name}"


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:8]
