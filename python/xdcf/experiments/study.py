"""One run of a paper's protocol: its data files, fits that resume, and its tables and figures."""

import math
import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from hashlib import file_digest, sha256
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd
from matplotlib import rc_context
from matplotlib.figure import Figure

from xdcf.errors import DataError, SettingError
from xdcf.evaluation.comparison import Comparison, comparison_of
from xdcf.evaluation.harness import Outcome
from xdcf.evaluation.pool import WORTH_PROCESSES, Work, pool
from xdcf.evaluation.uncertainty import Arms
from xdcf.output_files import draft_of, replacing
from xdcf.runtime import progress

# The fields of an outcome that are kept beside its sums, as JSON in the Parquet file.
_KEPT = ("fit_seconds", "losses", "details")
_PAPERS = ("tlmpm", "dhcd")
_MARKERS = "osD^vPX*<>"


class Run(NamedTuple):
    """One fit of a protocol. Its ``repr`` identifies it among those of an earlier call."""

    name: str  # in the tables
    model: Any
    split: tuple[Any, ...]  # which the protocol makes, or looks up, from this key
    seed: int = 0

    def with_settings(self, **settings: Any) -> "Run":
        return self._replace(model=self.model.clone().set_params(**settings))


@dataclass
class Study:
    """One call of ``reproduce``."""

    data: list[Path]  # folders, or files
    folder: Path
    quick: bool = False
    jobs: int | None = None
    show: Callable[[str], object] = print
    force: bool = False
    tables: dict[str, pd.DataFrame] = field(default_factory=dict, init=False)
    _text: list[str] = field(default_factory=list, init=False)
    _inputs: set[str] = field(default_factory=set, init=False)

    def find(self, *names: str) -> Path | None:
        """The first of these files that is among the data, in a folder or one folder below it."""
        for name in names:
            for path in self.data:
                places = [path / name, *sorted(path.glob(f"*/{name}"))] if path.is_dir() else [path]
                for place in places:
                    if place.name == name and place.is_file():
                        return self.using(place)
        return None

    def require(self, what: str, *names: str) -> Path:
        if (found := self.find(*names)) is None:
            where = ", ".join(map(str, self.data))
            raise DataError(f"{what} is not in {where}. Put it there as {' or '.join(names)}.")
        return found

    def using(self, path: Path) -> Path:
        """Declare an input, so that results kept from other data are not taken for its own."""
        with path.open("rb") as file:
            self._inputs.add(file_digest(file, "sha256").hexdigest())
        return path

    def resume(self, label: str, work: Work, runs: Sequence[Run], small: bool = False) -> Arms:
        """``work(run, threads)`` for each run, unless an earlier call kept its outcome; by name."""
        keys = [repr((run, self.quick, sorted(self._inputs))).encode() for run in runs]
        paths = [self._path(f"fits/{label}-{sha256(key).hexdigest()[:20]}.parquet") for key in keys]
        todo = {path: run for path, run in zip(paths, runs, strict=True) if not path.exists()}
        rows = 0 if small else WORTH_PROCESSES
        with pool(work, fits=len(todo), rows=rows, jobs=self.jobs, client=None) as runner:
            done = progress(runner(list(todo.values())), label, len(todo))
            for outcome, path in zip(done, todo, strict=True):
                outcome.sums.attrs = {name: getattr(outcome, name) for name in _KEPT}
                with draft_of(path) as draft:
                    outcome.sums.to_parquet(draft)
        arms: dict[str, list[Outcome]] = {}
        for run, sums in zip(runs, map(pd.read_parquet, paths), strict=True):
            kept = {name: sums.attrs.pop(name) for name in _KEPT}
            arms.setdefault(run.name, []).append(Outcome(sums, **kept))
        return arms

    def note(self, text: str) -> None:
        """Show a paragraph, and add it to ``results.txt``."""
        self.show(text + "\n")
        self._text.append(text)
        ours = self.force or (self.folder / "fits").is_dir()
        with replacing(self._path("results.txt"), "results", force=ours) as file:
            file.write(("\n\n".join(self._text) + "\n").encode())
        (self.folder / "fits").mkdir(exist_ok=True)

    def table(self, name: str, title: str, table: pd.DataFrame, shown: Any = None) -> None:
        """Write ``name``.csv, and show the table, or ``shown`` if that reads better."""
        self._save_table(name, table)
        if shown is None:
            shown = table.to_string(index=False, float_format="{:.4f}".format, na_rep="")
        self.note(f"{title}\n{shown}")

    def compare(self, name: str, title: str, arms: Arms) -> Comparison:
        """A comparison's table, and beside it ``name``-tests.csv with every pair's tests."""
        found = comparison_of(arms)
        self.table(name, title, found.table, found)
        self._save_table(f"{name}-tests", found.tests)
        return found

    def plot(self, name: str, figure: Any) -> None:
        with replacing(self._path(f"{name}.png"), "picture", force=self.force) as file:
            figure.savefig(file, format="png", dpi=130)

    def _save_table(self, name: str, table: pd.DataFrame) -> None:
        """An earlier run's table is told from other data by its header."""
        self.tables[name], path = table, self._path(f"{name}.csv")
        content, ours = table.to_csv(index=False).encode(), self.force
        with suppress(OSError), path.open("rb") as earlier:
            ours |= earlier.readline(len(content)) == content.splitlines(keepends=True)[0]
        with replacing(path, "results", force=ours) as file:
            file.write(content)

    def _path(self, name: str) -> Path:
        path = self.folder / name
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise SettingError(f"Cannot write to {self.folder}: {error.strerror}.") from error
        return path


@rc_context({"text.parse_math": False})
def line_chart(
    table: pd.DataFrame, x: str, y: str, line: str, panel: str | None = None, log_x: bool = False
) -> Figure:
    """``y`` against ``x``: one line for each value of ``line``, one panel for each of ``panel``.

    Columns ``low`` and ``high``, if there are any, are drawn as a band.
    """
    panels: list[Any] = list(table.groupby(panel, sort=False)) if panel else [("", table)]
    columns = min(3, len(panels))
    rows = math.ceil(len(panels) / columns)
    figure = Figure((3.6 * columns + 2.6, 3.2 * rows), layout="constrained")
    names, handles = list(table[line].unique()), {}
    for place, (title, part) in enumerate(panels, 1):
        axes = figure.add_subplot(rows, columns, place, title=title, xlabel=x, ylabel=y)
        for name, points in part.groupby(line, sort=False):
            at = names.index(name)
            marker = _MARKERS[at % len(_MARKERS)] if len(points) <= 20 else ""
            (handles[name],) = axes.plot(points[x], points[y], f"C{at % 10}", marker=marker, ms=4)
            if "low" in points:
                band = points["low"], points["high"]
                axes.fill_between(points[x], *band, color=f"C{at % 10}", alpha=0.12, linewidth=0)
        if log_x:
            axes.set_xscale("log")
            axes.minorticks_off()
        if len(ticks := part[x].unique()) <= 10:
            axes.set_xticks(ticks, [f"{tick:g}" for tick in ticks])
        axes.spines[["top", "right"]].set_visible(False)
    figure.legend(handles.values(), map(str, handles), loc="outside right upper", frameon=False)
    return figure


@rc_context({"text.parse_math": False})
def bar_chart(heights: pd.DataFrame, label: str) -> Figure:
    """A group of bars for each row, with one bar for each column."""
    figure = Figure((6.4, 3.2), layout="constrained")
    axes = heights.plot.bar(ax=figure.add_subplot(), ylabel=label, rot=0, width=0.8, legend=False)
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside right upper", frameon=False)
    return figure


def reproduce(
    paper: str,
    data: str | os.PathLike[str] | Sequence[str | os.PathLike[str]],
    out: str | os.PathLike[str] | None = None,
    *,
    quick: bool = False,
    jobs: int | None = None,
    show: Callable[[str], object] = print,
    force: bool = False,
) -> dict[str, pd.DataFrame]:
    """Rerun a paper's experiments, and return its tables by name.

    Args:
        paper: ``"tlmpm"`` or ``"dhcd"``.
        data: Folders of the data sets, or their files.
        out: The folder for the tables and plots, by default ``results/<paper>``. Each finished fit
            is kept there, so a second call takes up where the first stopped.
        quick: Run a small part, to show that everything works.
        jobs: How many fits run at once. By default one for each usable core.
        show: Is given each table as text, as soon as it is ready.
        force: Replace files in ``out`` that are not an earlier run's.
    """
    if paper not in _PAPERS:
        raise SettingError(f"There is no paper {paper!r}. The papers are {' and '.join(_PAPERS)}.")
    paths = [Path(data)] if isinstance(data, str | os.PathLike) else [Path(each) for each in data]
    if missing := [path for path in paths if not path.exists()]:
        raise DataError(f"There is no file or folder {missing[0]}.")
    folder = Path("results", paper + "-quick" * quick) if out is None else Path(out)
    study = Study(paths, folder, quick, jobs, show, force)
    import_module(f"xdcf.experiments.{paper}").run(study)
    show(f"The tables and plots are in {folder}.")
    return study.tables
