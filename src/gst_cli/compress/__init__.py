"""Tied and pruned layers, their optimiser and their accounting. Knows nothing of Hydra or RL."""

from typing import TYPE_CHECKING

__all__ = ["GST"]

if TYPE_CHECKING:
    from gst_cli.compress.library import GST
else:

    def __getattr__(name: str) -> type:
        if name != "GST":
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from gst_cli.compress.library import GST  # late, so that the command line starts without PyTorch

        return GST
