"""Selecting events by kind."""

from collections.abc import Callable, Iterable
from typing import Final

from tidegate.events import Command, Event
from tidegate.events.codec import EVENT_TYPES
from tidegate.events.sentences import is_failure

GROUPS: Final[dict[str, Callable[[Event], bool]]] = {
    "decisions": lambda event: isinstance(event, Command),
    "failures": is_failure,
}


def of_kinds(kinds: Iterable[str]) -> Callable[[Event], bool]:
    """A kind is a group, a type, or the start of a word in types. Raises `ValueError` for any other."""
    groups: list[Callable[[Event], bool]] = []
    types: set[type[Event]] = set()
    for kind in kinds:
        name = kind.lower().replace("-", "_").removesuffix("s")
        if group := GROUPS.get(f"{name}s"):
            groups.append(group)
        elif found := [
            each
            for tag, each in EVENT_TYPES.items()
            if f"_{name}" in f"_{tag}" or name == tag.replace("_", "")
        ]:
            types.update(found)
        else:
            raise ValueError(
                f"no event is of kind {kind!r}. Choose from {', '.join([*GROUPS, *sorted(EVENT_TYPES)])}"
            )
    return lambda event: type(event) in types or any(group(event) for group in groups)
