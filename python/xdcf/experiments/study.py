"""What a paper's protocol needs: its data files, fits that resume, and somewhere to put results."""

import hashlib
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd

from xdcf.atomic_write import draft_of, replacing
from xdcf.errors import DataError, SettingError
from xdcf.evaluation.comparison import Comparison
from xdcf.evaluation.pool import Work, pool
from xdcf.evaluation.trial import Outcome
from xdcf.runtime import progress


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

    def __post_init__(self) -> None:
        for path in self.data:
            if not path.exists():
                raise DataError(f"There is no file or folder {path}.")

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
        found = self.find(*names)
        if found is None:
            where = ", ".join(map(str, self.data))
            raise DataError(f"{what} is not in {where}. Put it there as {' or '.join(names)}.")
        return found

    def using(self, path: Path) -> Path:
        """Declare an input, so that results kept from other data are not taken for its own."""
        with path.open("rb") as file:
            self._inputs.add(hashlib.file_digest(file, "sha256").hexdigest())
        return path

    def resume(
        self, name: str, work: Work[Any], shared: Any, tasks: Sequence[Any], rows: int = 10**9
    ) -> list[pd.DataFrame]:
        """``work(shared, task, threads)`` for each task, unless an earlier call kept its result.

        A result is a DataFrame, whose ``attrs`` may hold anything that JSON can. It is known by
        ``name``, the task's ``repr`` and the inputs, so a task should spell out its settings.
        """
        paths = [self._kept(name, task) for task in tasks]
        todo = {path: task for path, task in zip(paths, tasks, strict=True) if not path.exists()}
        with pool(work, shared, fits=len(todo), rows=rows, jobs=self.jobs, client=None) as runner:
            done = progress(runner(list(todo.values())), name, len(todo))
            for result, path in zip(done, todo, strict=True):
                with draft_of(path) as draft:
                    result.to_parquet(draft)
        return [pd.read_parquet(path) for path in paths]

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

    def comparison(self, name: str, title: str, comparison: Comparison) -> None:
        """A comparison's table, and beside it ``name``-tests.csv with every pair's tests."""
        self.table(name, title, comparison.table, comparison)
        self._save_table(f"{name}-tests", comparison.tests)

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

    def _kept(self, name: str, task: Any) -> Path:
        key = repr((task, self.quick, sorted(self._inputs)))
        return self._path(f"fits/{name}-{hashlib.sha256(key.encode()).hexdigest()[:20]}.parquet")

    def _path(self, name: str) -> Path:
        path = self.folder / name
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise SettingError(f"Cannot write to {self.folder}: {error.strerror}.") from error
        return path


def frame_of(outcome: Outcome, **extras: Any) -> pd.DataFrame:
    """An outcome as ``Study.resume`` keeps it, with ``extras`` in its ``attrs``."""
    frame = pd.concat([sums.assign(metric=name) for name, sums in outcome.sums.items()])
    frame.attrs.update(metrics=list(outcome.sums), fit_seconds=outcome.fit_seconds, **extras)
    return frame


def outcome_of(frame: pd.DataFrame) -> Outcome:
    metrics = frame.attrs["metrics"]
    sums = {name: frame[frame["metric"] == name].drop(columns="metric") for name in metrics}
    return Outcome(sums, frame.attrs["fit_seconds"])
