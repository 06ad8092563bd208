"""How fast a shape's queue drains, and so how much of it is worth buying for.

Ray reports no task's end. But what is pending and what runs add up to all that is unfinished, so a fall
of that sum, against the time that was spent running, gives the run time of one task. New arrivals and
other work make tasks look longer, which errs towards buying: a queue that does not shrink teaches nothing.
"""

from typing import Final

from tidegate.daemon.core import timed
from tidegate.daemon.core.shapes import Shape, times_within
from tidegate.daemon.core.timing import REFRESH_MS, SETTLE_MS
from tidegate.daemon.core.view import Fall, Gauge, Queue, View

SLACK_PERCENT: Final = 40
"""A queue may take this share of a boot and a run longer to start than if each task had a place bought.

Its mean task waits half of that, which keeps it within 1.2 times as long.
"""
LEAST_TASKS: Final = 8
"""Fewer than this are too few to measure."""
AFTERMATH_MS: Final = 120_000
"""How long the tasks of an emptied queue are still watched."""
MAX_GAUGES: Final = 32
SHAPES_KEPT: Final = 1_000


def observe(view: View) -> None:
    """Due at every moment."""
    for key, queue in view.queues.items():
        gauge = view.gauges.get(key)
        wanted = queue.pending >= LEAST_TASKS and queue.shape.needs
        if wanted and (gauge.outlived if gauge else len(view.gauges) < MAX_GAUGES):
            others = max(0, _running(view, queue.shape) - timed.total(queue.landed))
            view.gauges[key] = Gauge(
                shape=queue.shape, began_ms=view.now_ms, at_ms=view.now_ms, others=others
            )
    for key, gauge in list(view.gauges.items()):
        if gauge.fall and view.now_ms >= gauge.fall.at_ms + SETTLE_MS:
            _learn(view, gauge, gauge.fall)
        gauge.outlived = key not in view.queues
        pending = 0 if gauge.outlived else view.queues[key].pending
        if pending:
            gauge.queued_ms = view.now_ms
        if view.now_ms > gauge.queued_ms + AFTERMATH_MS:
            del view.gauges[key]
        else:
            _measure(view, gauge, pending)


def _running(view: View, shape: Shape) -> int:
    return times_within(shape.needs, view.used, 2**40)


def _measure(view: View, gauge: Gauge, pending: int) -> None:
    gauge.run_ms += gauge.running * (view.now_ms - gauge.at_ms)
    gauge.at_ms, gauge.running = view.now_ms, _running(view, gauge.shape)
    gauge.most_own = max(gauge.most_own, gauge.own)
    unfinished, task_ms = pending + gauge.running, view.task_ms.get(gauge.shape.key)
    forming = not task_ms or not gauge.own or view.now_ms < gauge.began_ms + REFRESH_MS
    if forming and unfinished > gauge.unfinished:
        gauge.unfinished, gauge.run_ms, gauge.fall = unfinished, 0, None
    ended = gauge.unfinished - unfinished
    if gauge.fall:
        gauge.fall.ended = min(gauge.fall.ended, ended)
        gauge.fall.real |= ended >= gauge.fall.ended + max(LEAST_TASKS, gauge.own // 8)
    elif ended >= max(gauge.own + 1, LEAST_TASKS):  # Ray counts no more tasks twice than have landed.
        if pending:
            gauge.fall = Fall(view.now_ms, gauge.run_ms, ended, real=False)
        elif (stopped := gauge.most_own - gauge.own) > gauge.own:
            gauge.fall = Fall(view.now_ms, gauge.run_ms, min(ended, stopped), real=True)
    elif task_ms and pending and _disproves(gauge, ended, task_ms):
        del view.task_ms[gauge.shape.key]
        gauge.proven_ended = gauge.proven_run_ms = 0


def _disproves(gauge: Gauge, ended: int, task_ms: int) -> bool:
    """Whether the tasks have had time to end, and not a third of those that should have did."""
    had_time = gauge.run_ms > gauge.running * max(task_ms * 3, SETTLE_MS) // 2
    return had_time and gauge.run_ms > 3 * ended * task_ms


def _learn(view: View, gauge: Gauge, fall: Fall) -> None:
    gauge.fall = None
    if fall.ended < max(LEAST_TASKS, gauge.own // 2):
        return
    gauge.unfinished -= fall.ended
    gauge.run_ms -= fall.run_ms
    gauge.most_own = 0
    if not fall.real:
        return
    gauge.proven_ended += fall.ended
    gauge.proven_run_ms += fall.run_ms
    view.task_ms.pop(gauge.shape.key, None)
    view.task_ms[gauge.shape.key] = max(1, gauge.proven_run_ms // gauge.proven_ended)
    if len(view.task_ms) > SHAPES_KEPT:
        del view.task_ms[next(iter(view.task_ms))]


def worth_buying(view: View, queue: Queue) -> int:
    """How many of a queue's unserved bundles should get a place now. The others will follow them in it."""
    gauge, task_ms = view.gauges.get(queue.shape.key), view.task_ms.get(queue.shape.key)
    if not (gauge and task_ms and task_ms <= (boot_ms := _boot_ms(view, queue.shape))):
        return queue.unserved  # A wrong guess about tasks that outlast a boot would take too long to show.
    slack_ms = (boot_ms + task_ms) * SLACK_PERCENT // 100
    left = queue.pending - gauge.own * (boot_ms + slack_ms) // task_ms
    places = -(-left * task_ms // max(task_ms, slack_ms + task_ms // 2))
    return max(0, min(queue.unserved, places - queue.reserved))


def _boot_ms(view: View, shape: Shape) -> int:
    """Of the quickest type that has been seen to boot and has room for the shape, else 0."""
    known = (each for each in view.types.values() if times_within(shape.needs, each.size or {}, 1))
    return min((each.boot_ms for each in known if each.boot_ms), default=0)
