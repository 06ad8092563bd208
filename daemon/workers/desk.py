"""What every job of a cloud worker has to hand."""

from collections.abc import Callable
from dataclasses import dataclass

from tidegate.daemon.core.view import View
from tidegate.daemon.workers.projector import Projector
from tidegate.events.private import PrivateFiles
from tidegate.providers.base import Provider


@dataclass(frozen=True)
class Desk:
    projector: Projector
    provider: Callable[[], Provider]
    """The one for the present cluster file."""
    private: PrivateFiles

    @property
    def view(self) -> View:
        return self.projector.view

    async def informed(self) -> None:
        """Nothing is done, or done again, while Ray or the cloud is unknown."""
        await self.projector.until(lambda: self.view.informed)
