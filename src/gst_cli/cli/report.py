"""`gst-run command=report path=DIR [margin=0.05 score=last]`: tables and plots over the runs below a folder."""

from collections.abc import Sequence

from gst_cli.base.errors import InputError, notify
from gst_cli.config import options
from gst_cli.report import formats, output, results, runs, statistics, tables
from gst_cli.report.scores import Score


def main(words: Sequence[str]) -> None:
    given = options.read(words, "command=report", ["path", "margin", "score"])
    if "path" not in given:
        raise InputError("command=report needs path=DIR, the folder that holds the runs")
    path = options.existing_path(given, "path", "command=report")
    if not path.is_dir():
        raise InputError(f"path={path} is a file; give the folder that holds the runs")
    margin = given.get("margin", statistics.MARGIN)
    if type(margin) not in (int, float) or not 0 <= margin < 1:
        raise InputError(f"margin={margin} must be a share of the dense return from 0 to below 1, such as 0.05")
    report = results.analyse(path.absolute(), margin, Score.parse(given.get("score", "last")))
    output.write(output.contents(report), path / output.FOLDER)
    for run in report.runs:
        if run.status == runs.FINISHED and run.note:
            notify(formats.printable(f"run {run.name} is missing from the curves: {run.note}"))
    for task in report.unevenly_scored:
        notify(formats.printable(output.uneven(task)))
    if report.results:
        print(formats.plain(tables.readable(report)), end="\n\n")
    print(output.tally(report))
    print(formats.printable(str(path / output.FOLDER)))
