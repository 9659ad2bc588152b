"""Read any release's config from a run's folder, without checking it."""

from pathlib import Path
from typing import Any

import yaml
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from gst_cli.base import files
from gst_cli.base.files import DamagedFileError
from gst_cli.config import checks, keys
from gst_cli.runs import folder
from gst_cli.runs.checkpoint import documents
from gst_cli.runs.identity import ALGORITHM, METHOD, TASK, settings_of

RESOLVED = Path(folder.CHECKPOINT, documents.CONFIG)
COMPOSED = Path(folder.HYDRA, "config.yaml")
_REQUIRED = {TASK: str, ALGORITHM: str, METHOD: str, "seed": int}
_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)  # OmegaConf's own is too slow for a thousand files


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
        settings = settings_of(checks.with_customs(keys.completed(values)))
    except (yaml.YAMLError, OmegaConfBaseException, AssertionError, AttributeError, TypeError, RecursionError):
        raise DamagedFileError(path, "it cannot be read as a config") from None
    for key, kind in _REQUIRED.items():
        if not isinstance(settings.get(key), kind):
            raise DamagedFileError(path, f"it has no valid {key}")
    return settings
