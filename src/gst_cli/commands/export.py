"""`gst-run command=export path=RUN_DIR`: write the policy as ONNX and as plain safetensors, beside its file."""

from collections.abc import Sequence

from gst_cli import load_policy
from gst_cli.commands import options
from gst_cli.errors import InputError
from gst_cli.files import write_atomically


def main(words: Sequence[str]) -> None:
    path = options.existing_path(options.read(words, "command=export", ["path"]), "path", "command=export")
    policy = load_policy(path)
    from gst_cli.policy import export, file, graph

    source = path / file.FILE_NAME if path.is_dir() else path
    if source.suffix in (".onnx", ".safetensors"):
        raise InputError(f"exporting {source} would overwrite it; rename it to end in .gst")
    for suffix, data in {".onnx": graph.to_onnx(policy), ".safetensors": export.to_safetensors(policy)}.items():
        write_atomically(source.with_suffix(suffix), data)
        print(source.with_suffix(suffix))
