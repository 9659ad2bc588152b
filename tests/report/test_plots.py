import matplotlib
import pytest

from gst_cli.report import looks, plots, results
from report.samples import DENSE, write_group


@pytest.fixture(autouse=True)
def _style():
    with matplotlib.rc_context(plots.STYLE):
        yield


def figure_of(name, root):
    return plots.figure_of(plots.PLOTS[name][1], results.analyse(root).tasks)


def legend(figure):
    return [text.get_text() for text in figure.legends[0].get_texts()]


def test_each_task_has_its_own_panel_with_the_mean_over_seeds(tmp_path):
    write_group(tmp_path, {"env.id": "A"}, [1.0, 3.0])
    write_group(tmp_path, {"env.id": "B"}, [50.0])
    first, second = figure_of("learning_curves", tmp_path).axes
    assert (first.get_title(), first.get_ylabel()) == ("A", "training return")
    assert first.lines[0].get_xydata().tolist() == [[10, 0.5], [20, 2]]
    assert (len(first.collections), len(second.collections)) == (1, 0)


def test_a_label_that_starts_with_an_underscore_stays_in_the_legend(tmp_path):
    write_group(tmp_path, {"gst.method": "_own"})
    assert legend(figure_of("compression", tmp_path)) == ["_own"]


@pytest.mark.parametrize("groups", [12, 20])
def test_named_groups_look_different_and_the_legend_is_clear_of_the_data(tmp_path, groups):
    write_group(tmp_path, DENSE)
    for number in range(groups):
        write_group(tmp_path, {"gst.prune.every_steps": 1000 + number})
    named = looks.choose(results.analyse(tmp_path).tasks.values())
    assert len({look[:2] for look in named.values()}) == len(named) == (13 if groups == 12 else 7)
    figure = figure_of("learning_curves", tmp_path)
    figure.draw_without_rendering()
    box = figure.legends[0].get_window_extent()
    assert not box.overlaps(figure.axes[0].get_tightbbox())
    assert 0 <= box.x0 < box.x1 <= figure.bbox.x1


def test_of_many_groups_dense_and_the_frontier_are_named(tmp_path):
    write_group(tmp_path, DENSE, [1.0], compression_avg=0.0)
    for number in range(15):
        write_group(
            tmp_path, {"gst.prune.every_steps": number}, [50.0 + number], compression_avg=0.5 if number else 0.9
        )
    texts = legend(figure_of("return_vs_compression", tmp_path))
    assert {"dense", "gst prune.every_steps=0", "gst prune.every_steps=14", "9 other groups"} <= set(texts)
