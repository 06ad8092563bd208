"""The core alone, fed by hand. Its cloud makes every machine at once."""

from datetime import UTC, datetime, timedelta

from msgspec.structs import replace

from tidegate.daemon.core.decide import decide
from tidegate.daemon.core.evolve import evolve
from tidegate.daemon.core.view import View
from tidegate.events import (
    FORMAT,
    Attempt,
    AttemptStarted,
    CloudListed,
    Configured,
    DaemonStarted,
    Instance,
    InstancesCreated,
    LaunchRequested,
    LoadReported,
    Ticked,
)

START = datetime(2027, 1, 1, tzinfo=UTC)


class Bench:
    def __init__(self, cluster, *, shadow=False, creates=True):
        self.view, self.events = View(), []
        self.now_ms = self._wake_ms = 0
        self._creates = creates and not shadow
        self._unjoined = []
        self.apply(DaemonStarted(epoch="e", format=FORMAT, version="", solver="", shadow=shadow))
        self.apply(Configured(cluster=cluster), CloudListed(epoch="e"))
        self.report(full=True)

    def apply(self, *events):
        for event in events:
            self.events.append(
                replace(event, seq=len(self.events) + 1, at=START + timedelta(milliseconds=self.now_ms))
            )
            evolve(self.view, self.events[-1])

    def report(self, **changes):
        """Report load, and return the commands that follow."""
        return self._decide(LoadReported(epoch="e", uptime_ms=self.now_ms, **changes))

    def tick(self):
        return self._decide(Ticked(epoch="e", uptime_ms=self.now_ms))

    def wait_until(self, at_ms):
        while self._wake_ms <= at_ms:
            self.now_ms = self._wake_ms
            self.tick()
        self.now_ms = at_ms

    def commands(self, kind):
        return [event for event in self.events if isinstance(event, kind)]

    def next_instance(self):
        return self._unjoined.pop(0) if self._unjoined else ""

    def _decide(self, moment):
        self.apply(moment)
        decision = decide(self.view)
        self._wake_ms = decision.wake_ms
        self.apply(*decision.commands)
        for command in decision.commands:
            if isinstance(command, LaunchRequested) and self._creates:
                self._create(command)
        return list(decision.commands)

    def _create(self, launch):
        attempt = Attempt(id=f"{launch.nodes[0]}-1", node_type=launch.node_type, nodes=launch.nodes)
        made = tuple(Instance(id=f"i-{node}", node_type=launch.node_type, node=node) for node in launch.nodes)
        self.apply(AttemptStarted(attempt=attempt), InstancesCreated(attempt=attempt.id, instances=made))
        self._unjoined += [instance.id for instance in made]
