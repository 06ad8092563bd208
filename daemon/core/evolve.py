"""The projector: one event at a time into the view."""

from collections.abc import Callable
from datetime import timedelta
from typing import Any, Final

from tidegate import events
from tidegate.daemon.core import demand, failures, instances, load, orders, settings, shadow, turnover
from tidegate.daemon.core.timing import HEARTBEAT_MS
from tidegate.daemon.core.view import View
from tidegate.events import Command, Event, Fenced, LoadReported, Moment, Order

MILLISECOND: Final = timedelta(milliseconds=1)


def evolve(view: View, event: Event) -> None:
    """Apply the next event of the log to the view, in place."""
    view.seq, view.at = event.seq, event.at
    if isinstance(event, Moment):
        _pass_time(view, event)
        return
    if isinstance(event, Fenced):
        view.fence, view.event_ms = event.seq, view.now_ms
    else:  # A worker's clock is believed only as far as the daemon can have been silent.
        view.event_ms = view.now_ms + min(max(0, (event.at - view.now_at) // MILLISECOND), HEARTBEAT_MS)
    if isinstance(event, Command):
        if not _in_charge(view, event.epoch):
            return
        if isinstance(event, events.LaunchRequested):
            view.numbered += len(event.nodes)
        if view.shadow and isinstance(event, Order):
            shadow.remember(view, event)
            return
    HANDLERS[type(event)](view, event)


def is_decision_point(view: View, event: Event) -> bool:
    """Whether the daemon in charge decides right after this event."""
    more = isinstance(event, LoadReported) and event.more
    return isinstance(event, Moment) and not more and _in_charge(view, event.epoch)


def _in_charge(view: View, epoch: str) -> bool:
    return view.daemon is not None and view.daemon.epoch == epoch


def _pass_time(view: View, event: Moment) -> None:
    if not _in_charge(view, event.epoch):
        return
    view.now_ms = view.event_ms = max(view.now_ms, view.epoch_ms + event.uptime_ms)
    view.now_at = event.at
    if isinstance(event, LoadReported):
        load.load_reported(view, event)
    if view.ray_problem is None and not view.parts:
        if (view.watched or view.starting) and view.listed:
            orders.pass_deadlines(view)
        turnover.observe(view)
        if view.queues or view.gangs:
            demand.settle(view)


def _daemon_started(view: View, event: events.DaemonStarted) -> None:
    view.daemon, view.epoch_ms, view.now_at = event, view.now_ms, event.at
    view.numbered, view.listed = 0, False
    _lose_ray(view, "not_read")


def _ray_lost(view: View, event: events.RayLost) -> None:
    if _in_charge(view, event.epoch):
        _lose_ray(view, event.reason)


def _unreadable(view: View, event: events.Unreadable) -> None:
    """Anything may have been missed, so Ray and the cloud are both read afresh."""
    view.fence, view.listed = event.seq if event.fenced else view.fence, False
    _lose_ray(view, "not_read")


def _lose_ray(view: View, problem: str) -> None:
    if view.ray_problem is None:
        view.ray_lost_ms = view.event_ms
    view.ray_problem, view.parts = problem, []


def _cloud_listed(view: View, event: events.CloudListed) -> None:
    if _in_charge(view, event.epoch):
        view.listed, view.listing_failure = True, None


def _listing_failed(view: View, event: events.ListingFailed) -> None:
    view.listing_failure = event.failure
    failures.note(view, "listing", event.failure)


HANDLERS: Final[dict[type[Event], Callable[[View, Any], None]]] = {
    events.DaemonStarted:        _daemon_started,
    events.Unreadable:           _unreadable,
    events.RayLost:              _ray_lost,
    events.CloudListed:          _cloud_listed,
    events.ListingFailed:        _listing_failed,
    events.Configured:           settings.configured,
    events.ConfigRejected:       settings.config_rejected,
    events.PricesChanged:        settings.prices_changed,
    events.RoomReserved:         orders.room_reserved,
    events.DemandWaiting:        orders.demand_waiting,
    events.LaunchRequested:      orders.launch_requested,
    events.AttemptStarted:       instances.attempt_started,
    events.AttemptFailed:        instances.attempt_failed,
    events.InstancesCreated:     instances.instances_created,
    events.InstanceFound:        instances.instance_found,
    events.SetupRequested:       orders.setup_requested,
    events.StepFinished:         orders.step_finished,
    events.RayStarting:          orders.ray_starting,
    events.SetupFinished:        orders.setup_finished,
    events.SetupFailed:          orders.setup_failed,
    events.InterruptionNoticed:  instances.interruption_noticed,
    events.DrainRequested:       orders.drain_requested,
    events.DrainAccepted:        orders.drain_accepted,
    events.DrainRefused:         orders.drain_refused,
    events.TerminationRequested: orders.termination_requested,
    events.TerminationFailed:    instances.termination_failed,
    events.NodesTerminated:      instances.nodes_terminated,
    events.InstanceLost:         instances.instance_lost,
}  # fmt: skip
