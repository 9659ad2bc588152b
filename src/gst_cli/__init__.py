"""Deep reinforcement learning with compressed weights."""

import os
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from gst_cli.policy.file import Policy

__version__ = "0.1.0"
__all__ = ["load_policy"]


def load_policy(path: str | os.PathLike[str]) -> "Policy":
    """Load a policy.gst, or the one in a run's folder. The result maps NumPy observations to actions.

    A file that is missing, damaged or of a later format raises ValueError.
    """
    from gst_cli.policy import file  # late, so that the command line starts without PyTorch

    return file.load(path)
