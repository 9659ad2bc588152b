"""Take up an Optuna search that has a storage. By itself the sweeper would start over, and number its jobs from 0."""

import itertools
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import yaml
from omegaconf import DictConfig, OmegaConf

from gst_cli.base.errors import InputError, require
from gst_cli.config.schema import Config
from gst_cli.runs import folder, resuming
from gst_cli.sweep import trial

_BY_NUMBER = "${hydra.job.num}"
_SEEDS = 2**32


class Remainder(NamedTuple):
    overrides: list[str]  # that make the sweeper run only what is left, each job in its own folder
    done: dict[Path, list[str]]  # the words of the jobs that need no more


def is_stored(hydra: DictConfig) -> bool:
    """Without a name, Optuna makes a new study each time."""
    subdir: Any = OmegaConf.to_container(hydra.sweep)
    return bool(hydra.sweeper.get("storage") and hydra.sweeper.get("study_name")) and subdir["subdir"] == _BY_NUMBER


def _earlier_jobs(directory: Path) -> dict[Path, list[str]]:
    places = sorted((path for path in directory.iterdir() if path.name.isdecimal()), key=lambda path: int(path.name))
    files = {place: runs[0] / folder.HYDRA / "overrides.yaml" for place in places if (runs := trial.begun(place))}
    return {place: yaml.safe_load(path.read_bytes()) if path.exists() else [] for place, path in files.items()}


def _words(params: Mapping[str, Any]) -> list[str]:
    return [f"{key}={value}" for key, value in params.items()]


def _first_match(choices: Iterable[Mapping[str, Any]], words: Sequence[str]) -> Mapping[str, Any] | None:
    return next((params for params in choices if params and set(_words(params)) <= set(words)), None)


def _study(sweeper: DictConfig) -> Any:
    optuna = require("optuna", "tuning", "hydra-optuna-sweeper")
    try:
        return optuna.load_study(study_name=sweeper.study_name, storage=sweeper.storage)
    except KeyError:
        return None
    except Exception as error:  # each database has errors of its own
        raise InputError(f"hydra.sweeper.storage cannot be opened: {' '.join(str(error).split())}") from error


def _is_done(directory: Path, words: list[str], config_of: Callable[..., Config]) -> bool:
    """Refuses a trial whose runs are of other settings."""
    runs = trial.planned(directory, config_of(words))
    to_do = [
        not folder.holds_run(place) or resuming.changes_to(place, config_of(words, seed))
        for place, seed in runs.items()
    ]
    return not any(to_do) and trial.summary(directory).get("status") == "finished"


def take_up(directory: Path, sweeper: DictConfig, config_of: Callable[..., Config]) -> Remainder | None:
    """Queue the trials that were cut short. `config_of` gives a trial's config under this sweep's other settings."""
    if not (study := _study(sweeper)) or not (trials := study.trials):
        return None
    told = [each.params for each in trials if each.state.name == "COMPLETE"]
    queued = [each.system_attrs.get("fixed_params", {}) for each in trials if each.state.name == "WAITING"]
    done, again = {}, {}
    for place, words in _earlier_jobs(directory).items():
        if (params := _first_match((each.params for each in trials), words)) is None:
            raise InputError(
                f"{place} holds no trial of the study {sweeper.study_name}; choose another hydra.sweep.dir"
            )
        if _is_done(place, _words(params), config_of) and params in told:
            told.remove(params)
            done[place] = words
        else:
            again[int(place.name)] = params

    taken = {*again, *(int(place.name) for place in done)}
    fresh = (number for number in itertools.count() if number not in taken)
    numbers = []  # of the folders, in the order in which the study hands out its trials
    for params in queued:
        number = next((number for number in again if again[number] == params and number not in numbers), None)
        numbers.append(next(fresh) if number is None else number)
    for number in [number for number in again if number not in numbers]:
        with warnings.catch_warnings(action="ignore"):  # Optuna 2 calls it experimental
            study.enqueue_trial(again[number])
        numbers.append(number)
    left = max(sweeper.n_trials - len(done), len(numbers) if again else 0)
    numbers += itertools.islice(fresh, max(left - len(numbers), 0))

    overrides = [
        f"hydra.sweeper.n_trials={left}",
        f"hydra.sweep.subdir='${{nth:{_BY_NUMBER},{numbers}}}'",
    ]
    if (seed := (sweeper.get("sampler") or {}).get("seed")) is not None:
        overrides.append(f"hydra.sweeper.sampler.seed={(seed + len(trials)) % _SEEDS}")  # or it would repeat its draws
    return Remainder(overrides, done)
