"""Ray's label selectors: `a`, `!a`, `in(a,b)` and `!in(a,b)`."""

from collections.abc import Mapping, Sequence
from functools import lru_cache

from tidegate.events import Selector


@lru_cache(maxsize=4096)
def parse(condition: str) -> tuple[bool, frozenset[str]]:
    """Whether the label must have one of the values or none of them, and the values."""
    body = condition.removeprefix("!")
    values = body[3:-1].split(",") if body.startswith("in(") and body.endswith(")") else [body]
    return body == condition, frozenset(value.strip() for value in values)


def satisfies(selector: Selector, labels: Mapping[str, str]) -> bool:
    for name, condition in selector.items():
        wanted, values = parse(condition)
        if (labels.get(name) in values) != wanted:
            return False
    return True


def matches(selectors: Sequence[Selector], labels: Mapping[str, str]) -> bool:
    """Whether a node with these labels satisfies the selector or one of its fallbacks."""
    return not selectors or any(satisfies(selector, labels) for selector in selectors)
