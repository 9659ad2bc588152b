import csv
import shutil
import subprocess
import sys

import pytest

from gst_cli.base.errors import InputError
from gst_cli.cli import report as command
from gst_cli.report import output
from harness import TESTS, contents
from report.samples import DENSE, write_group, write_run

TASK = "=a|b_c 5% $\\frac$"
PLOTS = ("learning_curves", "compression", "return_vs_compression")
TEXTS = {"report.md", "table.tex", "table.csv", "runs.csv", ".written.json"}
WITHOUT_TORCH = "import sys; from gst_cli import cli; cli.main(); assert 'torch' not in sys.modules"


def table(path):
    with path.open(newline="") as file:
        return list(csv.DictReader(file))


@pytest.fixture(scope="module")
def reported(tmp_path_factory):
    root = tmp_path_factory.mktemp("runs")
    write_group(root, DENSE | {"env.id": TASK}, [-101.0, -100.0, -99.0], compression_avg=0.0)
    write_group(root, {"env.id": TASK}, [-111.0, -110.0, -109.0])
    write_run(root / "@lost\udcff", {"env.id": TASK}, seed=3, status="failed", error="a|b\n<c>")
    words = [sys.executable, "-c", WITHOUT_TORCH, "command=report", f"path={root}"]
    process = subprocess.run(words, capture_output=True, text=True, check=False)
    assert (process.returncode, process.stderr) == (0, "")
    return root / "report", process.stdout


def test_the_command_prints_the_table_and_its_folder(reported):
    folder, printed = reported
    *_, row, _, tally, last = printed.splitlines()
    assert " ".join(row.split()) == (
        f"{TASK} gst 3 of 4 -110 [-111, -109] -110 [-111, -109] -10 [-12, -8] drop 60.0% 12,000 2.5 MB 1.5 min"
    )
    assert (tally, last) == ("Runs: 7 found, 6 counted, 1 left out.", str(folder))


def test_the_page_links_every_plot_and_lists_what_was_left_out(reported):
    folder, _ = reported
    images = {f"{name}.{suffix}" for name in PLOTS for suffix in ("png", "pdf")}
    assert {path.name for path in folder.iterdir()} == TEXTS | images
    page = (folder / "report.md").read_text()
    assert all(f"({name})" in page for name in images)
    assert r"| failed | a\|b\\n&lt;c&gt; |" in page
    assert r"=a\textbar{}b\_c 5\% \$\textbackslash{}frac\$" in (folder / "table.tex").read_text()


def test_the_csv_files_hold_full_numbers_and_harmless_names(reported):
    folder, _ = reported
    dense, gst = table(folder / "table.csv")
    assert (dense["task"], dense["difference"], dense["format_version"]) == (f"'{TASK}", "", "1")
    assert (gst["seeds"], gst["return_mean"], gst["baseline"]) == ("3", "-110.0", "dense")
    assert float(gst["difference_low"]) == pytest.approx(-12.26695793, abs=1e-7)
    runs = table(folder / "runs.csv")
    assert [run["status"] for run in runs] == ["finished"] * 6 + ["failed"]
    assert runs[-1]["run"].startswith("'@lost")


def test_pdf_plots_embed_truetype_fonts(reported):
    data = (reported[0] / "compression.pdf").read_bytes()
    assert b"/FontFile2" in data
    assert b"/Type3" not in data


def test_a_rerun_gives_the_same_bytes_and_keeps_other_files(reported):
    folder, _ = reported
    notes = folder / "notes.txt"
    notes.write_text("mine")
    before = contents(folder.parent)
    (folder / "table.csv").unlink()
    command.main([f"path={folder.parent}"])
    assert contents(folder.parent) == before
    notes.unlink()


def test_the_margin_decides_the_verdict(tmp_path, monkeypatch):
    monkeypatch.setattr("gst_cli.report.plots.draw", lambda tasks: {})
    write_group(tmp_path, DENSE, [99.0, 100.0, 101.0])
    write_group(tmp_path, None, [89.0, 90.0, 91.0])
    command.main([f"path={tmp_path}", "margin=0.2"])
    assert table(tmp_path / "report/table.csv")[1]["verdict"] == "no drop"


def test_with_nothing_finished_the_runs_are_listed_and_old_plots_go(tmp_path):
    write_run(tmp_path, status="interrupted")
    output.write({"compression.png": b"an earlier plot"}, tmp_path / "report")
    command.main([f"path={tmp_path}"])
    assert {path.name for path in (tmp_path / "report").iterdir()} == TEXTS
    assert "| . | interrupted |" in (tmp_path / "report/report.md").read_text()


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ([], "needs path=DIR"),
        (["path=nowhere"], "does not exist"),
        (["path=summary.json"], "is a file"),
        (["path=.", "margn=0.1"], "did you mean margin"),
        *((["path=.", f"margin={bad}"], "must be a share") for bad in ("5", "5%", "-0.1", "nan", "false")),
        (["path=."], "cannot be written"),
    ],
)
def test_bad_input_is_refused_with_advice(tmp_path, monkeypatch, words, message):
    (write_run(tmp_path, status="failed") / "report").touch()
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match=message):
        command.main(words)


@pytest.mark.parametrize("name", ["report.md", "table.tex", "table.csv", "compression.png"])
@pytest.mark.parametrize("is_edited", [False, True])
def test_a_file_that_the_user_wrote_or_edited_stops_the_report(reported, tmp_path, name, is_edited):
    made = {path.name: data for path, data in contents(reported[0]).items() if path.name != ".written.json"}
    if is_edited:
        output.write(made, tmp_path)
    with (tmp_path / name).open("ab") as file:
        file.write(b"# Report\n\nMine, by Matplotlib.\n")
    before = contents(tmp_path)
    with pytest.raises(InputError, match=f"{name} would be overwritten"):
        output.write(dict.fromkeys(made, b"new"), tmp_path)
    assert contents(tmp_path) == before


def test_a_report_without_a_ledger_is_known_by_its_content(reported, tmp_path):
    folder = shutil.copytree(reported[0], tmp_path / "report")
    (folder / ".written.json").unlink()
    for name in ("scores.csv", "curves.csv"):
        shutil.copy(TESTS / "fixtures/scores-v1" / name, folder)
    output.write({path.name: b"new" for path in folder.iterdir()}, folder)
    assert [path.read_bytes() for path in folder.glob("[!.]*")] == [b"new"] * 12


def test_a_users_plot_is_not_taken_for_a_stale_one(tmp_path):
    (tmp_path / "compression.png").write_bytes(b"Matplotlib")
    output.write({"report.md": b"no plots"}, tmp_path)
    assert (tmp_path / "compression.png").read_bytes() == b"Matplotlib"


def test_a_run_without_curves_is_named_on_the_terminal(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("gst_cli.report.plots.draw", lambda tasks: {})
    (write_run(tmp_path / "mine") / "metrics.csv").write_text("step", encoding="utf-16")
    command.main([f"path={tmp_path}"])
    assert "run mine is missing from the curves: metrics.csv is not UTF-8" in capsys.readouterr().err
