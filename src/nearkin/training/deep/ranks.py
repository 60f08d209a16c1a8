"""The processes that torchrun started. Rank 0 gives orders, and the others wait for them."""

import atexit
import io
import os
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import timedelta
from functools import cache
from typing import Any

import torch
import torch.distributed as dist

_PATIENCE = timedelta(days=7)  # the others wait while rank 0 reads the data. A death is noticed at once
_TOGETHER = ContextVar("together", default=False)


def own_device() -> torch.device:
    return torch.device("cuda", torch.cuda.current_device()) if torch.cuda.is_available() else torch.device("cpu")


def place() -> tuple[int, int]:
    """This rank, and how many work together."""
    return (dist.get_rank(), dist.get_world_size()) if _TOGETHER.get() else (0, 1)


@contextmanager
def together() -> Iterator[None]:
    _orders()
    token = _TOGETHER.set(True)
    try:
        yield
    finally:
        _TOGETHER.reset(token)


def tell(order: Any) -> None:
    torch.save(order, buffer := io.BytesIO(), pickle_protocol=5)
    dist.broadcast_object_list([buffer.getvalue()], 0, _orders())


def hear() -> Any:
    """It unpickles, as torch.distributed does for any object: the ranks of one job trust each other."""
    dist.broadcast_object_list(box := [b""], 0, _orders())
    return torch.load(io.BytesIO(box[0]), own_device(), weights_only=False)


@cache
def _orders() -> Any:
    """A group on the CPU, so that a waiting rank does not spin on its GPU."""
    if not dist.is_initialized():
        if torch.cuda.is_available():
            torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
        dist.init_process_group("nccl" if torch.cuda.is_available() else "gloo")
        atexit.register(dist.destroy_process_group)
    # A group's threads end only with its last reference. One that outlives the interpreter can abort the process.
    atexit.register(_orders.cache_clear)
    return dist.new_group(backend="gloo", timeout=_PATIENCE)
