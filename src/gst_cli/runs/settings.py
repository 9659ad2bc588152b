"""A run's config by dotted key, and which of its keys bear on the result."""

import functools
import json
from collections.abc import Hashable, Mapping
from pathlib import Path
from typing import Any

import yaml
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from gst_cli.base import files
from gst_cli.base.files import DamagedFileError
from gst_cli.config import checks
from gst_cli.runs import folder
from gst_cli.runs.checkpoint import documents

RESOLVED = Path(folder.CHECKPOINT, documents.CONFIG)
COMPOSED = Path(folder.HYDRA, "config.yaml")
TASK, ALGORITHM, METHOD = "env.id", "algo.name", "gst.method"
Settings = Mapping[str, Any]
Identity = frozenset[tuple[str, Hashable]]

_REQUIRED = {TASK: str, ALGORITHM: str, METHOD: str, "seed": int}
_NO_EFFECT = {"seed", "log.", "checkpoint.", "eval.every_steps", "ray.address"}
# A key, or a section with its dot → the key that decides whether it is used, and the values under which it is.
_USED_IF = {
    "gst.block": (METHOD, ("gst", "circulant")),
    **{f"gst.{network}.block": (METHOD, ("gst", "circulant")) for network in ("actor", "critic")},
    **{f"gst.{network}.max_sparsity": (METHOD, ("gst", "iterative")) for network in ("actor", "critic")},
    "gst.conversion": (METHOD, ("gst", "circulant")),
    "gst.s_shift": (METHOD, ("gst",)),
    "gst.layers.": (METHOD, ("gst", "circulant", "iterative")),
    "gst.prune.": (METHOD, ("gst", "iterative")),
    "gst.prune.end_step": ("gst.prune.schedule", ("cubic",)),
    "gst.prune.earliest_step": ("gst.prune.schedule", ("reward",)),
    "gst.prune.step": ("gst.prune.schedule", ("reward",)),
    "gst.prune.window_episodes": ("gst.prune.schedule", ("reward",)),
    "sync.keep": ("sync.mode", ("topk", "layerwise")),
    "sync.threshold": ("sync.mode", ("threshold", "adaptive")),
    "sync.error_feedback": ("sync.mode", ("topk", "layerwise", "threshold", "adaptive", "sign", "quantize")),
    "env.data_dir": (ALGORITHM, ("supervised",)),
}
_DEFAULTS = checks.defaults()
_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)  # OmegaConf's own is too slow for a thousand files


def _hashable(value: Any) -> Hashable:
    """Hydra keeps `steps=1e6` as a float, where the resolved config has a whole number."""
    if isinstance(value, list):
        return tuple(map(_hashable, value))
    if isinstance(value, float):
        return int(value) if value.is_integer() and abs(value) < 2**53 else value
    return value if isinstance(value, str | int | None) else json.dumps(value, sort_keys=True)


def _read_composed(path: Path) -> Any:
    data = files.read_at_most(path, documents.MAX_BYTES)
    values = yaml.load(data, _LOADER)
    return OmegaConf.to_object(OmegaConf.create(values)) if b"${" in data else values


def read(directory: Path) -> dict[str, Any]:
    """The resolved config is the truth after a resume, but users delete checkpoint/ to save space."""
    name = next((name for name in (RESOLVED, COMPOSED) if (directory / name).exists()), None)
    if name is None:
        raise ValueError(f"it has neither {RESOLVED} nor {COMPOSED}")
    path = directory / name
    try:
        values = documents.read(path) if name == RESOLVED else _read_composed(path)
        given = checks.flatten(checks.with_customs(values))
        known = _DEFAULTS | checks.algorithm_defaults(given.get(ALGORITHM)) | given
        settings = {key: _hashable(value) for key, value in known.items()}
    except (yaml.YAMLError, OmegaConfBaseException, AssertionError, AttributeError, TypeError, RecursionError):
        raise DamagedFileError(path, "it cannot be read as a config") from None
    for key, kind in _REQUIRED.items():
        if not isinstance(settings.get(key), kind):
            raise DamagedFileError(path, f"it has no valid {key}")
    return settings


@functools.cache
def _names(key: str) -> list[str]:
    """The key, and the sections that hold it."""
    return [key, *(key[: end + 1] for end, sign in enumerate(key) if sign == ".")]


def matters(key: str, settings: Settings) -> bool:
    """Whether a run with these settings could have come out otherwise with another value for the key."""
    if not _NO_EFFECT.isdisjoint(_names(key)):
        return False
    if key.startswith("sync.link.") and settings.get("sync.mode") == "none":
        return False
    return all(settings.get(owner) in users for owner, users in filter(None, map(_USED_IF.get, _names(key))))


def effective(settings: Settings) -> dict[str, Any]:
    """Without nulls, and without the keys that make no difference."""
    return {key: value for key, value in settings.items() if value is not None and matters(key, settings)}


def identity(settings: Settings, *, only: str = "", without: str | None = None) -> Identity:
    """Equal for equal settings. `only` and `without` are prefixes of keys."""
    return frozenset(
        item for item in settings.items() if item[0].startswith(only) and not (without and item[0].startswith(without))
    )
