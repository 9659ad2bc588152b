"""summary.json: what a run came to."""

import dataclasses
import hashlib
import json
import math
import platform
from importlib import metadata
from typing import Any

from gst_cli import __version__
from gst_cli.algos.base import Learner
from gst_cli.base import machine
from gst_cli.compress import accounting
from gst_cli.config.schema import Config
from gst_cli.runs import folder
from gst_cli.tasks import atari, football
from gst_cli.training.experiment import Experiment

_DEPENDENCIES = ("torch", "numpy", "numba", "gymnasium", "mujoco", "hydra-core")


def weights_sha256(learner: Learner) -> str:
    """Of every trained network's parameters, each after its name and shape."""
    digest = hashlib.sha256()
    for network, trainee in learner.trainees.items():
        for name, parameter in trainee.network.named_parameters():
            digest.update(f"{network}.{name}{list(parameter.shape)}".encode())
            digest.update(parameter.numpy(force=True).tobytes())
    return digest.hexdigest()


def _extra_dependencies(config: Config) -> list[str]:
    uses = {
        "transformers": config.algo.task_kind == "text",
        "ray": config.runtime == "ray",
        "pillow": config.algo.task_kind == "images",
        "ale-py": atari.is_game(config.env.id),
        "gfootball": football.is_scenario(config.env.id),
    }
    return [package for package, used in uses.items() if used]


def _per_update(learner: Learner) -> dict[str, Any]:
    names = {trainee.network: name for name, trainee in learner.trainees.items()}
    layers = {
        f"{names[work.network]}.{layer}": costs
        for work in learner.workloads()
        for layer, costs in accounting.layer_costs(work).items()
    }

    def as_json(costs: dict[str, accounting.Cost]) -> dict[str, dict[str, float]]:
        return {way: dataclasses.asdict(cost) for way, cost in costs.items()}

    return {
        "per_update": as_json(accounting.total_cost(layers.values())),
        "per_update_by_layer": {name: as_json(costs) for name, costs in layers.items()},
    }


def summarise(experiment: Experiment, status: str, error: str | None) -> dict[str, Any]:
    learner, row = experiment.learner, experiment.metrics.row(experiment.progress)
    census = accounting.census(trainee.network for trainee in learner.trainees.values())
    extra = _extra_dependencies(experiment.config)
    figures = {
        "format_version": folder.SUMMARY_VERSION,
        "status": status,
        "error": error,
        "steps": row["step"],
        "final_return": experiment.evaluation.mean_return,
        "final_returns": experiment.evaluation.scores.returns,
        "final_episodes_cut": experiment.evaluation.scores.cut,
        "final_cut_at_steps": experiment.evaluation.scores.cut_at,
        "final_success_rate": experiment.evaluation.success_rate,
        "best_return": experiment.evaluation.best.mean_return,
        "best_step": experiment.evaluation.best.step,
        "compression_final": row["compression_ratio"],
        **{name: row[name] for name in ("compression_avg", "compression_actor", "compression_with_masks")},
        **{name: row[name] for name in ("sparsity", "block", "episodes", "steps_per_second", "wall_seconds")},
        **experiment.syncing.summary(),
        **experiment.workers.summary(),
        "checkpoint_seconds": round(experiment.progress.checkpoint_seconds, 3),
        "phase_shift_step": experiment.compression.shift_step,
        "covered_share": census.covered_share,
        "parameters_dense": census.dense,
        "parameters_stored": census.nonzero,
        "stored_values_avg": experiment.compression.stored_on_average,
        "training_bytes": accounting.training_bytes(learner.trainees.values()),
        **_per_update(learner),
        "weights_sha256": weights_sha256(learner),
        "init_fingerprint": experiment.config.finetune.fingerprint,
        "init_lineage": experiment.config.finetune.lineage,
        "commit": machine.commit(),
        "processor": machine.processor(),
        "versions": {
            "gst-run": __version__,
            "python": platform.python_version(),
            **{name: metadata.version(name) for name in (*_DEPENDENCIES, *extra)},
        },
    }
    # JSON has no NaN.
    return {name: None if isinstance(value, float) and math.isnan(value) else value for name, value in figures.items()}


def encode(summary: dict[str, Any]) -> bytes:
    return json.dumps(summary, indent=2, allow_nan=False).encode() + b"\n"
