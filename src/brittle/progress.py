"""Progress on standard error: a live bar in a terminal, an occasional line in a log."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

from brittle.names import printable

_SECONDS_BETWEEN_LINES = 10


class Reporter:
    def __init__(self, enabled: bool | None = None) -> None:
        """By default it speaks only in a terminal or a notebook."""
        self._console = Console(stderr=True, markup=False, highlight=False, emoji=False)
        self._live = self._console.is_terminal or self._console.is_jupyter
        self._console.quiet = not (self._live if enabled is None else enabled)

    def say(self, text: str) -> None:
        self._console.print(printable(text), soft_wrap=True)

    @contextmanager
    def task(self, title: str, total: int, done: int = 0) -> Iterator[Callable[[int], None]]:
        """Yields a function that takes the count done so far."""
        began = last_line = time.monotonic()
        bar = Progress(
            TextColumn(title),
            BarColumn(),
            TimeElapsedColumn(),
            TextColumn("{task.description}"),
            console=self._console,
            transient=True,
            disable=self._console.quiet or not self._live,
        )
        row = bar.add_task(f"{done:,}/{total:,}", total=total, completed=done)

        def update(count: int) -> None:
            nonlocal last_line
            now = time.monotonic()
            left = (now - began) * (total - count) / max(1, count - done)
            status = f"{count:,}/{total:,}, about {timedelta(seconds=round(left))} left"
            bar.update(row, completed=count, description=status)
            if not self._live and count < total and now - last_line > _SECONDS_BETWEEN_LINES:
                last_line = now
                self.say(f"{title}: {status}")

        if bar.disable:
            yield update
        else:
            with bar:
                yield update
