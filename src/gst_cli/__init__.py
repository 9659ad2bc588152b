"""Deep reinforcement learning with compressed weights."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Literal, overload

if TYPE_CHECKING:
    from gst_cli.policy.file import Policy
    from gst_cli.policy.following import Follower

__version__ = "0.1.0"
__all__ = ["load_policy"]


@overload
def load_policy(path: str | os.PathLike[str] | bytes, *, follow: Literal[False] = False) -> "Policy": ...
@overload
def load_policy(path: str | os.PathLike[str], *, follow: Literal[True]) -> "Follower": ...
def load_policy(path: str | os.PathLike[str] | bytes, *, follow: bool = False) -> "Policy | Follower":
    """Load a policy.gst, its bytes, the one in a run's folder, or a store's newest. It maps observations to actions.

    With `follow`, it keeps up with the store. A policy that is missing, damaged or of a later format raises ValueError.
    """
    from gst_cli.base import bucket
    from gst_cli.base.errors import InputError
    from gst_cli.policy import file

    if isinstance(path, bytes):
        return file.decode(path)
    if follow or (bucket.is_store(path) and not Path(path, "policy.gst").is_file()):
        try:
            from gst_cli.policy.following import Follower
        except ModuleNotFoundError as error:
            raise InputError(f"a store needs gst-run's full install ({error}); NumPy alone loads a file") from error
        return Follower(path) if follow else Follower(path).policy
    return file.load(path)
