"""The trained weights that `init=` names: where they lie, and what a run records of them."""

import dataclasses
import hashlib
import json
from pathlib import Path
from typing import Any, NamedTuple

from gst_cli.base.errors import InputError
from gst_cli.config.schema import Config
from gst_cli.policy import file as policy_file
from gst_cli.runs import folder, identity, settings
from gst_cli.runs.checkpoint import documents

PLAIN_WEIGHTS = "policy.safetensors"  # a language model's


class Start(NamedTuple):
    policy: Path
    checkpoint: Path | None  # the folder of a run's newest, which has the rest of its learner
    fingerprint: str  # of the weights
    lineage: str  # equal for the seeds of one experiment


def _lineage(policy: Path, taken: object) -> str | None:
    """`taken` says which of a run's weights these are."""
    try:
        values = settings.read(policy.parent)
    except ValueError:  # the policy lies in no run's folder
        return None
    own = identity.effective(values) | {"seed": None, identity.INIT: values.get(identity.LINEAGE)}
    return hashlib.sha256(json.dumps([own, taken], sort_keys=True).encode()).hexdigest()


def find(config: Config) -> Start:
    assert config.init
    path, name = Path(config.init), PLAIN_WEIGHTS if config.algo.task_kind == "text" else policy_file.FILE_NAME
    policy = path / name if path.is_dir() else path
    if not policy.is_file():
        problem = f"holds no {name}" if path.is_dir() else "does not exist"
        raise InputError(f"init={path} {problem}; give the folder of a run that has trained, or its {name}")
    checkpoint = None
    manifest: dict[str, Any] | None = next(documents.manifests(path / folder.CHECKPOINT), None)
    if manifest:
        checkpoint = documents.step_folder(path / folder.CHECKPOINT, manifest["step"])
        fingerprint, taken = manifest["tensors"]["sha256"], manifest["step"]
    else:
        with policy.open("rb") as file:
            fingerprint, taken = hashlib.file_digest(file, "sha256").hexdigest(), policy.name
    return Start(policy, checkpoint, fingerprint, _lineage(policy, taken) or fingerprint)


def _offset(config: Config, start: Start) -> tuple[float, ...] | None:
    """The weights know observations only as their own run centred them."""
    if config.algo.task_kind != "control":
        return config.env.offset
    offset = policy_file.load(start.policy).spaces.offset
    return () if offset is None else tuple(offset.tolist())


def recorded(config: Config) -> Config:
    """With what the run keeps of its source, which must be the one that it has recorded, if it has."""
    if not config.init:
        return config
    start = find(config)
    if config.finetune.fingerprint not in (None, start.fingerprint):
        raise InputError(
            f"the weights in init={config.init} changed before the run could take them; start it anew in another "
            "folder, from a copy if that run is still training"
        )
    finetune = dataclasses.replace(config.finetune, fingerprint=start.fingerprint, lineage=start.lineage)
    env = dataclasses.replace(config.env, offset=_offset(config, start))
    return dataclasses.replace(config, finetune=finetune, env=env)


def has_changed(config: Config) -> bool:
    """Whether other weights now lie where the run took its own from. If none do, it does not miss them."""
    try:
        return bool(config.init) and config.finetune.fingerprint not in (None, find(config).fingerprint)
    except InputError:
        return False
