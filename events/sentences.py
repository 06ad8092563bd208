"""Events in words: one line for each."""

from collections.abc import Iterable, Sequence
from typing import Final

from tidegate import events as e
from tidegate.events import phrases, words
from tidegate.events.facts import Unreadable

MAX_NAMED: Final = 4
"""How many items of a list one line spells out."""


def sentence(event: e.Event) -> str:
    """What happened, without position or time, and safe to print."""
    return words.plain(_decision(event) or _of_daemon(event) or _of_cloud(event) or _of_node(event))


def is_failure(event: e.Event) -> bool:
    """Whether something went wrong that an operator may want to hear of."""
    match event:
        case e.TerminationRequested():
            return event.reason in ("join_timeout", "raylet_died")
        case e.AttemptFailed() | e.SetupFailed() | e.TerminationFailed() | e.ListingFailed():
            return True
    return isinstance(
        event, Unreadable | e.ConfigRejected | e.RayLost | e.InstanceLost | e.InterruptionNoticed
    )


def nodes_of(event: e.Event) -> tuple[str, ...]:
    """The nodes that an event names. Load reports name raylets, and a refusal only its attempt."""
    match event:
        case e.LaunchRequested() | e.TerminationRequested() | e.NodesTerminated():
            return event.nodes
        case e.RoomReserved():
            return tuple(event.reserved)
        case e.AttemptStarted():
            return event.attempt.nodes
        case e.InstancesCreated():
            return tuple(instance.node for instance in event.instances)
        case e.InstanceFound():
            return (event.instance.node or event.instance.id,)
    return (node,) if (node := getattr(event, "node", "")) else ()


def listing(items: Sequence[str], separator: str = ", ") -> str:
    """Such as `a, b, c, d and 7 more`."""
    rest = f" and {len(items) - MAX_NAMED:,} more" if len(items) > MAX_NAMED else ""
    return separator.join(items[:MAX_NAMED]) + rest


def demand(bundles: Iterable[e.Bundles]) -> str:
    return listing([words.bundles(some) for some in bundles])


def failure(what: e.Failure) -> str:
    if own := next((text for code, text in phrases.REMOVALS.items() if code == what.code), None):
        return own
    return phrases.FAILURES[what.kind] + (f" ({what.code})" if what.code else "")


def waiting(what: e.Waiting) -> str:
    source = " from request_resources" if what.requested else ""
    return f"{words.bundles(what.bundles)}{source}: {phrases.WAITS[what.reason]}"


def rival(lost: e.Rival) -> str:
    text = f"{lost.node_type} {phrases.RIVALS[lost.reason]}"
    if lost.price_per_hour is not None:
        text += f" ({words.dollars(lost.price_per_hour)}/h for the same work)"
    return f"{text}: {lost.detail}" if lost.detail else text


def step(done: e.Step) -> str:
    name, took = phrases.STEPS[done.kind].format(done.number), words.duration(done.duration_ms / 1000)
    if done.exit_code is None:
        return f"{name} timed out or lost its connection after {took}"
    return (
        f"{name} failed with exit code {done.exit_code} after {took}"
        if done.exit_code
        else f"{name} took {took}"
    )


def _decision(event: e.Event) -> str:
    match event:
        case e.LaunchRequested():
            each = "each " if len(event.nodes) > 1 else ""
            holds = f", {each}to hold {demand(event.reserved)}" if event.reserved else ""
            cause = "" if holds and event.cause == "demand" else f" for {phrases.CAUSES[event.cause]}"
            bought = f"{len(event.nodes)} x {event.node_type} at {words.dollars(event.price_per_hour)}/h"
            return f"Launch {bought}{cause}{holds}: {listing(event.nodes)}"
        case e.SetupRequested():
            return f"Set up {event.node}"
        case e.DrainRequested():
            action = f"Close {event.node} to new work" if event.close else f"Drain {event.node}"
            return f"{action}: {phrases.REMOVALS[event.reason]}"
        case e.TerminationRequested():
            return f"Terminate {listing(event.nodes)}: {phrases.REMOVALS[event.reason]}"
        case e.RoomReserved():
            rooms = [f"{node} for {demand(held)}" for node, held in event.reserved.items()]
            return f"Reserve room on {listing(rooms, '; ')}"
        case e.DemandWaiting(waiting=()):
            return "No demand waits for a node any more"
        case e.DemandWaiting():
            return f"Waiting: {listing([waiting(each) for each in event.waiting], '; ')}"
    return ""


def _of_daemon(event: e.Event) -> str:
    match event:
        case e.DaemonStarted():
            role = "started in shadow mode" if event.shadow else "took charge"
            return f"tidegate {event.version} {role} (epoch {event.epoch}, solver {event.solver})"
        case e.Configured(cluster=cluster):
            limit = f"at most {words.counted(cluster.max_workers, 'worker')}"
            types = [name for name, each in cluster.node_types.items() if each.max_workers]
            return f"Cluster {cluster.name} on {cluster.provider}: {limit} of {listing(types) or 'no type'}"
        case e.ConfigRejected():
            return f"The edited cluster file is broken, so the last good one stays: {failure(event.failure)}"
        case e.Ticked():
            return f"Checked deadlines, {words.duration(event.uptime_ms / 1000)} after taking charge"
        case e.LoadReported():
            return _load(event)
        case Unreadable():
            return "This message of the log is damaged, foreign or lost"
        case e.RayLost():
            return f"Scaling is paused: {phrases.RAY_PROBLEMS[event.reason]}"
    return ""


def _load(report: e.LoadReported) -> str:
    joined = [raylet.instance or raylet.address or raylet.id for raylet in report.joined]
    news = [
        joined and f"{listing(joined)} {'present' if report.full else 'joined'}",
        report.left and f"{words.counted(len(report.left), 'raylet')} left",
        report.usage and f"new usage on {words.counted(len(report.usage), 'node')}",
        report.pending and f"pending {demand(report.pending)}",
        report.gangs and f"{words.counted(len(report.gangs), 'placement group')} pending",
        report.gangs_left and f"{words.counted(len(report.gangs_left), 'placement group')} no longer pending",
        (report.requested or (report.requested == () and not report.full))
        and f"request_resources asks for {demand(report.requested) or 'nothing'}",
    ]
    part = f", part {report.part + 1}" if report.more or report.part else ""
    told = "; ".join(item for item in news if isinstance(item, str)) or "no change"
    return f"{'Full load' if report.full else 'Load'}{part}: {told}"


def _of_cloud(event: e.Event) -> str:
    match event:
        case e.PricesChanged():
            quotes = [f"{name} {words.dollars(price)}/h" for name, price in event.prices.items()]
            return f"The cloud quotes {listing(quotes) or 'no prices'}"
        case e.AttemptStarted(attempt=attempt):
            where = f" in {attempt.zone}" if attempt.zone else ""
            reuse = f", reusing {listing(attempt.reuse)}" if attempt.reuse else ""
            return f"Asking the cloud for {len(attempt.nodes)} x {attempt.node_type}{where}{reuse}"
        case e.InstancesCreated():
            made = [f"{instance.id} for {instance.node}" for instance in event.instances]
            return f"The cloud made {listing(made) or 'no machine'}"
        case e.AttemptFailed():
            where = f" in {event.zone}" if event.zone else ""
            then = "" if event.final else "; trying again"
            return f"Launching {event.node_type}{where} failed: {failure(event.failure)}{then}"
        case e.InstanceFound(instance=found):
            return f"The cloud lists {found.id} ({found.node_type}) as {found.state}"
        case e.CloudListed():
            return "The cloud's listing is accounted for"
        case e.ListingFailed():
            return f"Listing the cloud failed: {failure(event.failure)}"
    return ""


def _of_node(event: e.Event) -> str:
    match event:
        case e.StepFinished():
            return f"On {event.node}, {step(event.step)}"
        case e.RayStarting():
            return f"Starting Ray on {event.node}"
        case e.SetupFinished():
            return f"Set-up of {event.node} finished"
        case e.SetupFailed():
            return f"Set-up of {event.node} failed: {failure(event.failure)}"
        case e.DrainAccepted():
            return f"Ray agreed to drain {event.node}"
        case e.DrainRefused():
            return f"{event.node} stays: {phrases.REFUSALS[event.reason]}"
        case e.NodesTerminated():
            return f"Terminated {listing(event.nodes)}"
        case e.TerminationFailed():
            return f"Terminating {event.node} failed, and will be tried again: {failure(event.failure)}"
        case e.InstanceLost():
            return f"Lost the machine of {event.node}" + (
                f": {failure(event.failure)}" if event.failure else ""
            )
        case e.InterruptionNoticed():
            return f"The cloud will take {event.node} in {words.duration(event.deadline_s)}"
    return event.type
