from functools import partial

import pandas as pd
import pytest

import xdcf
from xdcf.evaluation.harness import Outcome
from xdcf.experiments import reproduce
from xdcf.experiments.study import Run, Study, bar_chart, line_chart


def test_a_second_call_does_only_what_the_first_did_not_finish(tmp_path):
    (tmp_path / "input.csv").write_text("a")
    done = []

    def work(stop, run, threads):
        if run.seed == stop:
            raise KeyboardInterrupt
        done.append(run.seed)
        return Outcome(pd.DataFrame({"square": [run.seed**2]}), details={"seed": run.seed})

    def run(stop):
        study = Study([tmp_path], tmp_path / "out", jobs=1)
        study.require("The input", "input.csv")
        runs = [Run("MF", xdcf.MF(), (), seed) for seed in range(4)]
        return study.resume("squares", partial(work, stop), runs)["MF"]

    with pytest.raises(KeyboardInterrupt):
        run(stop=2)
    results = [(each.details["seed"], each.sums.square[0]) for each in run(stop=None)]
    assert results == [(0, 0), (1, 1), (2, 4), (3, 9)]
    assert done == [0, 1, 2, 3]
    (tmp_path / "input.csv").write_text("b")
    run(stop=None)
    assert done == [0, 1, 2, 3] * 2


def test_what_is_missing_is_named(tmp_path):
    with pytest.raises(xdcf.SettingError, match="tlmpm and dhcd"):
        reproduce("cbt", tmp_path)
    with pytest.raises(xdcf.DataError, match="no file or folder"):
        reproduce("tlmpm", tmp_path / "nowhere")
    with pytest.raises(xdcf.DataError, match=r"eachmovie.parquet or Vote.txt"):
        reproduce("tlmpm", tmp_path, tmp_path / "out")
    assert not list(tmp_path.iterdir())


def test_names_stay_text_in_plots(tmp_path):
    table = pd.DataFrame({"x": [1, 2], "y": [3, 4], "name": r"$\bad{$"})
    study = Study([], tmp_path)
    study.plot("lines", line_chart(table, "x", "y", "name", "name"))
    study.plot("bars", bar_chart(table.pivot(index="x", columns="name", values="y"), "y"))
    assert (tmp_path / "lines.png").read_bytes()[1:4] == b"PNG"


@pytest.mark.parametrize("name", ["data.csv", "results.txt", "data.png"])
def test_a_run_replaces_only_an_earlier_runs_files(tmp_path, name):
    table = pd.DataFrame({"x": [1, 2], "y": [3, 4], "name": "a"})

    def run(**options):
        study = Study([], tmp_path, show=len, **options)
        study.table("data", "The data", table)
        study.plot("data", bar_chart(table.pivot(index="x", columns="name", values="y"), "y"))

    (tmp_path / name).write_text("user,item,rating\nann,dune,5\n")
    with pytest.raises(xdcf.SettingError, match="force=True"):
        run()
    assert "ann" in (tmp_path / name).read_text()
    run(force=True)
    run()
    assert pd.read_csv(tmp_path / "data.csv").equals(table)
