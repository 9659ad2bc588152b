"""One run from start to finish, and the files that it leaves however it ends."""

import contextlib
from pathlib import Path
from typing import Any

from gst_cli.base import machine
from gst_cli.base.errors import InputError, Interrupted, RunError, notify
from gst_cli.base.files import write_together
from gst_cli.base.signals import StopRequest
from gst_cli.config import checks
from gst_cli.config.schema import Config
from gst_cli.nets import warmup
from gst_cli.runs import folder, plot, start
from gst_cli.runs.checkpoint import documents
from gst_cli.runs.tracking import Tracker
from gst_cli.training import loop, summary
from gst_cli.training.callbacks import display
from gst_cli.training.callbacks.checkpointing import Checkpointing
from gst_cli.training.experiment import Experiment


def train(config: Config, directory: Path, stop: StopRequest, *, resume: bool = False, salvage: bool = False) -> float:
    """Gives the final evaluation's mean return. The caller holds the folder's lock."""
    machine.use_threads(config.threads)
    machine.repeat_bits_on(config.device)
    machine.commit()  # remembered now, since the checkout may move on while the run goes
    for notice in checks.notices(config):
        notify(notice)
    will_load = resume and bool(documents.saved_steps(directory / folder.CHECKPOINT))
    if not will_load:
        config = start.recorded(config)
    with contextlib.closing(Experiment(config, will_load=will_load)) as experiment:
        machine.keep_freed_memory(
            for_images=any(getattr(part, "takes_images", False) for part in experiment.learner.actor.children())
        )
        checkpointing = Checkpointing(experiment, directory)
        if resume:
            checkpointing.load(salvage=salvage)
            _resume(experiment, directory)
        try:
            _run(experiment, checkpointing, directory, stop)
        except Exception as error:
            with contextlib.suppress(OSError):  # the disk may be what failed
                _record_failure(experiment, directory, str(error))
            if isinstance(error, OSError):
                safe = "the finished result and earlier" if folder.holds_result(directory) else "earlier"
                where = f"at step {experiment.progress.step}; {safe} checkpoints are safe"
                raise RunError(f"{error}, {where}. Put that right, then run gst-run resume={directory}") from error
            raise
    if stop.signal is not None:
        raise Interrupted(stop.signal)
    return experiment.evaluation.mean_return


def _resume(experiment: Experiment, directory: Path) -> None:
    """Nothing in the folder changes until a checkpoint has loaded."""
    if (step := experiment.progress.step) > experiment.config.steps:
        raise InputError(f"the checkpoint is of step {step}, past steps={experiment.config.steps}; give a larger steps")
    if step:
        display.say(f"resuming from step {step:,}")
    folder.remove_drafts(directory)
    folder.begin_attempt(directory)


def _run(experiment: Experiment, checkpointing: Checkpointing, directory: Path, stop: StopRequest) -> None:
    config, progress = experiment.config, experiment.progress
    folder.save_config(directory, config)
    display.show_layers(experiment.title, experiment.learner, directory)
    with progress.paused():
        if config.fast_path and not stop():
            warmup.compile_kernels(experiment.learner.trainees.values())
        experiment.syncing.start()
    with progress.off_the_clock():
        if config.init and not progress.step:
            experiment.evaluation.bring_up_to_date(progress)
        experiment.metrics.open(directory, progress)
        checkpointing.save()
        if config.log.wandb:
            experiment.metrics.tracker = Tracker(config, directory, experiment.title, experiment.metrics.rows)
        if experiment.publishing:
            experiment.publishing.start(progress)
    machine.collect_garbage_as_usual()
    with display.ProgressDisplay(progress, experiment.compression) as bar:
        try:
            callbacks = [*experiment.callbacks, checkpointing, bar]
            loop.run(progress, experiment.workers, experiment.easing or experiment.learner, callbacks, stop)
        except InputError:  # such as a broken image: the training so far is good
            checkpointing.save()
            raise
    if progress.step == config.steps:
        experiment.evaluation.bring_up_to_date(progress)  # a resume may have moved the end here, or asked for more
        if experiment.metrics.rows[-1]["step"] != progress.step:
            experiment.metrics.after_update(progress, {})
    else:
        checkpointing.save()
    if experiment.publishing:
        experiment.publishing.bring_up_to_date(progress)
    _finish(experiment, directory, "finished" if progress.step == config.steps else "interrupted")


def _plot(experiment: Experiment) -> dict[str, bytes]:
    rows = experiment.metrics.rows
    return {folder.CURVES: plot.draw(rows, experiment.title, experiment.compression.shift_step)} if rows else {}


def _show(experiment: Experiment, directory: Path, figures: dict[str, Any]) -> None:
    display.show_summary(figures, directory, classifies=experiment.config.algo.task_kind == "images")
    if experiment.metrics.tracker:
        experiment.metrics.tracker.finish(figures)


def _finish(experiment: Experiment, directory: Path, status: str) -> None:
    figures, contents = summary.summarise(experiment, status, None), _plot(experiment)
    if folder.holds_result(directory):  # so the checkpoints have left the policy alone
        contents[experiment.setup.policy_name] = experiment.setup.encode_policy(experiment.progress)
        if best := experiment.evaluation.best.policy:
            contents[folder.BEST] = best
    contents[folder.SUMMARY] = summary.encode(figures)
    folder.record_end(directory, contents, is_finished=status == "finished")
    _show(experiment, directory, figures)


def _record_failure(experiment: Experiment, directory: Path, error: str) -> None:
    figures = summary.summarise(experiment, "failed", error)
    if not folder.holds_result(directory):
        write_together({directory / name: image for name, image in _plot(experiment).items()})
    folder.record_failure(directory, summary.encode(figures))
    _show(experiment, directory, figures)
