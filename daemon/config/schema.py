"""The keys of a cluster file, and their conversion with messages that name key and cause."""

import re
from collections.abc import Iterable
from difflib import get_close_matches
from functools import cache
from typing import Annotated, Any, Final, Literal, TypeVar, cast, get_args, get_origin

import msgspec
from msgspec import Meta, Struct

from tidegate.events.errors import BadClusterFile
from tidegate.providers.spec import Auth

T = TypeVar("T")

Count = Annotated[int, Meta(ge=0, le=2**62)]
Amount = Annotated[float, Meta(ge=0, le=1e18)]
Dollars = Annotated[float, Meta(ge=0, le=1e6)]
Unbounded = Annotated[float, Meta(ge=0)]
"""May be `.inf`."""
Texts = tuple[str, ...]


class Settings(Struct, frozen=True, forbid_unknown_fields=True):
    """`metadata.tidegate`: ours, where `ray up` lets it pass. A misspelt price cap must not go unheeded."""

    prices: dict[str, Dollars] = {}
    max_price_per_hour: Dollars | None = None
    join_timeout_s: Annotated[float, Meta(ge=1, le=1e6)] = 1800


class TypeDocker(Struct, frozen=True):
    """What a node type may override of `docker`."""

    worker_image: str | None = None
    worker_run_options: Texts | None = None
    pull_before_run: bool | None = None


class DockerSection(Struct, frozen=True):
    container_name: str = ""
    image: str = ""
    head_image: str = ""
    worker_image: str = ""
    run_options: Texts = ()
    head_run_options: Texts = ()
    worker_run_options: Texts = ()
    pull_before_run: bool = True
    use_podman: bool = False
    disable_automatic_runtime_detection: bool = False
    disable_shm_size_detection: bool = False


class TypeSection(Struct, frozen=True):
    """One of `available_node_types`. None means that the cluster's value counts."""

    node_config: dict[str, Any] = {}
    resources: dict[str, Amount] = {}
    labels: dict[str, str] = {}
    min_workers: Count = 0
    max_workers: Count | None = None
    idle_timeout_s: Unbounded | None = None
    priority: Annotated[int, Meta(ge=-(2**31), le=2**31)] = 0
    initialization_commands: Texts | None = None
    worker_setup_commands: Texts | None = None
    docker: TypeDocker = TypeDocker()


class RayFile(Struct, frozen=True, kw_only=True):
    """The top level. The defaults here serve providers for which Ray has none."""

    cluster_name: Annotated[str, Meta(min_length=1, max_length=255)] = "default"
    provider: dict[str, Any]
    available_node_types: dict[str, TypeSection]
    head_node_type: str
    max_workers: Count = 2
    upscaling_speed: Unbounded = 1.0
    idle_timeout_minutes: Unbounded = 5
    auth: Auth = Auth()
    auth_mode: Literal["token", "disabled"] | None = None
    docker: DockerSection = DockerSection()
    file_mounts: dict[str, str] = {}
    cluster_synced_files: Texts = ()
    file_mounts_sync_continuously: bool = False
    rsync_exclude: Texts = ()
    rsync_filter: Texts = ()
    initialization_commands: Texts = ()
    setup_commands: Texts = ()
    head_setup_commands: Texts = ()
    worker_setup_commands: Texts = ()
    head_start_ray_commands: Texts = ()
    worker_start_ray_commands: Texts = ()
    metadata: dict[str, Any] = {}
    no_restart: Any = None


def nearest(word: str, known: Iterable[str]) -> str | None:
    """The known word that this one is most likely a misspelling of."""
    folded = {each.lower(): each for each in known}
    matches = get_close_matches(word.lower(), folded, n=1, cutoff=0.75)
    return folded[matches[0]] if matches else None


def suggestion(word: str, known: Iterable[str]) -> str:
    meant = nearest(word, known)
    return f"; did you mean `{meant}`?" if meant else ""


def convert(value: object, kind: type[T], where: str, warnings: list[str] | None = None) -> T:
    """Give `value`, found at the key path `where`, the type `kind`.

    Unknown keys are noted in `warnings`, unless their struct forbids them.
    """
    if isinstance(value, dict) and get_origin(kind) is dict:
        each = get_args(kind)[1]
        return cast(T, {key: convert(item, each, f"{where}.{key}", warnings) for key, item in value.items()})
    if isinstance(value, dict) and isinstance(kind, type) and issubclass(kind, Struct):
        return cast(T, _convert_struct(value, kind, f"{where}." if where else "", warnings))
    try:
        return msgspec.convert(value, kind, strict=False)
    except msgspec.ValidationError as error:
        cause, _, inner = str(error).partition(" - at `$")
        raise BadClusterFile(f"{where}{inner.rstrip('`')}: {_in_yaml_terms(cause)}") from None


def _convert_struct(
    value: dict[str, Any], kind: type[Struct], prefix: str, warnings: list[str] | None
) -> Struct:
    fields = _fields(kind)
    for key in [key for key in value if key not in fields]:
        if kind.__struct_config__.forbid_unknown_fields:
            hint = suggestion(key, fields) or f"; known are {', '.join(fields)}"
            raise BadClusterFile(f"{prefix}{key}: unknown key{hint}")
        if warnings is not None:
            warnings.append(f"{prefix}{key}: unknown key, so it has no effect{suggestion(key, fields)}")
    for key, field in fields.items():
        if field.required and key not in value:
            raise BadClusterFile(f"{prefix}{key}: missing")
    given = ((key, field) for key, field in fields.items() if key in value)
    return kind(**{f.name: convert(value[key], f.type, prefix + key, warnings) for key, f in given})


@cache
def _fields(kind: type[Struct]) -> dict[str, msgspec.structs.FieldInfo]:
    return {field.encode_name: field for field in msgspec.structs.fields(kind)}


_TERMS: Final = {
    "int": "a whole number",
    "float": "a number",
    "str": "text",
    "bool": "true or false",
    "array": "a list",
    "object": "a mapping",
    "null": "nothing",
}


def _in_yaml_terms(cause: str) -> str:
    words = re.sub(r"`(\w+)(?: \| null)?`", lambda match: _TERMS.get(match[1], match[0]), cause)
    words = words.replace("Invalid enum value", "there is no such choice as").replace("Expected", "expected")
    quotable = words.startswith("expected text, got") and not words.endswith(("nothing", "list"))
    return f"{words}; put it in quotes" if quotable else words
