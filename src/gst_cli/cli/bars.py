"""Progress bars for the commands that move a model."""

import contextlib
from collections.abc import Callable, Iterator

from rich import progress
from rich.console import Console

_TITLES = {"patch": "sending a patch", "anchor": "sending an anchor", "check": "checking the folder", "pull": "pulling"}


@contextlib.contextmanager
def shown() -> Iterator[Callable[[str, int, int], None]]:
    """Gives the function to call with a stage, and the bytes of weights done and in all."""
    columns = (
        progress.TextColumn("{task.description}"),
        progress.BarColumn(),
        progress.DownloadColumn(),
        progress.TimeRemainingColumn(elapsed_when_finished=True),
    )
    bars = progress.Progress(*columns, console=Console(stderr=True), refresh_per_second=4)
    tasks: dict[str, progress.TaskID] = {}

    def show(stage: str, done: int, total: int) -> None:
        if stage not in tasks:
            bars.start()  # late, so that an early error stands alone
            tasks[stage] = bars.add_task(_TITLES[stage])
        bars.update(tasks[stage], completed=done, total=total)

    try:
        yield show
    finally:
        if tasks:
            bars.stop()
