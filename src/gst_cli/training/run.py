"""One run from start to finish, and the files that it leaves however it ends."""

import contextlib
from pathlib import Path

from gst_cli import machine
from gst_cli.compress.fast import warmup
from gst_cli.config import checks
from gst_cli.config.schema import Config
from gst_cli.errors import Interrupted
from gst_cli.files import write_atomically
from gst_cli.training import curves, display, folder, loop, summary
from gst_cli.training.compression import phases
from gst_cli.training.experiment import Experiment
from gst_cli.training.signals import StopRequest


def train(config: Config, directory: Path) -> float:
    """Gives the final evaluation's mean return."""
    machine.use_threads(config.threads)
    machine.keep_freed_memory()
    for notice in checks.notices(config):
        display.notify(notice)
    with StopRequest() as stop, contextlib.closing(Experiment(config)) as experiment:
        progress = experiment.progress
        display.show_layers(experiment.title, experiment.learner, directory)
        if config.fast_path:
            with progress.off_the_clock():
                warmup.compile_kernels(filter(None, phases(config.gst)))
        experiment.metrics.open(directory, progress)
        try:
            with display.ProgressDisplay(progress, experiment.compression) as bar:
                loop.run(progress, experiment.worker, experiment.learner, [*experiment.callbacks, bar], stop)
        except Exception as error:
            _finish(experiment, directory, "failed", str(error))
            raise
        finished = progress.step == config.steps
        _finish(experiment, directory, "finished" if finished else "interrupted")
        if stop.signal is not None:
            raise Interrupted(stop.signal)
        return experiment.evaluation.mean_return


def _finish(experiment: Experiment, directory: Path, status: str, error: str | None = None) -> None:
    figures = summary.summarise(experiment, status, error)
    image = curves.draw(experiment.metrics.rows, experiment.title, experiment.compression.shift_step)
    write_atomically(directory / folder.CURVES, image)
    write_atomically(directory / folder.SUMMARY, summary.encode(figures))
    display.show_summary(figures, directory)
