"""This process among those that `torchrun` started, or alone."""

import atexit
import os
from collections.abc import Callable
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist

from brittle.errors import BrittleError

# One slow batch can keep the others waiting for hours. A dead worker is noticed at once anyway.
_PATIENCE = timedelta(days=7)


def place_in_torchrun() -> tuple[int, int]:
    """This process's rank and the number of processes. It takes the GPU of its local rank."""
    count = int(os.environ.get("WORLD_SIZE", "1"))
    is_users_own = dist.is_initialized()  # and then they have chosen the device too
    if count > 1 and not is_users_own and torch.cuda.is_available():
        torch.cuda.set_device(int(os.environ.get("LOCAL_RANK", "0")) % torch.cuda.device_count())
    return int(os.environ.get("RANK", "0")) if count > 1 else 0, count


def _leave() -> None:
    if dist.is_initialized():
        dist.destroy_process_group()


@dataclass(frozen=True)
class Workers:
    """For training, where every step needs all of them."""

    rank: int = 0
    count: int = 1
    group: Any = None

    @classmethod
    def join(cls) -> Workers:
        if place_in_torchrun()[1] == 1:
            return cls()
        if not dist.is_initialized():
            has_nccl = torch.cuda.is_available() and dist.is_nccl_available()  # not on Windows
            backend = "cpu:gloo,cuda:nccl" if has_nccl else "gloo"
            dist.init_process_group(backend, timeout=_PATIENCE)
            atexit.register(_leave)
        group = dist.new_group(backend="gloo", timeout=_PATIENCE)
        return cls(dist.get_rank(), dist.get_world_size(), group)

    @property
    def leads(self) -> bool:
        return self.rank == 0

    def wait(self) -> None:
        if self.count > 1:
            dist.barrier(self.group)

    def from_leader[T](self, work: Callable[[], T]) -> T:
        """Do `work` once, and give every worker its result or its refusal."""
        box: list[Any] = [None]
        if self.leads:
            try:
                box[0] = work()
            except BrittleError as refusal:
                box[0] = refusal
        if self.count > 1:
            dist.broadcast_object_list(box, 0, self.group)
        if isinstance(box[0], BrittleError):
            raise box[0]
        result: T = box[0]
        return result
