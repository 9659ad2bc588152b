"""From a run's folder to a small device: the exports, their scores, the cost sheet and the Cortex-M example."""

import json
import re
import runpy
import shutil
import sys

import numpy as np
import pytest
import safetensors.numpy
import safetensors.torch
import torch
from PIL import Image

import policies
from gst_cli import load_policy
from gst_cli.base.errors import InputError
from gst_cli.cli import evaluate, export, inspect
from gst_cli.nets import catalogue
from gst_cli.policy import patterns, writing
from harness import SHIFTING, TESTS, contents, summary, toy, train

EXAMPLE = TESTS.parent / "examples" / "cortex-m" / "run.py"
needs_board = pytest.mark.skipif(
    not (policies.has_file("arm-none-eabi-gcc", "nano.specs") and shutil.which("qemu-system-arm")),
    reason="needs gcc-arm-none-eabi, libnewlib-arm-none-eabi and qemu-system-arm",
)


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    train(folder, *SHIFTING, "steps=240")
    return folder


@pytest.fixture
def run(trained, tmp_path):
    (folder := tmp_path / "a (b) é").mkdir()
    for name in ("policy.gst", "summary.json"):
        shutil.copy(trained / name, folder)
    return folder


@pytest.fixture
def _quick_compiler(monkeypatch):
    monkeypatch.setenv("CC", "gcc -DGST_POLICY_PORTABLE")


def last_json(capsys, command, *words):
    command.main(list(words))
    return json.loads(capsys.readouterr().out.splitlines()[-1])


@policies.needs_gcc
@pytest.mark.usefixtures("_quick_compiler")
def test_exports_are_scored_without_their_policy_file_and_int8_prints_what_eval_finds(run, capsys):
    export.main([f"path={run}"])
    export.main([f"path={run}", "format=C"])
    (run / "policy.c").rename(run / "floats.c")
    export.main([f"path={run}", "format=c", "dtype=int8"])
    printed = re.search(r"2 episodes: (\S+) before \(bf16\), (\S+) after \(int8\)", capsys.readouterr().out)
    (run / "policy.gst").unlink()
    onnx, floats, int8 = (
        last_json(capsys, evaluate, f"path={run / name}")["mean_return"]
        for name in ("policy.onnx", "floats.c", "policy.c")
    )
    assert [onnx, floats] == pytest.approx([summary(run)["final_return"]] * 2, rel=1e-5)
    assert 0 < abs(int8 / floats - 1) < 0.03
    assert printed.groups() == (f"{floats:.6g}", f"{int8:.6g}")


@policies.needs_gcc
@pytest.mark.usefixtures("_quick_compiler")
@pytest.mark.parametrize("task", [(*toy("Sign"), "+env.kwargs.offset=1.7e9"), toy("Doors"), toy("Counter")])
def test_exports_sample_as_the_run_did(tmp_path, capsys, task):
    expected = train(tmp_path, *task, "algo=ppo", "steps=24", "eval.sample=true", "eval.episodes=4")["final_returns"]
    for kind in ("c", "onnx"):
        export.main([f"path={tmp_path}", f"format={kind}"])
        if kind == "onnx" and task == toy("Counter"):
            with pytest.raises(InputError, match=r"add eval\.sample=false"):
                evaluate.main([f"path={tmp_path}/policy.onnx"])
        else:
            assert last_json(capsys, evaluate, f"path={tmp_path}/policy.{kind}")["returns"] == pytest.approx(expected)


def test_int8_from_a_file_needs_neither_the_task_nor_a_compiler(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("CC", "no-such-cc")
    sample = policies.KINDS["residual"]()
    (tmp_path / "mine.gst").write_bytes(sample.data)
    words, texts = [f"path={tmp_path}/mine.gst", "format=c", "dtype=int8", f"observations={tmp_path}/seen.npy"], set()
    for scale in (1, 100):
        np.save(tmp_path / "seen.npy", scale * sample.observations)
        export.main([*words, "eval.episodes=0"])
        texts.add((tmp_path / "mine.c").read_text())
    assert len(texts) == 2
    assert "calibrated on 6 observations" in capsys.readouterr().out
    with pytest.raises(InputError, match=r"no-such-cc is not there.*eval\.episodes=0"):
        export.main(words)


@pytest.mark.parametrize("name", ["policy.c", "policy.h"])
def test_only_untouched_c_is_replaced(run, name):
    export.main([f"path={run}", "format=c"])
    (run / name).write_bytes((ours := (run / name).read_bytes()).replace(b"\n", b"\r\n"))
    export.main([f"path={run}", "format=c"])
    assert (run / name).read_bytes() == ours
    (run / name).write_bytes(ours + b"/* mine */\n")
    before = contents(run)
    with pytest.raises(InputError, match=f"{name} would be overwritten"):
        export.main([f"path={run}", "format=c", "dtype=int8"])
    assert contents(run) == before


@pytest.mark.parametrize(
    ("command", "words", "message"),
    [
        (export, "format=cpp", "format=cpp is not valid"),
        (export, "format=c dtype=int4", "did you mean int8"),
        (export, "dtype=int8", "needs format=c"),
        (export, "format=c expand=true", "is for format=onnx"),
        (export, "format=c observations=a.npy", "only for format=c dtype=int8"),
        (export, "format=c dtype=int8 observations=a.npy", "a.npy does not exist"),
        (export, "format=c dtype=int8 eval.episodes=-1", "eval.episodes=-1"),
        (inspect, "format=yaml", "format=yaml is not valid"),
        (inspect, "plot=a.jpg", r"ends in \.png"),
    ],
)
def test_bad_option_is_named_and_nothing_is_written(run, command, words, message):
    before = contents(run)
    with pytest.raises(InputError, match=message):
        command.main([f"path={run}", *words.split()])
    assert contents(run) == before


@policies.needs_gcc
@pytest.mark.usefixtures("_quick_compiler")
def test_export_that_cannot_be_scored_is_refused_by_its_cause(run):
    export.main([f"path={run}", "format=c"])
    ours, old = (run / "policy.c").read_bytes(), (TESTS / "fixtures" / "run-v2" / "policy.onnx").read_bytes()
    for name, content, message in [
        ("a.c", b"int main;", "does not say which task"),
        ("a.c", ours[:-9], "does not compile: .*error"),
        ("a.c", ours.replace(b'"version":2', b'"version":3'), "upgrade"),
        ("a.c", ours.replace(b'"head":"tanh"', b'"head":1'), "damaged: its head"),
        ("a.onnx", b"\x08\x07\x12", "not an ONNX model"),
        ("a.onnx", old, "write it again"),
    ]:
        (run / name).write_bytes(content)
        with pytest.raises(InputError, match=message):
            evaluate.main([f"path={run / name}"])


def test_cost_sheet_counts_what_the_files_hold(tmp_path, capsys):
    sample = policies.KINDS["nature"]()
    (tmp_path / "policy.gst").write_bytes(sample.data)
    export.main([f"path={tmp_path}"])
    sheet = last_json(capsys, inspect, f"path={tmp_path}/policy.gst", "format=json")
    stored, plain = safetensors.torch.load(sample.data), safetensors.numpy.load_file(tmp_path / "policy.safetensors")
    for row, places in zip(sheet["layers"], (8 * 10, 3 * 4, 1 * 2, 1, 1), strict=True):
        own = {name: tensor for name, tensor in stored.items() if name.startswith(f"{row['layer']}.")}
        weight, values = plain[f"layers.{row['layer']}.weight"], own[f"{row['layer']}.values"]
        assert row["bytes"] == sum(tensor.nbytes for tensor in own.values())
        assert row["stored_values"] == values.count_nonzero() + len(weight)
        assert row["dense_bytes"] == 4 * (weight.size + len(weight))
        assert row["multiply_adds_dense"] == places * weight.size
        assert row["multiply_adds_in_c"] == places * np.count_nonzero(weight)
        passes = 2 if row["layer"] == "0" else 3
        assert sheet["per_update_by_layer"][row["layer"]]["dense"]["multiply_adds"] == passes * places * weight.size


def test_sheet_of_a_run_adds_up_to_its_summary_where_each_saving_is_one(run, capsys):
    totals = summary(run)["per_update"]
    for figure in ("weight_bytes_read", "weight_bytes_written", "multiply_adds"):
        assert totals["tied_and_pruned"][figure] < totals["as_run"][figure] < totals["dense"][figure]
    inspect.main([f"path={run}"])
    update = capsys.readouterr().out.partition("all the run's networks")[2]
    assert "critic2.1" in update
    expected = [f"{totals[way]['multiply_adds']:,.0f}" for way in ("tied_and_pruned", "as_run", "dense")]
    assert re.search(r"total +(\S+) +(\S+) +(\S+)", update).groups() == tuple(expected)
    assert last_json(capsys, inspect, f"path={TESTS}/fixtures/run-v1", "format=json")["update_of"] == "one_example"


def test_pattern_shows_a_value_wherever_it_is_tied():
    policy = policies.sample(catalogue.mlp(4, [], 4).with_structures(["circulant2"])).policy
    policy.matrices["0"].values[:] = 0
    policy.matrices["0"].values[1, 0, 1] = 1  # between the first input of a slice and the second output of the other
    drawn = list(inspect.as_text(inspect.policy_sheet(policy, 0), policy))[-4:]
    assert drawn == ["  |    |  a b", "  |  @ |  b a", "  |    |", "  |@   |"]


def test_plot_replaces_only_its_own(run):
    words = [f"path={run}", f"plot={run}/a.png"]
    (run / "a.png").write_bytes(b"mine")
    with pytest.raises(InputError, match="would be overwritten"):
        inspect.main(words)
    (run / "a.png").unlink()
    inspect.main(words)
    red, _, blue = np.asarray(Image.open(run / "a.png").convert("RGB"), int).T
    assert min((red > blue + 100).mean(), (blue > red + 100).mean()) > 0.01
    assert patterns.is_our_png(run / "a.png")


def on_the_board(monkeypatch, capsys, *words):
    monkeypatch.setattr(sys, "argv", ["run.py", *map(str, words)])
    with pytest.raises(SystemExit) as ending:
        runpy.run_path(str(EXAMPLE), run_name="__main__")
    return ending.value.code, json.loads(capsys.readouterr().out.splitlines()[-1])


@needs_board
@pytest.mark.parametrize(("kind", "dtype"), [("residual", "float"), ("residual", "int8"), ("encoded", "float")])
def test_cortex_m_acts_as_python_does_within_what_the_header_states(tmp_path, monkeypatch, capsys, kind, dtype):
    sample, seen = policies.KINDS[kind](), tmp_path / "seen.npy"
    (tmp_path / "policy.gst").write_bytes(sample.data)
    np.save(seen, sample.observations)
    calibration = [f"observations={seen}", "eval.episodes=0"] * (dtype == "int8")
    export.main([f"path={tmp_path}", "format=c", f"dtype={dtype}", *calibration])
    status, result = on_the_board(monkeypatch, capsys, tmp_path, "--observations", seen)
    assert (status, result["agrees"], result["int8"]) == (0, True, dtype == "int8")
    stated = {name: int(n) for name, n in re.findall(r"_([A-Z]+)_BYTES (\d+)", (tmp_path / "policy.h").read_text())}
    assert stated["CONSTANT"] < result["flash_bytes"] <= stated["FLASH"]
    assert stated["RAM"] - 512 < result["ram_bytes"] <= stated["RAM"]
    products = sum(np.count_nonzero(matrix.expanded()) for matrix in sample.policy.matrices.values())
    assert products < result["instructions_per_action"] < 200 * products


@needs_board
def test_cortex_m_example_plays_the_task_and_notices_another_policy(run, monkeypatch, capsys):
    export.main([f"path={run}", "format=c"])
    assert on_the_board(monkeypatch, capsys, run)[0] == 0
    ours = load_policy(run)
    ours.actor.weights()["2.bias"].add_(0.01)
    (run / "policy.gst").write_bytes(writing.encode(ours.actor, ours.spaces, ours.origin, torch.float32))
    assert "differ" in on_the_board(monkeypatch, capsys, run)[0]
