"""wandb itself runs only offline, in a namespace that has only loopback, and with its error reporting off."""

import importlib.util
import json
import os
import struct
import subprocess
import sys
from unittest import mock

import pytest

import loopback
from gst_cli.base.errors import InputError
from gst_cli.config import checks, compose
from harness import TESTS, resume, rows, summary, toy, train

WORDS = *toy("Counter"), "steps=120", "log.every_steps=40", "log.wandb=true", "fast_path=false"
# A run and its extension, and then the records of the newest offline folder as JSON.
PROGRAM = f"""
import json, pathlib, sys
from google.protobuf.json_format import MessageToDict
from wandb.proto.wandb_internal_pb2 import Record
from gst_cli.runs import plot
from harness import resume, train
from runs.test_tracking import records
plot.draw = lambda *_: b""
run = pathlib.Path("run")
train(run, *{WORDS})
resume(run, "steps=160")
(path,) = run.glob("wandb/latest-run/*.wandb")
print(json.dumps([MessageToDict(Record.FromString(record)) for record in records(path.read_bytes())]))
"""


def records(data):
    """A .wandb file is a LevelDB log after a header of 7 bytes: pieces in blocks of 32 KiB, the last of kind 1 or 4."""
    position, record = 7, b""
    while position + 7 <= len(data):
        if -position % 2**15 in range(1, 7):
            position += -position % 2**15
            continue
        _, size, kind = struct.unpack_from("<IHB", data, position)
        record, position = record + data[position + 7 : position + 7 + size], position + 7 + size
        if kind in (1, 4):
            yield record
            record = b""


def values(items):
    return {item.get("key") or item["nestedKey"][0]: json.loads(item["valueJson"]) for item in items}


@pytest.mark.skipif(
    not (importlib.util.find_spec("wandb") and loopback.is_available()), reason="needs wandb and a network namespace"
)
def test_offline_run_holds_the_config_every_row_once_and_the_summary(tmp_path):
    own = {f"WANDB_{name}_DIR": str(tmp_path) for name in ("CACHE", "CONFIG", "DATA")}
    own |= {"WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false", "PYTHONPATH": str(TESTS)}
    command = [*loopback.PREFIX, sys.executable, "-c", PROGRAM]
    result = subprocess.run(command, cwd=tmp_path, env=os.environ | own, capture_output=True, text=True, timeout=300)
    assert result.returncode == 0, result.stderr
    found, run = json.loads(result.stdout.splitlines()[-1]), tmp_path / "run"
    of_kind = {kind: [record[kind] for record in found if kind in record] for kind in ("run", "history", "summary")}
    assert values(of_kind["run"][0]["config"]["update"])["steps"] == 160
    assert len({path.name for path in run.glob("wandb/offline-run-*/*.wandb")}) == 1  # both attempts have one id
    sent = [values(record["item"]) for record in of_kind["history"]]
    for row, logged in zip(sent, rows(run), strict=True):
        expected = {name: float(value) for name, value in logged.items() if value != "nan" and name != "format_version"}
        assert {name: row[name] for name in row if not name.startswith("_")} == expected
        assert row["_step"] == row["step"]
    final = values(item for record in of_kind["summary"] for item in record.get("update", ()))
    assert final["final_return"] == summary(run)["final_return"]


@pytest.fixture
def stand_in(monkeypatch):
    wandb = mock.Mock(Error=ConnectionError, __spec__=mock.Mock())
    wandb.init.return_value.step = 0
    monkeypatch.setitem(sys.modules, "wandb", wandb)
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    return wandb


def test_run_that_cannot_log_in_says_what_to_do_and_later_sends_only_what_is_new(stand_in, tmp_path):
    stand_in.init.side_effect = ConnectionError("no API key")
    with pytest.raises(InputError, match=r"no API key.*WANDB_MODE=offline"):
        train(tmp_path, *WORDS)
    stand_in.init.side_effect, tracked = None, stand_in.init.return_value
    tracked.step = 41
    resume(tmp_path)
    assert [call.kwargs["step"] for call in tracked.log.call_args_list] == [80, 120]


def test_training_outlives_wandb(stand_in, tmp_path, capsys):
    stand_in.init.return_value.log.side_effect = stand_in.init.return_value.finish.side_effect = BrokenPipeError
    assert train(tmp_path, *WORDS)["status"] == "finished"
    assert capsys.readouterr().err.count("wandb gets no more rows") == 1


def test_missing_extra_is_named_before_the_run(monkeypatch):
    monkeypatch.setitem(sys.modules, "wandb", None)
    with pytest.raises(InputError, match="pip install wandb"):
        checks.check_feasible(compose.load("env=pendulum", "algo=td3", "log.wandb=true"))
