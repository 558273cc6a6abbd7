"""Random numbers that depend on the seed and the image, never on the batch or the device.

Each row carries a 32-bit key. A draw is a hash of the key, a salt and a position, so there is
no generator state to share, advance or restore.
"""

import random
import zlib
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor

_GOLDEN = -0x61C88647  # 2³² over the golden ratio, as a signed 32-bit integer


def _mix(bits: Tensor) -> Tensor:
    """An avalanche hash of int32 values; the masks make the shifts logical ones."""
    bits = bits ^ ((bits >> 16) & 0xFFFF)
    bits *= 0x7FEB352D
    bits ^= (bits >> 15) & 0x1FFFF
    bits *= -0x7B935975
    bits ^= (bits >> 16) & 0xFFFF
    return bits


def _positions(count: int, device: torch.device) -> Tensor:
    return torch.arange(1, count + 1, dtype=torch.int32, device=device) * _GOLDEN


def image_keys(pixels: Tensor, seed: int) -> Tensor:
    """One key per image, from its content."""
    bits = pixels.flatten(1).float().contiguous().view(torch.int32)
    weights = _mix(_positions(bits.shape[1], bits.device)) | 1
    return fork(((bits ^ (bits >> 15)) * weights).sum(1, dtype=torch.int32), seed)


def as_salt(name: int | str) -> int:
    return zlib.crc32(str(name).encode()) >> 1


def fork(keys: Tensor, *salts: int | str | Tensor) -> Tensor:
    """Keys for an independent stream, named by `salts`; a tensor gives one salt per row."""
    for salt in salts:
        word = salt.int() if isinstance(salt, Tensor) else as_salt(salt)
        keys = _mix(keys * _GOLDEN + word)
    return keys


def uniform(keys: Tensor, count: int) -> Tensor:
    """[rows, count] numbers in the open interval (0, 1)."""
    bits = _mix(keys[:, None] + _positions(count, keys.device))
    return (bits & 0x7FFFFF).float().add_(0.5).mul_(2.0**-23)


def normal(keys: Tensor, count: int) -> Tensor:
    return torch.erfinv(2 * uniform(keys, count) - 1) * 2**0.5


def signs(keys: Tensor, count: int) -> Tensor:
    return (uniform(keys, count) - 0.5).sign_()


def shuffled(count: int, seed: int) -> list[int]:
    """A seeded order of range(count); its first few make a seeded sample."""
    return random.Random(seed).sample(range(count), count)


@contextmanager
def private_state(seed: int, device: torch.device | None = None) -> Iterator[None]:
    """Seed the global generators for users' code inside, and put them back afterwards."""
    python_state, numpy_state = random.getstate(), np.random.get_state()
    accelerator = device if device is not None and device.type != "cpu" else None
    devices = [accelerator.index or 0] if accelerator else []
    try:
        with torch.random.fork_rng(
            devices, device_type=accelerator.type if accelerator else "cuda"
        ):
            random.seed(seed)
            np.random.seed(seed % 2**32)
            torch.default_generator.manual_seed(seed % 2**63)
            if accelerator:
                state = torch.Generator(accelerator).manual_seed(seed % 2**63).get_state()
                torch.get_device_module(accelerator).set_rng_state(state, accelerator)
            yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)
