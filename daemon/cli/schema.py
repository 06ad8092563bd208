"""`tidegate schema`."""

import click
import msgspec

from tidegate.daemon.cli import options
from tidegate.daemon.cli.output import print_json
from tidegate.events.schema import json_schema


@click.command()
@options.as_json
def main(as_json: bool) -> None:
    """Print the JSON Schema of all events."""
    if as_json:
        print_json(json_schema())
    else:
        print(msgspec.json.format(msgspec.json.encode(json_schema()).decode()))
