"""Rows of metrics, written to metrics.csv and to TensorBoard."""

import contextlib
import csv
import io
import math
import time
from collections.abc import Sequence
from pathlib import Path

from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.record_writer import RecordWriter

from gst_cli.files import write_atomically
from gst_cli.training import folder

FORMAT_VERSION = 1
Row = dict[str, float]


def _csv_line(cells: Sequence[object]) -> bytes:
    line = io.StringIO()
    csv.writer(line, lineterminator="\n").writerow(cells)
    return line.getvalue().encode()


def _record(event: Event) -> bytes:
    record = io.BytesIO()
    RecordWriter(record).write(event.SerializeToString())
    return record.getvalue()


class Logs:
    """Starts both files afresh from `rows`, so that a step never appears twice."""

    def __init__(self, directory: Path, rows: Sequence[Row]) -> None:
        self._origin = time.time() - rows[-1]["wall_seconds"]
        events = directory / folder.TENSORBOARD
        events.mkdir(exist_ok=True)
        self._paths = directory / folder.METRICS, events / f"events.out.tfevents.{time.time_ns()}"
        heads = (
            _csv_line([*rows[0], "format_version"]),
            _record(Event(wall_time=self._origin, file_version="brain.Event:2")),
        )
        for path, *parts in zip(self._paths, heads, *map(self._encode, rows), strict=True):
            write_atomically(path, b"".join(parts))
        for stale in set(events.glob("events.out.tfevents.*")) - {self._paths[1]}:
            with contextlib.suppress(FileNotFoundError):
                stale.unlink()

    def append(self, row: Row) -> None:
        for path, data in zip(self._paths, self._encode(row), strict=True):
            with path.open("ab") as file:
                file.write(data)

    def _encode(self, row: Row) -> tuple[bytes, bytes]:
        known = {name: value for name, value in row.items() if name != "step" and not math.isnan(value)}
        scalars = Summary(value=[Summary.Value(tag=name, simple_value=value) for name, value in known.items()])
        event = Event(wall_time=self._origin + row["wall_seconds"], step=int(row["step"]), summary=scalars)
        return _csv_line([*row.values(), FORMAT_VERSION]), _record(event)
