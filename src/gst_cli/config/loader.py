"""Hydra's loader, with the schema's defaults, and with no file of the user's passed over.

No other module touches Hydra's private API.
"""

import argparse
import contextlib
import copy
import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, cast

from hydra._internal import hydra as hydra_module
from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra._internal.config_repository import ConfigRepository, IConfigRepository
from hydra._internal.core_plugins.basic_sweeper import BasicSweeper
from hydra._internal.sources_registry import SourcesRegistry
from hydra._internal.utils import create_config_search_path, get_args_parser
from hydra.core.config_search_path import ConfigSearchPath
from hydra.core.default_element import ResultDefault
from hydra.core.override_parser.types import Override
from omegaconf import DictConfig, OmegaConf

from gst_cli.algos import registry
from gst_cli.base.errors import InputError
from gst_cli.config import keys, own_folder
from gst_cli.config.own_folder import OwnFolder

_OWN_PROVIDER = "command-line"  # Hydra's name for --config-dir


def argument_parser() -> argparse.ArgumentParser:
    return get_args_parser()


def grid(overrides: list[Override]) -> Iterator[Sequence[str]]:
    """The words of each job, in the order in which Hydra numbers them."""
    return itertools.chain(*BasicSweeper.split_arguments(overrides, None))


class _Repository(ConfigRepository):
    def __deepcopy__(self, memo: Any) -> "_Repository":
        """Each composition asks for one, and changes only which sources it has. Copying those is slow."""
        return copy.copy(self)


class Loader(ConfigLoaderImpl):
    @classmethod
    def of(cls, user_dir: Path | None) -> "Loader":
        search_path = create_config_search_path(str(own_folder.CONF_DIR))
        if user_dir:
            search_path.append(_OWN_PROVIDER, f"file://{user_dir}")
        return cls(search_path)

    def __init__(self, config_search_path: ConfigSearchPath) -> None:
        SourcesRegistry.instance().register(OwnFolder)
        places = config_search_path.get_path()
        if own := next((place for place in places if place.provider == _OWN_PROVIDER), None):
            own.path = f"{OwnFolder.scheme()}://{own.path.partition('://')[2]}"
            places.remove(own)
            places.insert([place.provider for place in places].index("main"), own)
        super().__init__(config_search_path)
        self.repository = _Repository(config_search_path)
        self._own = next((source for source in self.get_sources() if isinstance(source, OwnFolder)), None)

    def _compose_config_from_defaults_list(self, defaults: list[ResultDefault], repo: IConfigRepository) -> DictConfig:
        """Among the presets and their like, the user's come last, and so win."""
        if (own := self._own) is not None:
            places = [place for place, entry in enumerate(defaults) if own_folder.is_optional(entry.config_path or "")]
            entries = [defaults[place] for place in places]
            entries.sort(key=lambda entry: own.is_config(entry.config_path or ""))
            moved = dict(zip(places, entries, strict=True))
            defaults = [moved.get(place, entry) for place, entry in enumerate(defaults)]
        from_files = super()._compose_config_from_defaults_list(defaults, repo)
        algorithm = registry.find(name) if (name := OmegaConf.select(from_files, "algo.name")) else None
        return cast(DictConfig, OmegaConf.unsafe_merge(OmegaConf.create(keys.defaults(algorithm)), from_files))

    def load_configuration(self, config_name: str | None, *args: Any, **options: Any) -> DictConfig:
        composed = super().load_configuration(config_name, *args, **options)
        for group in own_folder.optional_groups() if self._own else ():
            assert self._own
            option = composed.hydra.runtime.choices.get(group)
            if option and not self._own.is_config(f"{group}/{option}"):
                used = {self._own.find(f"{other}/{option}") for other in own_folder.optional_groups()}
                used.add(self._own.find(config_name or ""))
                if stray := next((path for path in self._own.near_misses(group, option) if path not in used), None):
                    raise InputError(f"{stray} would be ignored; move it to {Path(self._own.path, group, option)}.yaml")
        return composed


@contextlib.contextmanager
def used_by_hydra() -> Iterator[None]:
    """`hydra.main` takes no loader. Its launchers hand the one that it makes on to their jobs."""
    vars(hydra_module)["ConfigLoaderImpl"] = Loader
    try:
        yield
    finally:
        vars(hydra_module)["ConfigLoaderImpl"] = ConfigLoaderImpl
