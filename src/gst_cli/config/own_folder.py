"""The user's own config folder, as a source for Hydra: it reads files as people name and save them, or says why not."""

import functools
import itertools
import re
from collections.abc import Iterator
from pathlib import Path

import yaml
from hydra.core.object_type import ObjectType
from hydra.plugins.config_source import ConfigResult, ConfigSource
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from gst_cli.base.errors import InputError

_PACKAGE = Path(__file__).resolve().parents[1]
CONF_DIR = _PACKAGE / "conf" if (_PACKAGE / "conf").is_dir() else _PACKAGE.parents[1] / "conf"
PRIMARY = "config"
_SUFFIXES = (".yaml", ".yml")
_PREAMBLE = re.compile(r"\s*(#|---|%|$)")
_PACKAGE_LINE = re.compile(r"[-\s]*#\s*@package\s+(\S+)")


@functools.cache
def optional_groups() -> tuple[str, ...]:
    """Those whose option is named after other choices, and need not exist: the presets and their like."""
    defaults = yaml.safe_load((CONF_DIR / f"{PRIMARY}.yaml").read_bytes())["defaults"]
    keys = (key for entry in defaults if isinstance(entry, dict) for key in entry)
    return tuple(key.split()[-1].partition("@")[0] for key in keys if key.startswith("optional "))


def is_optional(config_path: str) -> bool:
    return config_path.rpartition("/")[0] in optional_groups()


def _files(directory: Path) -> list[Path]:
    return sorted(path for path in directory.iterdir() if path.is_file()) if directory.is_dir() else []


def _letters(name: str) -> str:
    return re.sub(r"[\W_]", "", re.sub(r"(\.(ya?ml|txt|json))+$", "", name.lower()))


def _read(path: Path) -> tuple[DictConfig, str | None]:
    """The settings, and the package that the comments above them name."""
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text; save it as UTF-8") from None
    try:
        if not isinstance(yaml.compose(text, yaml.SafeLoader), yaml.MappingNode | None):
            raise InputError(f"{path} must hold settings, as lines of key: value")
        settings = OmegaConf.create(text)
    except (yaml.YAMLError, OmegaConfBaseException) as error:
        problem = str(error).replace('in "<unicode string>", ', "at ").partition("full_key:")[0]
        raise InputError(f"{path} cannot be read as YAML: {' '.join(problem.split())}") from error
    assert isinstance(settings, DictConfig)
    preamble = itertools.takewhile(_PREAMBLE.match, text.splitlines())
    return settings, next((found[1] for line in preamble if (found := _PACKAGE_LINE.match(line))), None)


class OwnFolder(ConfigSource):
    @staticmethod
    def scheme() -> str:
        return "own"

    def find(self, config_path: str) -> Path | None:
        """The file of an option, in capitals or not, and with either ending."""
        wanted = Path(self.path, re.sub(r"\.ya?ml$", "", config_path))
        options = [path for path in _files(wanted.parent) if path.suffix.lower() in _SUFFIXES]
        exact = [path for path in options if path.stem == wanted.name]
        found = exact or [path for path in options if path.stem.lower() == wanted.name.lower()]
        if len(found) > 1:
            raise InputError(f"{found[0]} and {found[1]} are both {config_path}; keep one")
        return found[0] if found else None

    def near_misses(self, group: str, option: str) -> Iterator[Path]:
        """Files that were surely meant to be this option, but lie beside its place or are spelt otherwise."""
        root = Path(self.path)
        folders = [path for path in sorted(root.iterdir()) if _letters(path.name) in (_letters(group), f"{group}s")]
        for path in itertools.chain.from_iterable(map(_files, (root, *folders))):
            if _letters(path.name) == _letters(option) and not path.name.startswith((".", "_", "#")):
                yield path

    def available(self) -> bool:
        return self.is_group("")

    def is_group(self, config_path: str) -> bool:
        return Path(self.path, config_path).is_dir()

    def is_config(self, config_path: str) -> bool:
        return self.find(config_path) is not None

    def list(self, config_path: str, results_filter: ObjectType | None) -> list[str]:
        directory = Path(self.path, config_path)
        groups = {path.name for path in directory.iterdir() if path.is_dir() and path.name != "__pycache__"}
        options = {path.stem for path in _files(directory) if path.suffix.lower() in _SUFFIXES}
        return sorted({ObjectType.GROUP: groups, ObjectType.CONFIG: options, None: groups | options}[results_filter])

    def load_config(self, config_path: str) -> ConfigResult:
        path = self.find(config_path)
        assert path is not None
        if config_path == PRIMARY and path.read_bytes() != (CONF_DIR / f"{PRIMARY}.yaml").read_bytes():
            raise InputError(
                f"{path} would hide the built-in config; rename it, begin it with defaults: [{PRIMARY}, _self_], "
                "and choose it with --config-name"
            )
        settings, package = _read(path)
        header = {"package": package or ("_global_" if is_optional(config_path) else None)}
        return ConfigResult(provider=self.provider, path=self.full_path(), config=settings, header=header)
