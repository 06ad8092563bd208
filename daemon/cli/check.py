"""`tidegate check`."""

import asyncio
from collections.abc import Mapping
from itertools import zip_longest
from pathlib import Path
from typing import Any

import click
from msgspec import to_builtins
from msgspec.structs import asdict

from tidegate.daemon.cli import options
from tidegate.daemon.cli.output import plain, print_json, print_table
from tidegate.daemon.config import Config, read
from tidegate.daemon.config.cloud import consult
from tidegate.daemon.config.files import naming
from tidegate.daemon.core.prices import price_of
from tidegate.events import NodeType, words
from tidegate.providers.spec import WorkerSpec


@click.command()
@options.cluster_file
@options.flag("--commands", help="Also show each type's set-up commands, which may hold secrets.")
@options.as_json
def main(file: Path, commands: bool, as_json: bool) -> None:
    """Validate a cluster file, and show how it is understood."""
    config = read(file)
    with naming(file):
        config, prices = asyncio.run(consult(config, with_prices=True))
    if as_json:
        print_json(to_builtins(_as_json(config, prices, commands), order="sorted"))
        return
    _print_summary(config, prices)
    if commands:
        _print_commands(config)
    warnings = config.all_warnings
    for warning in warnings:
        print(f"warning: {plain(warning)}")
    with_warnings = f", with {words.counted(len(warnings), 'warning')}" if warnings else ""
    print(plain(f"{file} can be used{with_warnings}."))


def _shown_types(config: Config) -> dict[str, NodeType]:
    """All but a head's type of which the file says nothing."""
    return {
        name: each
        for name, each in config.cluster.node_types.items()
        if each.resources or each.max_workers or config.spec.workers[name].node_config
    }


def _commands(worker: WorkerSpec) -> dict[str, tuple[str, ...]]:
    return {
        "initialization": worker.initialization_commands,
        "setup": worker.setup_commands,
        "start": worker.start_commands,
    }


def _as_json(config: Config, prices: Mapping[str, float], commands: bool) -> dict[str, Any]:
    types = {}
    for name, node_type in _shown_types(config).items():
        price, worker = price_of(name, node_type, prices), config.spec.workers[name]
        types[name] = asdict(node_type) | {"price_per_hour": price.per_hour, "price_source": price.source}
        del types[name]["digest"]
        if commands:
            types[name] |= {"commands": _commands(worker), "docker": worker.docker}
    cluster = asdict(config.cluster) | {"node_types": types, "warnings": config.all_warnings}
    del cluster["digest_key"]
    return cluster


def _print_summary(config: Config, prices: Mapping[str, float]) -> None:
    cluster = config.cluster
    rows: list[list[str]] = []
    for name, each in _shown_types(config).items():
        price = price_of(name, each, prices)
        notes = ["the head"] * (name == cluster.head_type) + ["spot"] * each.spot
        notes += [f"priority {each.priority}"] * bool(each.priority)
        notes += [f"{label}={value}" for label, value in each.labels.items()]
        columns = (
            [name, *(f"  {note}" for note in notes)],
            [words.amount(*resource) for resource in sorted(each.resources.items())],
            [f"{each.min_workers} to {each.max_workers}" if each.max_workers else "none"],
            ["never" if each.idle_timeout_s is None else words.duration(each.idle_timeout_s)],
            [words.dollars(price.per_hour), f"({price.source})"] if each.max_workers else [],
        )
        rows += map(list, zip_longest(*columns, fillvalue=""))
    cap = cluster.max_price_per_hour
    limits = words.counted(cluster.max_workers, "worker")
    limits += "" if cap is None else f" and {words.dollars(cap)} an hour"
    speed = "unlimited" if cluster.upscaling_speed is None else f"{cluster.upscaling_speed:g}"
    print(plain(f"Cluster {cluster.name} on {cluster.provider}: at most {limits}, upscaling speed {speed}"))
    print_table(["Type", "Resources", "Workers", "Idle limit", "Per hour>"], rows)


def _print_commands(config: Config) -> None:
    for name, worker in config.spec.workers.items():
        if config.cluster.node_types[name].max_workers:
            print(plain(f"Workers of type {name}{f', in {worker.docker.image}' if worker.docker else ''}:"))
            for kind, commands in _commands(worker).items():
                for number, command in enumerate(commands, 1):
                    print(f"  {kind} {number}: {plain(command.strip(), lines=True)}")
            print()
