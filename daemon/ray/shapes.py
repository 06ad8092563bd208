"""Ray's requests as our `Bundles`, and back."""

import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Final, cast, get_args

import msgspec

from tidegate.daemon.ray import wire
from tidegate.events import Bundles, Gang, Resources, Selector, Strategy

GROUP_RESOURCE: Final = re.compile(r"_group_(?:\d+_)?([0-9a-f]{36})\b")
"""The end of a resource that a placement group adds to a node, with the group's id."""

_GANG_DETAILS: Final = re.compile(rf"(\w+):({'|'.join(get_args(Strategy))})\|")
_CONDITION: Final = re.compile(r"(!?)(?:in\((.*)\)|(.*))", re.DOTALL)

ShapeKey = tuple[tuple[tuple[str, float], ...], tuple[tuple[tuple[str, str], ...], ...]]
Counts = dict[ShapeKey, int]


def amounts(resources: Iterable[tuple[str, float]]) -> Resources:
    """In Ray's precision and in order of name, without zeros, and whole where they are whole."""
    rounded = ((name, round(value, 4)) for name, value in sorted(resources))
    return {name: int(value) if value % 1 == 0 else value for name, value in rounded if value > 0}


def count_shapes(requests: Iterable[tuple[wire.Message, int]]) -> Counts:
    """Add up equal requests. Work aimed at a placement group is left out: the group speaks for it."""
    counts: Counts = {}
    for request, count in requests:
        resources = amounts(request.resources_bundle.items())
        if count > 0 and not any(map(GROUP_RESOURCE.search, resources)):
            selectors = tuple(selector_of(each) for each in request.label_selectors)
            key = tuple(resources.items()), selectors if any(selectors) else ()
            counts[key] = counts.get(key, 0) + count
    return counts


def counted(requests: Iterable[wire.Message]) -> Counts:
    return count_shapes((each.request, each.count) for each in requests)


def stored_request(data: bytes) -> Counts:
    """`request_resources`, as a driver that knows no v2 autoscaler leaves it in the key-value store."""
    counts: Counts = {}
    try:
        for bundle in msgspec.json.decode(data, type=list[dict[str, float]]):
            key = tuple(amounts(bundle.items()).items()), ()
            counts[key] = counts.get(key, 0) + 1
    except msgspec.DecodeError:
        return {}
    return counts


def as_bundles(counts: Mapping[ShapeKey, int]) -> tuple[Bundles, ...]:
    return tuple(
        Bundles(resources=dict(resources), count=count, selectors=tuple(map(dict, selectors)))
        for (resources, selectors), count in sorted(counts.items())
    )


def gang_of(gang: wire.Message) -> Gang | None:
    """None for a group with nothing left to place, which Ray lists all the same."""
    details = _GANG_DETAILS.match(gang.details)
    requests = gang.bundle_selectors[0].resource_requests if gang.bundle_selectors else gang.requests
    if not (details and requests):
        return None
    bundles = as_bundles(count_shapes((request, 1) for request in requests))
    return Gang(id=details[1], strategy=cast(Strategy, details[2]), bundles=bundles)


def as_request(bundles: Bundles) -> dict[str, Any]:
    """The fields of the `Request` for one of these bundles."""
    selectors = [{"label_constraints": list(_constraints(selector))} for selector in bundles.selectors]
    return {"resources_bundle": bundles.resources, "label_selectors": selectors}


def selector_of(selector: wire.Message) -> tuple[tuple[str, str], ...]:
    conditions = {}
    for constraint in selector.label_constraints:
        values = sorted(constraint.label_values)
        condition = values[0] if len(values) == 1 else f"in({','.join(values)})"
        conditions[constraint.label_key] = "!" * (constraint.operator == wire.Operator.NOT_IN) + condition
    return tuple(sorted(conditions.items()))


def _constraints(selector: Selector) -> Iterator[dict[str, Any]]:
    for label, condition in selector.items():
        if parts := _CONDITION.fullmatch(condition):
            negated, several, one = parts.groups()
            yield {
                "label_key": label,
                "operator": wire.Operator.NOT_IN if negated else wire.Operator.IN,
                "label_values": [one] if several is None else several.split(","),
            }
