"""`gst-run command=export path=RUN_DIR`: write the policy as ONNX and as plain safetensors, beside its file."""

import re
from collections.abc import Sequence
from pathlib import Path

import safetensors

from gst_cli import load_policy
from gst_cli.base import files
from gst_cli.base.errors import InputError
from gst_cli.config import options

_ONNX_OPENING = re.compile(rb"\x08.\x12\x07gst-run", re.DOTALL)  # the protobuf fields ir_version and producer_name
_METADATA = {"format_version", "env_id", "observation_shape", "action_shape"}


def _is_our_onnx(path: Path) -> bool:
    return _ONNX_OPENING.match(files.head(path, 16)) is not None


def _is_our_safetensors(path: Path) -> bool:
    try:
        with safetensors.safe_open(path, "numpy") as file:
            return set(file.metadata() or ()) >= _METADATA
    except safetensors.SafetensorError:
        return False


def main(words: Sequence[str]) -> None:
    path = options.existing_path(options.read(words, "command=export", ["path"]), "path", "command=export")
    policy = load_policy(path)
    from gst_cli.policy import export, file, graph

    source = path / file.FILE_NAME if path.is_dir() else path
    if source.suffix in (".onnx", ".safetensors"):
        raise InputError(f"exporting {source} would overwrite it; rename it to end in .gst")
    onnx, weights = source.with_suffix(".onnx"), source.with_suffix(".safetensors")
    advice = f"move it away, or export a copy of {source.name} that has another name"
    files.require_ours(onnx, _is_our_onnx, advice)
    files.require_ours(weights, _is_our_safetensors, advice)
    files.write_together({onnx: graph.to_onnx(policy), weights: export.to_safetensors(policy)})
    print(onnx, weights, sep="\n")
