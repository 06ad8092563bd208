"""A view told again as events, for versions whose view has another layout."""

from tidegate.daemon.core.view import View
from tidegate.events import Configured, Event


def restate(view: View) -> list[Event]:
    return [Configured(cluster=view.cluster)] if view.cluster else []
