"""Progress on standard error: a live bar in a terminal, an occasional line in a log."""

import copy
import math
import threading
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from datetime import timedelta
from importlib.util import find_spec
from typing import Protocol

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn
from rich.table import Column

from brittle.names import printable

_SECONDS_BETWEEN_LINES = 10
_SECONDS_BETWEEN_TICKS = 0.5


class Update(Protocol):
    def __call__(self, count: int, remark: str = "") -> None:
        """Takes the count done so far, and what it shows."""


class _Status:
    """A task's state in words."""

    def __init__(self, total: int, done: int, seconds: float) -> None:
        self.total, self.count, self.remark = total, done, ""
        self._began, self._first_count = time.monotonic(), done
        self._latest_end = self._expected_end = self._began + seconds

    def move(self, count: int, remark: str) -> None:
        self.count, self.remark = count, remark
        if count > self._first_count:
            now = time.monotonic()
            left = (now - self._began) * (self.total - count) / (count - self._first_count)
            self._expected_end = min(now + left, self._latest_end)

    def text(self, pulse: str) -> str:
        left = self._expected_end - time.monotonic()
        wait = f"about {timedelta(seconds=round(left))} left" if 0 < left < 1e9 else ""
        count = f"{self.count:,}/{self.total:,}" if self.total > 1 else ""
        return ", ".join(filter(None, [count, self.remark, wait, pulse]))


class Reporter:
    def __init__(self, enabled: bool | None = None) -> None:
        """By default it speaks only in a terminal or a notebook."""
        self._console = Console(stderr=True, markup=False, highlight=False, emoji=False)
        in_notebook, in_terminal = self._console.is_jupyter, self._console.is_terminal
        self._live = find_spec("ipywidgets") is not None if in_notebook else in_terminal
        self._console.quiet = not (in_notebook or in_terminal if enabled is None else enabled)
        self._subject = ""

    def about(self, subject: str) -> Reporter:
        """For a part of a larger job, whose tasks carry its name and which says nothing else."""
        part = copy.copy(self)
        part._subject = subject
        return part

    def say(self, text: str) -> None:
        if not self._subject:
            self._print(text)

    def _print(self, text: str) -> None:
        self._console.print(printable(text), soft_wrap=True)

    @contextmanager
    def task(
        self,
        title: str,
        total: int,
        done: int = 0,
        *,
        pulse: Callable[[], str] | None = None,
        seconds: float = math.inf,
    ) -> Iterator[Update]:
        """`pulse` words something that moves between updates. The task ends within `seconds`."""
        title = f"{title} ({self._subject})" if self._subject else title
        status, last_line = _Status(total, done, seconds), time.monotonic()
        bar = Progress(
            TextColumn(title),
            BarColumn(bar_width=20),
            TimeElapsedColumn(),
            TextColumn("{task.description}", markup=False, table_column=Column()),  # it may wrap
            console=self._console,
            transient=True,
            disable=self._console.quiet or not self._live,
        )
        row = bar.add_task(status.text(""), total=total, completed=done)

        def show() -> None:
            nonlocal last_line
            text, now = status.text(pulse() if pulse else ""), time.monotonic()
            bar.update(row, completed=status.count, description=printable(text))
            if not self._live and status.count < total and now - last_line > _SECONDS_BETWEEN_LINES:
                last_line = now
                self._print(f"{title}: {text}")

        def update(count: int, remark: str = "") -> None:
            status.move(count, remark)
            show()

        with (
            nullcontext() if bar.disable else bar,
            _ticking(show) if pulse and not self._console.quiet else nullcontext(),
        ):
            yield update


@contextmanager
def _ticking(tick: Callable[[], None]) -> Iterator[None]:
    ended = threading.Event()

    def keep_ticking() -> None:
        while not ended.wait(_SECONDS_BETWEEN_TICKS):
            tick()

    thread = threading.Thread(target=keep_ticking, daemon=True)
    thread.start()
    try:
        yield
    finally:
        ended.set()
        thread.join()


@contextmanager
def without_widget_warnings() -> Iterator[None]:
    """The hub's client imports tqdm, which complains in a notebook that has no ipywidgets."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "IProgress not found")
        yield
