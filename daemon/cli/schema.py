"""`tidegate schema`."""

import msgspec

from tidegate.daemon.cli.output import AsJson, print_json
from tidegate.events.schema import json_schema


def main(as_json: AsJson = False) -> None:
    """Print the JSON Schema of all events."""
    if as_json:
        print_json(json_schema())
    else:
        print(msgspec.json.format(msgspec.json.encode(json_schema()).decode()))
