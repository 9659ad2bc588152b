"""The report's folder: report.md, and the tables and plots beside it."""

from collections.abc import Iterator, Mapping
from pathlib import Path

from gst_cli.base import files
from gst_cli.base.errors import InputError
from gst_cli.report import formats, plots, tables
from gst_cli.report.ownership import Ledger
from gst_cli.report.results import Report
from gst_cli.report.runs import FINISHED
from gst_cli.report.statistics import CONFIDENCE, MIN_SEEDS

FOLDER = "report"


def tally(report: Report) -> str:
    counted = sum(run.status == FINISHED for run in report.runs)
    return f"Runs: {len(report.runs):,} found, {counted:,} counted, {len(report.runs) - counted:,} left out."


def uneven(task: str) -> str:
    return f"the runs of {task} were evaluated at different steps, so their scores are not quite alike"


def _rule(report: Report) -> str:
    return (
        f"Brackets hold {CONFIDENCE:.0%} intervals over seeds: percentile bootstraps for the mean and the "
        f"interquartile mean (IQM) of the {report.score.label('return')}, which are too narrow with only a few seeds, "
        "and Welch's t interval for the difference from dense. "
        f"The margin is {100 * report.margin:g}% of the size of the dense mean. "
        'The verdict is "no drop" if the interval of the difference rules out a loss beyond the margin, and "drop" '
        f'if it holds only such losses. Otherwise, and with fewer than {MIN_SEEDS} seeds on either side, it is "too '
        'few seeds to tell". Average CR, traffic and wall time are means over seeds.'
    )


def _paragraphs(report: Report) -> Iterator[str]:
    yield from ("# Report", tally(report))
    if report.results:
        yield from (formats.markdown(tables.readable(report)), _rule(report))
        yield from (formats.markdown_text(f"Note: {uneven(task)}.") for task in report.unevenly_scored)
        yield "## Plots"
        yield f"Lines and points are means over seeds. Bands and bars are {CONFIDENCE:.0%} bootstrap intervals."
        yield "In the last plot a grey staircase joins the front: the groups that none beats in both return and CR."
        if len(report.tasks) > plots.MAX_PANELS:
            yield f"Only the first {plots.MAX_PANELS} of the {len(report.tasks)} tasks are drawn."
        for name, (caption, _) in plots.PLOTS.items():
            caption = caption.replace("Final return", report.score.label("return").capitalize())
            yield from (f"![{caption}]({name}.png)", f"{caption} ([PDF]({name}.pdf)).")
    for title, counted in (("Left out", False), ("Counted, but missing from the curves", True)):
        noted = [(run.name, run.status, run.note) for run in report.runs if run.note]
        if rows := [row for row in noted if (row[1] == FINISHED) == counted]:
            yield from (f"## {title}", formats.markdown([("run", "status", "reason"), *rows]))


def contents(report: Report) -> dict[str, bytes]:
    """By file name."""
    heading = f"% Needs \\usepackage{{booktabs}}.\n% {_rule(report)}\n"
    texts = {
        "report.md": "\n\n".join(_paragraphs(report)) + "\n",
        "table.tex": heading + formats.latex(tables.readable(report)),
        "table.csv": formats.comma_separated(tables.of_groups(report)),
        "runs.csv": formats.comma_separated(tables.of_runs(report)),
    }
    # A folder's name need not be valid Unicode.
    return {name: text.encode(errors="backslashreplace") for name, text in texts.items()} | plots.draw(report.tasks)


def write(made: Mapping[str, bytes], directory: Path) -> None:
    """Touches no file but those that an earlier report wrote. If another is in the way, nothing is written."""
    try:
        directory.mkdir(exist_ok=True)
        ledger = Ledger(directory)
        for name in made:
            files.require_ours(directory / name, ledger.is_ours)
        undrawn = {f"{name}.{suffix}" for name in plots.PLOTS for suffix in plots.SUFFIXES} - set(made)
        stale = [directory / name for name in undrawn if ledger.is_ours(directory / name)]
        ledger.expect(made)
        files.write_together({directory / name: data for name, data in made.items()})
        for path in stale:
            path.unlink()
        ledger.settle(made)
    except OSError as error:
        raise InputError(f"the report cannot be written to {directory}: {error.strerror}") from error
