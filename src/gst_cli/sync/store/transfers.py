"""Moving objects while the processor works on the ones before or after."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

Task = TypeVar("Task")
Result = TypeVar("Result")


def overlapped(transfer: Callable[[Task], Result], tasks: Iterable[Task], width: int) -> Iterator[Result]:
    """The results in order. `Executor.map` would take all tasks at once, and so hold a whole model in memory."""
    pool = ThreadPoolExecutor(width, "gst-store")
    pending: deque[Future[Result]] = deque()
    try:
        for task in tasks:
            pending.append(pool.submit(transfer, task))
            if len(pending) > width:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
