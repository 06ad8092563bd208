"""One line on standard error for each decision, each failure and each node that joins."""

import logging

from tidegate import events as e
from tidegate.daemon.core.view import View
from tidegate.events.private import PrivateFiles
from tidegate.events.sentences import is_failure, sentence
from tidegate.events.words import duration

NOTABLE = e.Fenced | e.Configured | e.InstanceFound | e.NodesTerminated | e.DrainRefused
SAID_WITH_ITS_CAUSE = e.RayLost | e.ConfigRejected | e.Unreadable

logger = logging.getLogger(__name__)


class Journal:
    """A listener. Journals travel, so it names the file that holds an outside error, and never quotes it."""

    def __init__(self, view: View, private: PrivateFiles) -> None:
        self._view = view
        self._private = private

    def __call__(self, event: e.Event) -> None:
        if isinstance(event, SAID_WITH_ITS_CAUSE):
            return
        if isinstance(event, e.SetupFailed):
            logger.warning("%s. See `tidegate explain %s`", sentence(event), event.node)
        elif is_failure(event):
            failure: e.Failure | None = getattr(event, "failure", None)
            where = f". See {self._private.path(failure.note)}" if failure and failure.note else ""
            logger.warning("%s%s", sentence(event), where)
        elif isinstance(event, NOTABLE):
            shadow = isinstance(event, e.Command) and self._view.daemon and self._view.daemon.shadow
            logger.info("%s%s", "Shadow, not carried out: " if shadow else "", sentence(event))
        elif isinstance(event, e.LoadReported):
            self._tell_of_load(event)

    def _tell_of_load(self, report: e.LoadReported) -> None:
        view = self._view
        if report.full:
            if not report.part:
                logger.info("Reading the load of Ray")
            return
        for raylet in report.joined:
            node = view.nodes.get(view.by_raylet.get(raylet.id, ""))
            if node and node.origin and node.phase_ms == view.now_ms:
                took = duration((view.now_ms - node.origin.at_ms) / 1000)
                logger.info("%s joined Ray, %s after its launch", node.id, took)
