"""Writing so that nothing is lost: whole files only, and no one else's folder."""

import os
import shutil
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from brittle.errors import BrittleError, listing

PathLike = str | os.PathLike[str]
# Holds a job's partial work. While it exists, the folder is not complete.
UNFINISHED = "unfinished"


def write_whole(path: Path, content: bytes | str) -> None:
    """After a crash or a full disk, `path` is as it was before, never cut short."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        with partial.open("wb") as file:
            file.write(content.encode() if isinstance(content, str) else content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def require_free(folder: Path, *own: str) -> None:
    """Refuse an output folder that holds anything, unless one of `own` marks it as ours."""
    if folder.exists() and not folder.is_dir():
        raise BrittleError(f"{folder} is a file. Give --out a new or empty folder.")
    if not folder.is_dir() or any((folder / marker).exists() for marker in own):
        return
    held = sorted(entry.name for entry in folder.iterdir() if not entry.name.startswith("."))
    if held == [UNFINISHED] and not _has_partial_work(folder):
        return  # a job that was stopped before it had written anything
    if held:
        raise BrittleError(
            f"{folder} already holds other work ({listing(held, 3)}). "
            "Give --out a new or empty folder."
        )


def require_same_job(folder: Path, stored: Mapping[str, Any], wanted: Mapping[str, Any]) -> None:
    """Work in `folder` goes on only for the job that began it."""
    if changed := [key for key, value in wanted.items() if stored.get(key) != value]:
        raise BrittleError(
            f"{folder} holds a job that differs in: {', '.join(changed)}. "
            "Repeat its command to resume it, or give --out a new folder."
        )


@contextmanager
def writing_to(
    folder: Path, *own: str, alone: bool = True, is_done: Callable[[Path], bool] = lambda _: True
) -> Iterator[None]:
    """Partial work is cleared away after a success, and kept for a resume after anything else.

    A job that may also end early without an error tells the two apart by `is_done`.
    If `alone`, it holds a lock that the system releases however the process ends.
    """
    require_free(folder, *own)
    (folder / UNFINISHED).mkdir(parents=True, exist_ok=True)
    lock = FileLock(folder / UNFINISHED / ".lock")
    try:
        held = lock.acquire(blocking=False) if alone else nullcontext()
    except Timeout:
        raise BrittleError(
            f"Another process is writing to {folder}. Wait for it, or use another --out."
        ) from None
    succeeded = False
    try:
        with held:
            yield
        succeeded = is_done(folder)
    finally:
        if succeeded or (alone and not _has_partial_work(folder)):
            shutil.rmtree(folder / UNFINISHED, ignore_errors=True)


def _has_partial_work(folder: Path) -> bool:
    return any((folder / UNFINISHED).glob("[!.]*"))
