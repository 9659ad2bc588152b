"""`gst-run command=pull store=URL path=MODEL_DIR`: create a Hugging Face folder, or bring it to the newest version."""

from collections.abc import Sequence

from gst_cli.base.bucket import Bucket
from gst_cli.base.errors import InputError, notify
from gst_cli.base.files import home_path
from gst_cli.cli import bars
from gst_cli.config import options


def main(words: Sequence[str]) -> None:
    given = options.read(words, "command=pull", ["store", "path"])
    if not {"path", "store"} <= given.keys():
        raise InputError("command=pull needs store=URL and path=MODEL_DIR")
    bucket, path = Bucket(given["store"]), home_path(given["path"])
    bucket.require_reachable()
    from gst_cli.policy import following
    from gst_cli.sync import PatchError
    from gst_cli.sync.store import mirror

    try:
        with bars.shown() as progress:
            version, route, has_config, description = mirror.pull(bucket, path, progress)
    except PatchError as error:
        raise InputError(str(error)) from None
    if following.is_policy(description):
        notify("these are a policy's bare tensors; to run it, give the store itself to load_policy or command=eval")
    elif not has_config and not (path / "config.json").exists():
        notify("the store has no config.json, which from_pretrained needs; a Publisher takes it from files=")
    if not route.steps:
        print(f"{path} is already at version {version}")
    else:
        start = f"version {route.base}" if route.base else f"the anchor of version {route.steps[0].number}"
        print(f"{path} is now at version {version}, from {start}")
