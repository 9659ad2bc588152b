"""`gst-run command=export path=RUN_DIR [format=c]`: write the policy as ONNX and plain safetensors, or as C."""

import re
import statistics
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import safetensors
from pydantic.dataclasses import dataclass

from gst_cli.base import bucket, files
from gst_cli.base.errors import InputError, notify
from gst_cli.base.fields import one_of
from gst_cli.cli import evaluate
from gst_cli.config import checks, options
from gst_cli.policy import export, exported, file, graph, observations
from gst_cli.policy.c import calibration, source
from gst_cli.policy.c.program import Program
from gst_cli.policy.runtime import Origin, Policy
from gst_cli.tasks import control
from gst_cli.training import scoring

_ONNX_OPENING = re.compile(rb"\x08.\x12\x07gst-run", re.DOTALL)  # the protobuf fields ir_version and producer_name
_METADATA = {"format_version", "env_id", "observation_shape", "action_shape"}
_INT8_KEYS = ("observations", *evaluate.TRIAL_KEYS)
_CALIBRATION_STEPS, _CALIBRATION_IMAGES = 2000, 200
_SMALL_LOSS = 0.03


@dataclass(frozen=True)
class _Settings:
    format: Annotated[str, one_of("onnx", "c")] = "onnx"
    dtype: Annotated[str, one_of("float", "int8")] = "float"
    expand: bool = False


def _is_our_onnx(path: Path) -> bool:
    return _ONNX_OPENING.match(files.head(path, 16)) is not None


def _is_our_safetensors(path: Path) -> bool:
    try:
        with safetensors.safe_open(path, "numpy") as opened:
            return set(opened.metadata() or ()) >= _METADATA
    except safetensors.SafetensorError:
        return False


_TARGETS = {
    "onnx": {".onnx": _is_our_onnx, ".safetensors": _is_our_safetensors},
    "c": {".c": source.is_untouched, ".h": source.is_untouched},
}


def _settings(given: dict[str, Any]) -> _Settings:
    settings = checks.validate(_Settings, {key: given[key] for key in ("format", "dtype", "expand") if key in given})
    if settings.dtype == "int8" and settings.format != "c":
        raise InputError("dtype=int8 needs format=c")
    if settings.expand and settings.format != "onnx":
        raise InputError("expand=true is for format=onnx; the C keeps its weights tied and pruned")
    if settings.dtype != "int8" and (unused := [key for key in _INT8_KEYS if key in given]):
        raise InputError(f"{unused[0]} is only for format=c dtype=int8; command=eval scores any other export")
    return settings


def _own_observations(policy: Policy, trial: Origin) -> np.ndarray:
    if trial.classes:
        images, _ = evaluate.images_for(trial, policy.spaces).training_batch(0, _CALIBRATION_IMAGES, trial.seed)
        return images.reshape(len(images), -1)
    count = _CALIBRATION_IMAGES if policy.architecture.network.takes_images else _CALIBRATION_STEPS
    with evaluate.task_for(trial, policy.spaces) as task:
        return scoring.observe(policy, task, trial, count)


def _mean_return(program: Program, trial: Origin) -> float:
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "policy.c")).write_bytes(source.code(program))
        compiled = exported.Compiled(path)
    return statistics.fmean(evaluate.score(compiled, trial, compiled.spaces).returns)


def _quantised(policy: Policy, given: dict[str, Any]) -> tuple[Program, list[str]]:
    """With the lines that report on it."""
    if not (is_scored := str(given.get("eval.episodes")) != "0"):
        del given["eval.episodes"]
    trial, seen = evaluate.trial_for(policy, given), None
    if "observations" in given:
        seen = observations.read(files.home_path(given["observations"]), policy.spaces)
    try:
        if is_scored:
            exported.compiler()
        seen = _own_observations(policy, trial) if seen is None else seen
        before = _mean_return(Program(policy), trial) if is_scored else None
    except InputError as error:
        raise InputError(f"{error}. With observations=FILE eval.episodes=0, int8 needs no task or compiler") from error
    program = Program(policy, calibration.input_ranges(policy, seen))
    report = [f"calibrated on {len(seen):,} observations"]
    if before is not None:
        after = _mean_return(program, trial)
        measure, unit = ("accuracy", "image") if trial.classes else ("return", "episode")
        figures = f"{before:.6g} before ({policy.precision}), {after:.6g} after (int8)"
        report.append(
            f"{measure} of the compiled C over {trial.eval_episodes} {unit}{'s' * (trial.eval_episodes > 1)}: {figures}"
        )
        if after < before - _SMALL_LOSS * abs(before):
            notify("int8 scored lower; check with more eval.episodes, calibrate on other observations, or keep floats")
    return program, report


def main(words: Sequence[str]) -> None:
    given = options.read(words, "command=export", ("path", "format", "dtype", "expand", *_INT8_KEYS))
    settings = _settings(given)
    if bucket.is_url(str(given.get("path"))):
        raise InputError(
            f"path={given['path']} is a URL, but an export needs a run's folder or a {file.FILE_NAME} file"
        )
    path = file.locate(options.existing_path(given, "path", "command=export"))
    policy, guards = file.load(path), _TARGETS[settings.format]
    if path.suffix.lower() in guards:
        raise InputError(f"exporting {path} would overwrite it; rename it to end in .gst")
    targets = [path.with_suffix(suffix) for suffix in guards]
    for target in targets:
        advice = f"move it away, or export a copy of {path.name} that has another name"
        files.require_ours(target, guards[target.suffix], advice)
    if settings.dtype == "int8" and not ("observations" in given and str(given.get("eval.episodes")) == "0"):
        control.require_trusted(policy.origin.env_id, policy.origin.env_options, path, given)
    report: list[str] = []
    if settings.format == "onnx":
        contents = graph.to_onnx(policy, expand=settings.expand), export.to_safetensors(policy)
    else:
        program, report = _quantised(policy, given) if settings.dtype == "int8" else (Program(policy), [])
        contents, needs = (source.code(program), source.header(program)), source.footprint(program)
        report.insert(0, f"{program.precision} weights: about {needs.flash:,} bytes of flash and {needs.ram:,} of RAM")
    files.write_together(dict(zip(targets, contents, strict=True)))
    print(*targets, *report, sep="\n")
