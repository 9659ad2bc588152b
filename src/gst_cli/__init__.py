"""Deep reinforcement learning with compressed weights."""

import os
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from gst_cli.policy.file import Policy

__version__ = "0.1.0"
__all__ = ["load_policy"]


def load_policy(path: str | os.PathLike[str] | bytes) -> "Policy":
    """Load a policy.gst, its bytes, or the one in a run's folder. The result maps NumPy observations to actions.

    It needs only NumPy. A file that is missing, damaged or of a later format raises ValueError.
    """
    from gst_cli.policy import file

    return file.decode(path) if isinstance(path, bytes) else file.load(path)
