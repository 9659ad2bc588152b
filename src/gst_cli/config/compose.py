"""Compose the config as Hydra will, but before Hydra has written anything, and with errors that say what to do."""

import contextlib
import functools
import secrets
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, cast

import yaml
from hydra import version as hydra_version
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.types import Override
from hydra.core.utils import setup_globals
from hydra.errors import HydraException
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from gst_cli.base.errors import InputError, require, suggest
from gst_cli.base.files import home_path
from gst_cli.config import checks, keys, loader, overrides
from gst_cli.config.env import EnvConfig
from gst_cli.config.own_folder import CONF_DIR
from gst_cli.config.schema import Config

HYDRA_VERSION = "1.3"
_PLUGINS = {
    "hydra/launcher=ray": "hydra-ray-launcher",
    "hydra/launcher=submitit": "hydra-submitit-launcher",
    "hydra/sweeper=optuna": "hydra-optuna-sweeper",
}
_UNREADABLE = (HydraException, OmegaConfBaseException, yaml.YAMLError, ValueError, OSError)


@functools.cache
def _run_id() -> str:
    """Tells apart the folders of runs that start in the same second."""
    return secrets.token_hex(3)


def _nth(place: int, values: Sequence[Any]) -> Any:
    return values[place]


def register_resolvers() -> None:
    setup_globals()
    OmegaConf.register_new_resolver("run_id", _run_id, replace=True)
    OmegaConf.register_new_resolver("nth", _nth, replace=True)


def _unreadable(error: BaseException) -> InputError:
    text = str(error).partition("Config search path:")[0].partition("full_key:")[0]
    return InputError(f"the config cannot be composed: {' '.join(text.split())}")


def _plain(composed: DictConfig) -> dict[str, Any]:
    try:
        values = {key: composed[key] for key in composed if key != "hydra"}
        plain = {
            key: OmegaConf.to_object(value) if OmegaConf.is_config(value) else value for key, value in values.items()
        }
    except OmegaConfBaseException as error:
        raise _unreadable(error) from error
    return cast(dict[str, Any], plain)


def to_config(composed: DictConfig) -> Config:
    return checks.parse(_plain(composed))


class Composer:
    def __init__(self, config_name: str = "config", user_dir: str | None = None) -> None:
        hydra_version.setbase(HYDRA_VERSION)
        register_resolvers()
        if user_dir is not None and not Path(user_dir).is_dir():
            raise InputError(f"--config-dir {user_dir} is not a folder")
        self._loader = loader.Loader.of(None if user_dir is None else Path(user_dir).resolve())
        self._config_name = config_name
        self._ppo_needed: dict[tuple[str, ...], bool] = {}
        self.source = config_name, user_dir

    def tidy(self, words: Sequence[str]) -> list[Override]:
        """Parse overrides, and spell each group's option as its file does."""
        return [self._with_known_options(overrides.parse(word)) for word in words]

    def with_algorithm(self, parsed: list[Override]) -> list[Override]:
        """If nobody chose an algorithm and no task suits TD3, choose PPO."""
        of_task = [override for override in parsed if override.key_or_group.partition(".")[0] == "env"]
        if not of_task or any(override.key_or_group == "algo" for override in parsed):
            return parsed
        tasks = self._grid([override for override in of_task if not override.is_interval_sweep()])
        return [*parsed, overrides.parse("algo=ppo")] if all(map(self._needs_ppo, tasks)) else parsed

    def spelt(self, words: Sequence[str]) -> list[str]:
        """One job's words as Hydra must get them."""
        return [str(override.input_line) for override in self.with_algorithm(self.tidy(words))]

    def load(self, words: Sequence[str]) -> Config:
        return to_config(self.compose(self.spelt(words)))

    def _needs_ppo(self, words: Sequence[str]) -> bool:
        if (key := tuple(words)) not in self._ppo_needed:
            composed, self._ppo_needed[key] = self.compose(words), False
            if composed.hydra.runtime.choices.get("algo") == "td3":
                env = checks.validate(EnvConfig, _plain(composed)["env"], "env")
                self._ppo_needed[key] = _is_beyond_td3(env)
        return self._ppo_needed[key]

    def _grid(self, parsed: list[Override]) -> Iterator[Sequence[str]]:
        for override in parsed:
            override.config_loader = self._loader  # for glob(*)
            if override.is_sweep_override() and not override.is_discrete_sweep():
                raise InputError(f"{override.input_line} is not a grid; list the values, as in seed=0,1,2")
        return loader.grid(parsed)

    def _with_known_options(self, override: Override) -> Override:
        group = override.key_or_group
        options = self._loader.get_group_options(group) if "." not in group and group != "hydra" else []
        value = override.value()
        if not options or override.is_delete() or isinstance(value, dict | list):
            return override
        if override.is_sweep_override() and not override.is_choice_sweep():
            return override
        by_case = {option.lower(): option for option in options} | {option: option for option in options}
        chosen = []
        for given in override.sweep_string_iterator() if override.is_sweep_override() else [str(value)]:
            if (option := by_case.get(given) or by_case.get(given.lower())) is None:
                if plugin := _PLUGINS.get(f"{group}={given.partition('_')[0]}"):
                    require(f"hydra_plugins.{plugin.replace('-', '_')}", f"{group}={given}", plugin)
                advice = (
                    f" (for any Gymnasium task: env=gym env.id={given})" if group == "env" and "-v" in given else ""
                )
                raise InputError(f"{group}={given} is not known; {suggest(given, options)}{advice}")
            chosen.append(option)
        return overrides.parse(f"{override.get_key_element()}={','.join(chosen)}")

    def compose(self, words: Sequence[str], *, sweep: bool = False, numbered: int = 0) -> DictConfig:
        try:
            composed = self._loader.load_configuration(
                self._config_name, list(words), RunMode.MULTIRUN if sweep else RunMode.RUN
            )
        except InputError:
            raise
        except _UNREADABLE as error:
            raise self._explain(error, words) from error
        _check_recipe(composed)
        composed.hydra.job.num = composed.hydra.job.id = numbered
        HydraConfig.instance().set_config(composed)  # for ${hydra:…}
        return composed

    def _explain(self, error: BaseException, words: Sequence[str]) -> InputError:
        if "Could not find 'hydra/sweeper/optuna'" in str(error):
            require("hydra_plugins.hydra_optuna_sweeper", "tuning", "hydra-optuna-sweeper")
        for override in map(overrides.parse, words):
            key = override.key_or_group
            if f"Could not override '{key}'" in str(error) and not key.startswith("hydra"):
                if key.startswith("env.kwargs."):
                    return InputError(f"{key} is a new key, which Hydra takes with a plus: +{override.input_line}")
                return keys.unknown(key)
            if override.is_sweep_override() and "Ambiguous value" in str(error):
                return InputError(f"{override.input_line} has several values; add -m to sweep them, or [ ] for a list")
        return _unreadable(error)

    def jobs(self, parsed: Sequence[Override], composed: DictConfig) -> dict[Path, Config]:
        """The config of every job of a grid sweep, by its folder."""
        configs: dict[Path, Config] = {}
        for number, words in enumerate(self._grid([*self.listed(composed), *parsed])):
            own = [str(override.input_line) for override in self.with_algorithm(list(map(overrides.parse, words)))]
            job = self.compose(own, numbered=number)
            config, subdir = to_config(job), _resolved_path(job.hydra.sweep, "subdir")
            if configs.setdefault(subdir, config) is not config:
                raise InputError(f"two jobs would share the folder {subdir}; give each its own hydra.sweep.subdir")
        return configs

    def extreme_trials(self, parsed: Sequence[Override], composed: DictConfig) -> list[Config]:
        """Two that stand for the jobs that a sweeper will choose: every key at its first value, and at its last."""
        ends = []
        for override in (*self.listed(composed), *parsed):
            value: Any = override.value()
            if override.is_interval_sweep():
                values = [value.start, value.end]
            elif override.is_sweep_override():
                override.config_loader = self._loader
                values = list(override.sweep_string_iterator())
            else:
                ends.append([str(override.input_line)] * 2)
                continue
            ends.append([f"{override.get_key_element()}={values[end]}" for end in (0, -1)])
        return [to_config(self.compose([pair[end] for pair in ends])) for end in (0, 1)]

    def listed(self, composed: DictConfig) -> list[Override]:
        return self.tidy([f"{key}={value}" for key, value in (composed.hydra.sweeper.get("params") or {}).items()])


def _is_beyond_td3(env: EnvConfig) -> bool:
    """It needs continuous actions, and has no convolutions."""
    with contextlib.closing(env.make()) as task:
        return task.spaces.discrete or task.spaces.shows_images


def _check_recipe(composed: DictConfig) -> None:
    """The key only records what the group chose. Set in a user's file, it would change nothing but the record."""
    choices = composed.hydra.runtime.choices
    is_modern = choices.get("recipe") == "modern" and (CONF_DIR / "learner" / f"{choices.get('learner')}.yaml").exists()
    if "recipe" in choices and (named := composed.get("recipe")) != ("modern" if is_modern else "classic"):
        raise InputError(
            f"a config file sets recipe: {named}, but recipe is a group; choose it on the command line, or with "
            f"'override /recipe: {named}' in the file's defaults"
        )


def _resolved_path(section: DictConfig, key: str) -> Path:
    try:
        return home_path(section[key])
    except OmegaConfBaseException as error:
        raise _unreadable(error) from error


def output_dir(composed: DictConfig, *, sweep: bool) -> Path:
    return _resolved_path(composed.hydra.sweep if sweep else composed.hydra.run, "dir")


def load(*words: str) -> Config:
    """The config that `gst-run WORDS…` would train with."""
    return Composer().load(words)


def value_set_by(word: str, key: str) -> Any:
    """What a group's option makes of a key, whatever the rest of the config is."""
    composer = Composer()
    return OmegaConf.select(composer.compose([str(composer.tidy([word])[0].input_line)]), key)
