"""curves.png: reward, compression and traffic against steps."""

import io
import math
from collections.abc import Sequence

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, PercentFormatter

from gst_cli.runs.logs import Row


def draw(rows: Sequence[Row], title: str, shift_step: int | None) -> bytes:
    figure = Figure(figsize=(7, 8), layout="constrained")
    reward, compression, traffic = figure.subplots(3, sharex=True)

    def plot(axes: Axes, column: str, label: str, style: str = "-", steps: str = "default") -> None:
        known = [row for row in rows if math.isfinite(row[column])]
        x, y = [row["step"] for row in known], [row[column] for row in known]
        axes.plot(x, y, style, label=label, markersize=4, drawstyle=steps)

    plot(reward, "episode_return", "training episodes")
    plot(reward, "eval_return", "evaluation", "o-")
    reward.set_ylabel("return")
    plot(compression, "compression_ratio", "compression ratio", steps="steps-post")
    plot(compression, "compression_avg", "its average so far", "--")
    plot(compression, "sparsity", "sparsity", steps="steps-post")
    compression.set(ylabel="compression", ylim=(-0.03, 1.03))
    compression.yaxis.set_major_formatter(PercentFormatter(1))
    plot(traffic, "sync_bytes", "sent")
    plot(traffic, "sync_bytes_dense", "as dense fp32", "--")
    traffic.set(ylabel="sync traffic", xlabel="steps", yscale="log" if rows[-1]["sync_bytes"] else "linear")
    traffic.yaxis.set_major_formatter(EngFormatter("B"))
    traffic.xaxis.set_major_formatter(EngFormatter(sep=""))
    for axes in figure.axes:
        if shift_step is not None:
            axes.axvline(shift_step, color="0.3", linestyle=":", label="phase shift" if axes is compression else None)
        axes.grid(alpha=0.3)
        axes.legend(frameon=False)
    figure.suptitle(title, parse_math=False)
    image = io.BytesIO()
    figure.savefig(image, format="png", dpi=120)
    return image.getvalue()
