"""A job's runs. A trial of a search may have several, one for each seed, in folders below its own."""

import statistics
from pathlib import Path
from typing import Any

from omegaconf import DictConfig, ListConfig

from gst_cli.base.errors import InputError
from gst_cli.config.schema import Config
from gst_cli.runs import folder

OBJECTIVES = ("final_return", "compression_avg")


def objectives(sweeper: DictConfig) -> tuple[str, ...]:
    """As many of the summary's figures as the sweeper has directions."""
    directions = sweeper.get("direction")
    if not 1 <= (count := len(directions) if isinstance(directions, ListConfig) else 1) <= len(OBJECTIVES):
        raise InputError(f"hydra.sweeper.direction has {count} entries; give one, for the return, or two, to add CR")
    return OBJECTIVES[:count]


def require_one_seed(config: Config) -> None:
    """Outside a search."""
    if config.tune.seeds > 1:
        raise InputError(f"tune.seeds={config.tune.seeds} is for a search; elsewhere sweep them, as in -m seed=0,1,2")


def begun(directory: Path) -> list[Path]:
    """The folders of the runs that it holds."""
    return [place for place in (directory, *sorted(directory.glob("seed-*"))) if folder.holds_run(place)]


def planned(directory: Path, config: Config) -> dict[Path, int]:
    """The seed of each run that it is to have, by its folder."""
    seeds = range(config.seed, config.seed + config.tune.seeds)
    runs = {directory / f"seed-{seed}" if len(seeds) > 1 else directory: seed for seed in seeds}
    if other := [place for place in begun(directory) if place not in runs]:
        raise InputError(
            f"{other[0]} is no run of seed={config.seed} with tune.seeds={len(seeds)}; repeat the search as it was, "
            "or choose another hydra.sweep.dir"
        )
    return runs


def summary(directory: Path) -> dict[str, Any]:
    """That of its first run that has not finished, or else one with the means of the objectives."""
    summaries = [folder.read_summary(place) for place in begun(directory)] or [{}]
    unfinished = [own for own in summaries if own.get("status") != "finished"]
    if unfinished or len(summaries) == 1:
        return (unfinished or summaries)[0]
    return {"status": "finished", **{name: statistics.fmean(own[name] for own in summaries) for name in OBJECTIVES}}
