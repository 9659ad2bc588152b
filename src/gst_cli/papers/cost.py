"""What an experiment will cost, from round figures for one core of a server."""

import re
from pathlib import Path

from gst_cli.algos.grpo.config import GRPOConfig
from gst_cli.algos.off_policy.config import OffPolicyConfig
from gst_cli.config.schema import Config
from gst_cli.papers.jobs import Plan
from gst_cli.report import tables
from gst_cli.runs import folder
from gst_cli.runs.checkpoint import documents

_START_SECONDS = 8
# Steps per second, dense and tied, outside the modern recipe.
_SPEEDS: dict[str, tuple[float, float]] = {"halfcheetah": (100, 200), "humanoid": (70, 190)}
_SPEEDS |= {"breakout": (400, 500), "football": (350, 350), "cifar10": (1.1, 1.6), "imagenet": (0.1, 0.15)}
_GRPO_SECONDS, _GRPO_PARAMETERS = 5, 135e6


def _modern_step_seconds(width: int, block: int) -> float:
    """The simulator and the sync, the norms, and the products: fitted to Humanoid at widths of 204 to 1,024."""
    return 3.2e-3 + 7e-6 * width + 7.2e-8 * width**2 / block


def _step_seconds(env: str, config: Config) -> float:
    if isinstance(config.algo, GRPOConfig):
        size = re.search(r"(\d+(?:\.\d+)?)([MB])\b", config.algo.model)
        return _GRPO_SECONDS * (float(size[1]) * {"M": 1e6, "B": 1e9}[size[2]] / _GRPO_PARAMETERS if size else 1)
    if config.recipe == "modern" and isinstance(config.algo, OffPolicyConfig):
        dense, tied = (_modern_step_seconds(max(config.algo.hidden_sizes), block) for block in (1, config.gst.block))
    else:
        dense, tied = (1 / speed for speed in _SPEEDS[env])
    if not config.gst.ties:
        return dense
    return tied if config.gst.s_shift == 1 else (dense + tied) / 2


def _seconds(name: str, config: Config, sweep: Path) -> float:
    done = max(documents.saved_steps(sweep / name / folder.CHECKPOINT), default=0)
    if done >= config.steps:
        return 0
    steps = max(config.steps - max(done, config.warmup_steps), 0)
    return _START_SECONDS + steps * _step_seconds(name.partition("/")[0], config)


def seconds(plan: Plan, sweep: Path) -> list[float]:
    """For what is left of each job."""
    return [_seconds(name, job.config, sweep) for name, job in plan.jobs.items()]


def estimate(plan: Plan, sweep: Path) -> str:
    left = seconds(plan, sweep)
    done = f", {left.count(0)} of them done" if 0 in left else ""
    total, longest = (tables.amount(figure(left), tables.SECONDS) for figure in (sum, max))
    return (
        f"{plan.experiment.name} at budget={plan.budget}: {len(left)} jobs{done}. "
        f"Estimated cost: {total} of one CPU core, and {longest} for the longest job."
    )
