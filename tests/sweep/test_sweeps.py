import shutil
import signal

import psutil
import pytest
import yaml

import loopback
from gst_cli.base import machine
from gst_cli.base.errors import InputError, RunError
from gst_cli.config import compose
from gst_cli.runs import resuming
from gst_cli.sweep import launchers
from gst_cli.sweep.plan import Sweep
from harness import (
    TESTS,
    contents,
    gst_run,
    has_trained,
    outcome,
    small,
    start,
    summary,
    survivors,
    toy,
    train,
    wait_for,
)

VISIBLE = "CUDA_VISIBLE_DEVICES"
needs_namespace = pytest.mark.skipif(not loopback.is_available(), reason="needs a network namespace to run Ray in")


def sweep(folder, *words, **options):
    return gst_run("-m", *small(*words), "hydra.sweep.dir=sweep", cwd=folder, **options)


@pytest.mark.parametrize("launcher", ["basic", "joblib", "submitit_local", pytest.param("ray", marks=needs_namespace)])
def test_every_launcher_gives_each_job_the_weights_of_a_single_run(tmp_path, launcher):
    """With a task from the current folder, as a user's own would be."""
    shutil.copy(TESTS / "toys.py", tmp_path / "mine.py")
    words = (*toy("Counter"), "env.id=mine:Counter-v0", "gst=dense,gst", f"hydra/launcher={launcher}")
    result = sweep(tmp_path, *words, through=loopback.PREFIX if launcher == "ray" else ())
    assert result.returncode == 0, result.stderr
    for number, method in enumerate(("dense", "gst")):
        single, own = train(tmp_path / method, *toy("Counter"), f"gst={method}"), tmp_path / "sweep" / str(number)
        assert summary(own)["weights_sha256"] == single["weights_sha256"]
        assert f"gst={method}" in yaml.safe_load((own / ".hydra/overrides.yaml").read_text())
        assert f"finished     gst={method}  {single['final_return']:.6g}" in result.stdout


def test_failing_and_crashing_jobs_spare_the_rest_and_are_named(tmp_path):
    (tmp_path / "mine/env").mkdir(parents=True)
    tasks = {"crash": ("Fragile", "crash_at: 120"), "diverge": ("Counter", "nan_after: 120"), "good": ("Counter", "")}
    for name, (task, options) in tasks.items():
        (tmp_path / f"mine/env/{name}.yaml").write_text(f"id: toys:{task}-v0\nkwargs: {{{options}}}\n")
    words = small("env=crash,diverge,good", "hydra/launcher=joblib", "hydra.sweep.dir=sweep")
    result = gst_run("-m", "--config-dir", "mine", *words, cwd=tmp_path)
    assert (result.returncode, "Traceback" in result.stderr) == (1, False)
    assert result.stderr.endswith("gst-run: 2 of the sweep's jobs did not finish: 0, 1\n")
    crash, nan, good = result.stdout.splitlines()[-3:]
    assert crash.split()[:3] == ["0", "failed", "env=crash"]
    assert crash.endswith("killed by SIGKILL")
    assert "the reward is nan at step 121" in nan
    assert good.split()[:2] == ["2", "finished"]


def test_interrupted_sweep_skips_finished_jobs_and_resumes_the_others(tmp_path):
    words, jobs = ("steps=200,2500,300", "eval.every_steps=0"), tmp_path / "sweep"
    process = start(
        "-m", *small(*words), "hydra/launcher=joblib", "hydra.launcher.n_jobs=2", "hydra.sweep.dir=sweep", cwd=tmp_path
    )
    wait_for(lambda: has_trained(jobs / "1", 200) and (jobs / "0/summary.json").exists(), process)
    family = psutil.Process(process.pid).children(recursive=True)
    process.send_signal(signal.SIGTERM)
    process.communicate(timeout=240)
    assert (process.returncode, summary(jobs / "1")["status"], survivors(family)) == (143, "interrupted", [])

    stopped_at, finished = summary(jobs / "1")["steps"], contents(jobs / "0")
    result = sweep(tmp_path, *words)
    assert result.returncode == 0
    assert f"resuming from step {stopped_at:,}" in result.stdout
    assert contents(jobs / "0") == finished
    train(tmp_path / "single", *words, "steps=2500")
    assert outcome(jobs / "1") == outcome(tmp_path / "single")
    assert summary(jobs / "2")["status"] == "finished"

    before = contents(jobs)
    other = sweep(tmp_path, *words, "seed=1")
    assert (other.returncode, "holds another job, with seed=0" in other.stderr) == (2, True)
    assert contents(jobs) == before


def test_each_gym_task_of_a_sweep_gets_its_own_algorithm(tmp_path):
    words = "env=gym", "env.id=toys:Counter-v0,toys:Doors-v0", "steps=30", "hydra/launcher=joblib", "hydra.sweep.dir=."
    assert gst_run("-m", *words, cwd=tmp_path).returncode == 0
    configs = [yaml.safe_load((tmp_path / f"{number}/.hydra/config.yaml").read_text()) for number in (0, 1)]
    assert [config["algo"]["name"] for config in configs] == ["td3", "ppo"]


def test_optuna_example_maximises_the_final_return_and_is_taken_up_after_a_stop(tmp_path):
    """Its second trial is chosen from the first one's result."""
    search = (
        "tune=gst",
        "hydra.sweeper.n_trials=2",
        "hydra.sweeper.n_jobs=1",
        "hydra.sweeper.sampler.n_startup_trials=1",
    )
    words = ["-m", "hydra.sweep.dir=.", *(word for word in small(*search) if not word.startswith("gst.prune.step"))]
    process = start(*words, cwd=tmp_path)
    wait_for((tmp_path / "0/.hydra/overrides.yaml").exists, process)
    process.send_signal(signal.SIGINT)
    process.communicate(timeout=240)
    assert (process.returncode, list((tmp_path / "1").iterdir())) == (130, [])

    result = gst_run(*words, cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    best = yaml.safe_load((tmp_path / "optimization_results.yaml").read_text())
    returns = [summary(tmp_path / str(number))["final_return"] for number in (0, 1)]
    assert best["best_value"] == max(returns) > min(returns)
    assert set(best["best_params"]) == {"algo.learning_rate", "gst.prune.step", "gst.block"}


def test_launchers_own_error_is_shown(tmp_path):
    result = sweep(tmp_path, "seed=0,1", "hydra/launcher=joblib", "hydra.launcher.n_jobs=0")
    assert (result.returncode, "n_jobs == 0" in result.stderr, "Traceback" in result.stderr) == (2, True, False)


def test_jobs_save_and_end_when_their_sweep_is_killed(tmp_path):
    process = start("-m", *small("steps=1e6"), "hydra/launcher=submitit_local", "hydra.sweep.dir=.", cwd=tmp_path)
    wait_for(lambda: has_trained(tmp_path / "0", 50), process)
    family = psutil.Process(process.pid).children(recursive=True)
    process.kill()
    assert (survivors(family), summary(tmp_path / "0")["status"]) == ([], "interrupted")
    process.communicate()
    with pytest.raises(InputError, match="past steps=10"):
        resuming.changes_to(tmp_path / "0", compose.load(*small("steps=10")))


def planned(*words):
    composer, handed = compose.Composer(), []
    parsed = composer.tidy(words)
    composed = composer.compose([str(override.input_line) for override in parsed], sweep=True)
    plan = Sweep(composer, parsed, composed)
    with pytest.raises(RunError, match="did not finish"):  # nothing is launched
        plan.run(lambda *given: handed.extend(given))
    return handed


@pytest.mark.parametrize(("words", "at_once"), [([], 8), (["threads=1,3"], 2), (["runtime=ray", "workers=3"], 2)])
def test_parallel_jobs_share_the_cores_and_keep_their_threads(tmp_path, monkeypatch, words, at_once):
    monkeypatch.setattr(machine, "cores", lambda: 8)
    words = "env=pendulum", f"hydra.sweep.dir={tmp_path}", *words
    _, overrides = planned(*words, "hydra/launcher=joblib")
    assert f"hydra.launcher.n_jobs={at_once}" in overrides
    assert planned(*words, "hydra/launcher=submitit_local")[0].slots == at_once


def test_slurm_jobs_ask_for_their_cores_and_are_not_held_to_this_machine(tmp_path):
    words = "threads=4", "device=cuda:99", f"hydra.sweep.dir={tmp_path}"
    asked = {f"hydra.launcher.{word}" for word in ("cpus_per_task=4", "gpus_per_node=100", "max_num_timeout=100")}
    assert asked <= set(planned(*words, "hydra/launcher=submitit_slurm")[1])
    with pytest.raises(InputError, match="cuda:99"):
        planned(*words, "hydra/launcher=joblib")


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ("submitit_slurm device=cuda", ["hydra.launcher.gpus_per_node=1"]),
        ("submitit_slurm device=cpu", []),
        ("submitit_slurm device=cuda hydra.launcher.gres=gpu:a100:1", []),
        ("submitit_slurm device=cuda +hydra.launcher.additional_parameters.gpus=2", []),
        ("submitit_local device=cuda:1", ["hydra.launcher.gpus_per_node=2", f"+hydra.job.env_set.{VISIBLE}='3,5'"]),
        ("ray device=cuda", ["+hydra.launcher.ray.remote.num_gpus=1"]),
    ],
)
def test_each_job_asks_for_its_gpu_unless_the_user_has(monkeypatch, words, expected):
    monkeypatch.setenv(VISIBLE, "3,5")
    composer, words = compose.Composer(), f"hydra/launcher={words}".split()
    composed = composer.compose(words, sweep=True)
    launcher = launchers.identify(composed.hydra.launcher)
    assert list(launchers.gpu_requests(launcher, composed.hydra, [composed.device])) == expected
    composer.compose([*words, *expected], sweep=True)
