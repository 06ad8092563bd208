"""Events to JSON and back. One line of an export is one message of the log, plus its `seq`."""

from functools import reduce
from operator import or_
from typing import Final

import msgspec

from tidegate.events import commands, facts
from tidegate.events.base import Event

EVENT_TYPES: Final[dict[str, type[Event]]] = {
    str(kind.__struct_config__.tag): kind
    for module in (facts, commands)
    for kind in vars(module).values()
    if isinstance(kind, type) and issubclass(kind, Event) and kind.__module__ == module.__name__
}
ANY_EVENT: Final = reduce(or_, EVENT_TYPES.values())

encode: Final = msgspec.json.Encoder().encode
decoder: Final[msgspec.json.Decoder[Event]] = msgspec.json.Decoder(ANY_EVENT)
decode: Final = decoder.decode
