"""How a side trains, as far as its objects tell: its optimizer, its schedule and its own code."""

from dataclasses import dataclass
from functools import cached_property
from importlib import import_module
from typing import Any

from ..recording.schedule import Schedule
from ..recording.side import Side
from .readers.updates import Setup

FOLDERS = {"torch": "pytorch", "tensorflow": "keras"}


@dataclass(eq=False)
class Trainer:
    """To be asked only once the side has taken a step."""

    side: Side
    pace: int | None = 1  # how far its schedule moves for each update. None: not steadily

    @property
    def framework(self) -> str:
        return self.side.framework

    @property
    def reader(self) -> Any:
        return import_module(f".readers.{FOLDERS[self.framework]}.optimizers", __package__)

    @property
    def schedules(self) -> Any:
        return import_module(f"..recording.{FOLDERS[self.framework]}.schedules", __package__)

    @cached_property
    def setup(self) -> Setup:
        return self.reader.read_setup(self.side) if self.framework in FOLDERS else Setup()

    @cached_property
    def schedule(self) -> Schedule | None:
        return None if self.setup.optimizer is None else self.schedules.schedule_of(self.side)

    def note_pace(self, batches: int, updates: int) -> None:
        if self.schedule:
            self.pace = self.schedules.pace(self.side, batches, updates)


Trainers = tuple[Trainer, Trainer]
