import contextlib
import os
import pty
import subprocess
import sys
import zipfile

import pytest

from harness import TESTS, contents, gst_run, small, start, summary, train


def test_run_shows_its_layers_progress_and_summary(tmp_path):
    folder = tmp_path / "a run (é) = 1"
    result = gst_run(*small(), f"hydra.run.dir={folder}", cwd=tmp_path)
    assert (result.returncode, result.stderr) == (0, "")
    for text in ("block2_friendly_block4", "spared", "covered: ", "step 400/400", "steps/s", "finished", str(folder)):
        assert text in result.stdout
    assert "\x1b" not in result.stdout
    assert {".hydra", "metrics.csv", "tensorboard", "curves.png", "summary.json"} <= {p.name for p in folder.iterdir()}
    assert summary(folder)["weights_sha256"] == train(tmp_path / "again")["weights_sha256"]

    before = contents(folder)
    second = gst_run(*small("seed=1"), f"hydra.run.dir={folder}", cwd=tmp_path)
    assert second.returncode == 2
    assert "already holds a run" in second.stderr
    assert contents(folder) == before


def test_run_outlives_the_reader_of_its_output(tmp_path):
    process = start(*small(), "hydra.run.dir=.", cwd=tmp_path)
    process.stdout.close()
    assert (process.wait(), summary(tmp_path)["status"]) == (0, "finished")
    process.stderr.close()


def test_terminal_gets_a_bar(tmp_path, monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    ours, theirs = pty.openpty()
    process = start(*small(), cwd=tmp_path, stdout=theirs)
    os.close(theirs)
    screen = b""
    with contextlib.suppress(OSError), os.fdopen(ours, "rb", buffering=0) as terminal:
        while chunk := terminal.read(4096):
            screen += chunk
    process.communicate()
    assert process.returncode == 0
    assert "━" in screen.decode()
    assert "400/400" in screen.decode()


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("gst.blok=4", "gst.block"),
        ("env=cartpole algo=td3", "continuous"),
        ("algo.buffer_size=1e12", "algo.buffer_size"),
        ("-m gst.block=2,3", "gst.block=3"),
        ("-m env=Hopper,antt", "did you mean ant"),
        ("-m seed=0,1 hydra.sweep.subdir=same", "would share the folder"),
        ("-m hydra/sweeper=optuna algo.tau=interval(0.1,1.5)", "algo.tau=1.5"),
        ("--sweep", "--sweep"),
        ("hydra.run.dir=/dev/null/run", "cannot be made"),
    ],
)
def test_bad_input_exits_2_with_one_line_and_leaves_nothing(tmp_path, words, message):
    result = gst_run(*words.split(), cwd=tmp_path)
    assert result.returncode == 2
    assert message in result.stderr
    assert len(result.stderr.splitlines()) == 1
    assert not list(tmp_path.iterdir())


def test_checking_a_config_does_not_wait_for_pytorch():
    code = "import sys, gst_cli.cli as c; c.checks.check_feasible(c.compose.load()); sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


def test_runs_that_start_together_get_their_own_folders(tmp_path):
    processes = [start(*small(f"seed={seed}"), cwd=tmp_path) for seed in (0, 1)]
    assert [(process.communicate(), process.returncode)[1] for process in processes] == [0, 0]
    assert len({summary(path.parent)["weights_sha256"] for path in tmp_path.rglob("summary.json")}) == 2


def test_users_yaml_may_have_a_byte_order_mark_and_crlf(tmp_path):
    (tmp_path / "mine" / "env").mkdir(parents=True)
    (tmp_path / "mine" / "env" / "toy.yaml").write_bytes(b"\xef\xbb\xbfid: toys:Constant-v0\r\nkwargs: {}\r\n")
    result = gst_run("--config-dir", "mine", *small("env=toy"), "hydra.run.dir=run", cwd=tmp_path)
    assert result.returncode == 0
    assert summary(tmp_path / "run")["final_return"] == 20


def test_wheel_finds_its_configs_from_another_folder(tmp_path):
    build = [sys.executable, "-m", "build", "--no-isolation", "--outdir", tmp_path, TESTS.parent]
    subprocess.run(build, check=True, capture_output=True)
    zipfile.ZipFile(next(tmp_path.glob("*.whl"))).extractall(tmp_path / "site")
    (tmp_path / "site" / "gst_cli" / "conf" / "env" / "hopper.yaml").rename(
        tmp_path / "site/gst_cli/conf/env/mark.yaml"
    )
    command = [sys.executable, "-m", "gst_cli", "env=mark", "--cfg", "job"]
    environment = os.environ | {"PYTHONPATH": str(tmp_path / "site")}
    assert "id: Hopper-v5" in subprocess.check_output(command, cwd=tmp_path, env=environment, text=True)
