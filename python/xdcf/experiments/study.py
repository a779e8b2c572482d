"""What a paper's protocol needs: its data files, fits that resume, and somewhere to put results."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from hashlib import file_digest, sha256
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from xdcf.atomic_write import draft_of, replacing
from xdcf.errors import DataError, SettingError
from xdcf.evaluation.comparison import Comparison, comparison_of
from xdcf.evaluation.harness import Outcome
from xdcf.evaluation.pool import WORTH_PROCESSES, Work, pool
from xdcf.evaluation.uncertainty import Arms
from xdcf.runtime import progress

# The fields of an outcome that are kept beside its sums, as JSON in the Parquet file.
_KEPT = ("fit_seconds", "losses", "details")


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
