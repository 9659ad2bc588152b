"""From the words of `gst-run -m experiment=NAME …` to the jobs that they ask for."""

import dataclasses
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from hydra.core.override_parser.types import Override, ValueType

from gst_cli.base.errors import InputError, suggest
from gst_cli.base.fields import Effect
from gst_cli.config import compose, overrides
from gst_cli.config.schema import Config
from gst_cli.papers import catalogue
from gst_cli.papers.catalogue import Block, Experiment
from gst_cli.runs import identity
from gst_cli.sweep.plan import Listed

_OWN_KEYS = ("experiment", "budget", "env", "arms", "seed", "dry_run")


@dataclass(frozen=True)
class Plan:
    experiment: Experiment
    budget: str
    jobs: dict[str, Listed]  # by ENV/ARM/SEED
    altered: dict[str, list[str]]  # by job: the keys in which it is not the table's own
    flags: list[str]  # that every job's command needs
    for_hydra: list[str]
    dry_run: bool


def _key(word: str) -> str:
    return word.partition("=")[0].lstrip("+~")


def _values(override: Override | None) -> list[str]:
    if override is None:
        return []
    if not override.is_sweep_override():
        value = override.value()
        values = [str(item) for item in value] if isinstance(value, list) else [override.get_value_element_as_str()]
    elif override.value_type in (ValueType.SIMPLE_CHOICE_SWEEP, ValueType.CHOICE_SWEEP, ValueType.RANGE_SWEEP):
        values = list(override.sweep_string_iterator())
    else:
        values = []
    if not values or override.is_delete():
        raise InputError(f"{override.input_line} must list one or more values")
    return list(dict.fromkeys(value.lower() for value in values))


def _chosen(key: str, given: Override | None, valid: Iterable[str], owner: str) -> list[str]:
    """Those that were named, in the table's order; or else all."""
    valid, named = list(dict.fromkeys(valid)), _values(given)
    for name in named:
        if name not in valid:
            raise InputError(f"{key}={name} is not in {owner}; {suggest(name, valid)}")
    return [name for name in valid if name in named or not named]


def _single(given: Override | None, default: str = "") -> str:
    value, *others = _values(given) or [default]
    if given and others:
        raise InputError(f"{given.input_line} has several values, but a command takes one")
    return value


def _seeds(given: Override | None) -> list[int]:
    for seed in _values(given):
        if not (seed.isascii() and seed.isdecimal() and int(seed) <= 2**62):
            raise InputError(f"seed={seed} is not valid: it must be a whole number from 0 to 2^62")
    return list(map(int, _values(given)))


def _check_shared(experiment: Experiment, shared: Sequence[Override]) -> None:
    """A setting for every job must leave the arms what their names say."""
    varied = {_key(word) for words in experiment.arms.values() for word in words}
    for override in shared:
        word = str(override.input_line)
        if override.is_sweep_override():
            raise InputError(f"{word} has several values, but an experiment sweeps only over env, arms and seed")
        if _key(word) in varied | {"gst.method", "sync.mode", "algo", "env.id", "tune"}:
            raise InputError(
                f"{word} would change what the arms of {experiment.name} stand for; choose among them with "
                "arms=A,B, or take their commands from dry_run=true into a sweep of your own"
            )


def _words(experiment: Experiment, block: Block, arm: str, shared: Sequence[Override]) -> list[str]:
    words = f"env={block.env}", *experiment.arms[arm], *block.settings, *(str(own.input_line) for own in shared)
    return list({_key(word): word for word in words}.values())


def _altered(config: Config, words: Sequence[str]) -> list[str]:
    """`words` are the table's own."""
    return identity.differences(dataclasses.replace(compose.load(*words), steps=config.steps), config, Effect.METHOD)


def plan(composer: compose.Composer, words: Sequence[str]) -> Plan:
    own = {_key(word): overrides.parse(word) for word in words if _key(word) in _OWN_KEYS}
    rest = composer.tidy([word for word in words if _key(word) not in _OWN_KEYS])
    for_hydra = [str(override.input_line) for override in rest if override.is_hydra_override()]
    shared = [override for override in rest if not override.is_hydra_override()]
    experiment = catalogue.load(_single(own["experiment"]))
    _check_shared(experiment, shared)
    for key in map(_key, for_hydra):
        if key.startswith(("hydra.sweep.subdir", "hydra.sweeper", "hydra/sweeper")):
            raise InputError(f"an experiment lists its own jobs, in folders named ENV/ARM/SEED, so it takes no {key}")
    config_name, user_dir = composer.source
    flags = [f"--config-name={config_name}"] * (config_name != "config") + [f"--config-dir={user_dir}"] * bool(user_dir)
    if (budget := _single(own.get("budget"), "desk")) not in experiment.budgets:
        raise InputError(f"budget={budget} is not known; {suggest(budget, experiment.budgets)}")
    if (dry_run := _single(own.get("dry_run"), "false")) not in ("true", "false"):
        raise InputError(f"dry_run={dry_run} must be true or false")

    blocks, owner = experiment.budgets[budget], f"{experiment.name} at budget={budget}"
    envs = _chosen("env", own.get("env"), (block.env for block in blocks), owner)
    pairs = [(block, arm) for block in blocks if block.env in envs for arm in block.arms or experiment.arms]
    arms = _chosen("arms", own.get("arms"), (arm for _, arm in pairs), owner)
    jobs, altered = {}, {}
    for block, arm in (pair for pair in pairs if pair[1] in arms):
        common = _words(experiment, block, arm, shared)
        config, may_differ = composer.load(common), shared or flags
        altered[block.env, arm] = _altered(config, _words(experiment, block, arm, [])) if may_differ else []
        for seed in _seeds(own.get("seed")) or range(block.seeds):
            jobs[block.env, seed, arm] = Listed([*common, f"seed={seed}"], dataclasses.replace(config, seed=seed))
    # Seed by seed, so that a sweep that is stopped early can already compare its arms.
    order = sorted(jobs, key=lambda job: (envs.index(job[0]), job[1]))
    listed = {f"{env}/{arm}/{seed}": jobs[env, seed, arm] for env, seed, arm in order}
    by_job = {f"{env}/{arm}/{seed}": altered[env, arm] for env, seed, arm in order}
    return Plan(experiment, budget, listed, by_job, flags, for_hydra, dry_run == "true")
