"""Rows of metrics, written to metrics.csv and to TensorBoard."""

import csv
import io
import math
import time
from collections.abc import Sequence
from pathlib import Path

from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.record_writer import RecordWriter

from gst_cli.base.files import write_atomically
from gst_cli.runs import folder

FORMAT_VERSION = 1
Row = dict[str, float]
_EVENTS = "events.out.tfevents."


def _csv_line(cells: Sequence[object]) -> bytes:
    line = io.StringIO()
    csv.writer(line, lineterminator="\n").writerow(cells)
    return line.getvalue().encode()


def _record(event: Event) -> bytes:
    record = io.BytesIO()
    RecordWriter(record).write(event.SerializeToString())
    return record.getvalue()


def _our_event_files(directory: Path) -> dict[int, Path]:
    """By their numbers. Other writers add a host's name to theirs."""
    numbered = ((path.name.removeprefix(_EVENTS), path) for path in directory.glob(f"{_EVENTS}*"))
    return {int(number): path for number, path in numbered if number.isdecimal()}


class Logs:
    """Starts both files afresh from `rows`, so that a step never appears twice."""

    def __init__(self, directory: Path, rows: Sequence[Row]) -> None:
        self._origin = time.time() - rows[-1]["wall_seconds"]
        events = directory / folder.TENSORBOARD
        events.mkdir(exist_ok=True)
        earlier = _our_event_files(events)
        number = max(time.time_ns(), max(earlier, default=0) + 1)  # TensorBoard moves on only to a later name
        self._paths = directory / folder.METRICS, events / f"{_EVENTS}{number}"
        lines, records = zip(*map(self._encode, rows), strict=True)
        write_atomically(self._paths[0], b"".join((_csv_line([*rows[0], "format_version"]), *lines)))
        # A TensorBoard that is open forgets what it has read at any start but the first that it sees.
        start = Event(wall_time=self._origin, step=0, session_log=SessionLog(status=SessionLog.START))
        head = Event(wall_time=self._origin, file_version="brain.Event:2"), start, start
        self._paths[1].write_bytes(b"".join((*map(_record, head), *records)))  # it would latch on to a draft, too
        for path in earlier.values():
            if path.stat().st_size:
                write_atomically(path, b"")  # emptied, since it stops for good once the file that it reads is gone

    def append(self, row: Row) -> None:
        for path, data in zip(self._paths, self._encode(row), strict=True):
            with path.open("ab") as file:
                file.write(data)

    def _encode(self, row: Row) -> tuple[bytes, bytes]:
        known = {name: value for name, value in row.items() if name != "step" and not math.isnan(value)}
        scalars = Summary(value=[Summary.Value(tag=name, simple_value=value) for name, value in known.items()])
        event = Event(wall_time=self._origin + row["wall_seconds"], step=int(row["step"]), summary=scalars)
        return _csv_line([*row.values(), FORMAT_VERSION]), _record(event)
