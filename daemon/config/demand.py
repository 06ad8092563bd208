"""The demand file of `tidegate plan`."""

import json
import re
from collections import Counter
from pathlib import Path
from typing import Annotated, Any, Final, Literal, NoReturn, TypeVar, get_args

import msgspec
from msgspec import Meta, Struct

from tidegate.daemon.config.schema import Amount, convert, suggestion
from tidegate.events import Bundles, Cluster, Gang, Resources, Selector, Strategy, words
from tidegate.events.errors import BadClusterFile, TidegateError
from tidegate.events.limits import MAX_NODES, MAX_SHAPES
from tidegate.events.values import DEVICES

MAX_BYTES: Final = 64 * 2**20
MAX_GROUPS: Final = 10_000
MAX_GROUP_BUNDLES: Final = 200_000
PRECISION: Final = 0.0001
CONDITION: Final = re.compile(r"!?(in\([^()!]+\)|[^(),!]*)")
NULLABLE: Final = frozenset(
    {"nodes", "tasks", "placement_groups", "requested", "used", "name"}
    | {"label_selector", "fallback_strategy", "bundle_label_selector"}
)
"""For these keys, a null counts as absent."""

Choice = TypeVar("Choice", bound=str)
Count = Annotated[int, Meta(ge=0, le=10**9)]


class _Strict(Struct, frozen=True, forbid_unknown_fields=True):
    pass


class _Head(_Strict, frozen=True):
    used: dict[str, Amount] = {}


class _Nodes(_Strict, frozen=True):
    type: str
    count: Count = 1
    state: str = "running"
    used: dict[str, Amount] = {}


class _Tasks(_Strict, frozen=True):
    resources: dict[str, Amount] = {}
    count: Count = 1
    label_selector: dict[str, str] = {}
    fallback_strategy: tuple[dict[Literal["label_selector"], dict[str, str]], ...] = ()


class _Group(_Strict, frozen=True):
    bundles: tuple[dict[str, Any], ...] = ()
    strategy: str = "PACK"
    count: Count = 1
    name: str = ""
    label_selector: dict[str, str] = {}
    bundle_label_selector: tuple[dict[str, str], ...] = ()


class _File(_Strict, frozen=True):
    head: _Head = _Head()
    nodes: list[Any] = []
    tasks: list[Any] = []
    placement_groups: list[Any] = []
    requested: list[Any] = []


class Demand(Struct, frozen=True):
    head_used: Resources
    workers: list[tuple[str, bool, Resources]]
    """For each: its type, whether it is running, and what is in use."""
    tasks: list[Bundles]
    gangs: list[Gang]
    requested: list[Bundles]


def read_demand(path: Path, cluster: Cluster) -> Demand:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
        if len(data) > MAX_BYTES:
            raise TidegateError(f"is larger than {MAX_BYTES // 2**20} MiB, which is the limit")
        return _demand(json.loads(data, object_pairs_hook=_mapping), cluster)
    except OSError as error:
        cause = f"cannot be read: {error.strerror}"
    except json.JSONDecodeError as error:
        found = error.doc[error.pos : error.pos + 20].partition("\n")[0]
        cause = f"line {error.lineno}, column {error.colno}: not JSON: {error.msg}"
        cause += f", at `{found}`" if found else ", at the end of the file"
    except RecursionError:
        cause = "is nested too deeply"
    except ValueError as error:
        cause = f"is not JSON: {error}"
    except TidegateError as error:
        cause = str(error)
    raise TidegateError(f"{path}: {cause}")


def _refuse(where: str, cause: str) -> NoReturn:
    raise TidegateError(f"{where}: {cause}")


def _mapping(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(dict(pairs)) < len(pairs):
        _refuse(Counter(key for key, _ in pairs).most_common(1)[0][0], "given twice in one object")
    return {key: value for key, value in pairs if value is not None or key not in NULLABLE}


def _typed(value: object, kind: Any, where: str) -> Any:
    try:
        return msgspec.convert(value, kind)
    except msgspec.ValidationError:
        pass  # The slower conversion can name the key.
    try:
        return convert(value, kind, where)
    except BadClusterFile as error:
        raise TidegateError(str(error)) from None


def _choice(text: str, choices: tuple[Choice, ...], where: str) -> Choice:
    for choice in choices:
        if choice.lower() == text.strip().lower():
            return choice
    _refuse(where, f"`{text}` is not one of {', '.join(choices)}")


def _demand(document: object, cluster: Cluster) -> Demand:
    if not isinstance(document, dict):
        raise TidegateError('expected an object, such as {"tasks": [{"resources": {"CPU": 1}, "count": 8}]}')
    file: _File = _typed(document, _File, "")
    head_used, workers = _nodes(file, cluster)
    tasks, requested = (
        [_tasks(each, f"{key}[{index}]") for index, each in enumerate(entries)]
        for key, entries in (("tasks", file.tasks), ("requested", file.requested))
    )
    gangs = _gangs(file.placement_groups)
    everything = [*tasks, *requested, *(bundles for gang in gangs for bundles in gang.bundles)]
    shapes = {msgspec.json.encode((each.resources, each.selectors), order="sorted") for each in everything}
    if len(shapes) > MAX_SHAPES:
        raise TidegateError(f"has {len(shapes):,} different shapes, and the limit is {MAX_SHAPES:,}")
    return Demand(head_used, workers, tasks, gangs, requested)


def _nodes(file: _File, cluster: Cluster) -> tuple[Resources, list[tuple[str, bool, Resources]]]:
    head_used = _used(file.head.used, cluster, cluster.head_type, "head.used")
    workers: list[tuple[str, bool, Resources]] = []
    for index, entry in enumerate(file.nodes):
        nodes: _Nodes = _typed(entry, _Nodes, where := f"nodes[{index}]")
        if nodes.type not in cluster.node_types:
            hint = suggestion(nodes.type, cluster.node_types) or f"; it has {', '.join(cluster.node_types)}"
            _refuse(f"{where}.type", f"the cluster file has no node type `{nodes.type}`{hint}")
        used, count = _used(nodes.used, cluster, nodes.type, f"{where}.used"), nodes.count
        if len(workers) + count > MAX_NODES:
            _refuse(f"{where}.count", f"makes more than {MAX_NODES:,} nodes, which is the limit")
        if nodes.type == cluster.head_type and count == 1 and not cluster.node_types[nodes.type].max_workers:
            head_used = used
        else:
            state = _choice(nodes.state, ("running", "starting"), f"{where}.state")
            workers += [(nodes.type, state == "running", used)] * count
    return head_used, workers


def _used(used: Resources, cluster: Cluster, node_type: str, where: str) -> Resources:
    has = cluster.node_types[node_type].resources if node_type in cluster.node_types else {}
    for name, amount in used.items():
        if amount > has.get(name, 0):
            size = words.amount(name, has[name]) if name in has else f"no {name}{suggestion(name, has)}"
            _refuse(f"{where}.{name}", f"{amount:.15g} is in use, but type `{node_type}` has {size}")
    return used


def _needs(resources: Resources, where: str) -> Resources:
    for name, amount in resources.items():
        if 0 < amount < PRECISION:
            _refuse(f"{where}.{name}", f"{amount:g} is below Ray's precision of {PRECISION}")
        if name in DEVICES and amount > 1 and amount % 1:
            _refuse(f"{where}.{name}", f"Ray takes a fraction of one device or whole devices, not {amount:g}")
    return resources


def _selector(selector: Selector, where: str) -> Selector:
    for name, condition in selector.items():
        if not CONDITION.fullmatch(condition):
            _refuse(f"{where}.{name}", f"`{condition}` is not of the form a, !a, in(a,b) or !in(a,b)")
    return selector


def _tasks(entry: object, where: str) -> Bundles:
    tasks: _Tasks = _typed(entry, _Tasks, where)
    selectors = [_selector(tasks.label_selector, f"{where}.label_selector")]
    for index, fallback in enumerate(tasks.fallback_strategy):
        place = f"{where}.fallback_strategy[{index}].label_selector"
        selectors.append(_selector(fallback.get("label_selector", {}), place))
    resources = _needs(tasks.resources, f"{where}.resources")
    return Bundles(resources=resources, count=tasks.count, selectors=tuple(selectors))


def _gangs(entries: list[Any]) -> list[Gang]:
    found: list[tuple[str, Strategy, tuple[Bundles, ...]]] = []
    total = 0
    for index, entry in enumerate(entries):
        group: _Group = _typed(entry, _Group, where := f"placement_groups[{index}]")
        strategy: Strategy = _choice(group.strategy, get_args(Strategy), f"{where}.strategy")
        total += len(group.bundles) * group.count
        if len(found) + group.count > MAX_GROUPS or total > MAX_GROUP_BUNDLES:
            _refuse(
                where, f"passes the limit of {MAX_GROUPS:,} groups with {MAX_GROUP_BUNDLES:,} bundles in all"
            )
        found += [(group.name, strategy, _bundles(group, where))] * group.count
    # Numbered by content, so that the order in the file changes nothing in the plan.
    found.sort(key=lambda each: msgspec.json.encode(each, order="sorted"))
    names = Counter(name for name, _, _ in found)
    return [
        Gang(id=name if name and names[name] == 1 else f"{name}#{number}", strategy=strategy, bundles=bundles)
        for number, (name, strategy, bundles) in enumerate(found, 1)
    ]


def _bundles(group: _Group, where: str) -> tuple[Bundles, ...]:
    if not group.bundles:
        _refuse(f"{where}.bundles", "a placement group needs at least one bundle")
    own = group.bundle_label_selector or ({},) * len(group.bundles)
    if len(own) != len(group.bundles):
        _refuse(
            f"{where}.bundle_label_selector", f"needs one selector for each of {len(group.bundles)} bundles"
        )
    shared, bundles = _selector(group.label_selector, f"{where}.label_selector"), []
    for index, (entry, selector) in enumerate(zip(group.bundles, own, strict=True)):
        place = f"{where}.bundles[{index}]"
        resources = _needs(_typed(entry, dict[str, Amount], place), place)
        selector = shared | _selector(selector, f"{where}.bundle_label_selector[{index}]")
        bundles.append(Bundles(resources=resources, selectors=(selector,)))
    return tuple(sorted(bundles, key=lambda each: msgspec.json.encode(each, order="sorted")))
