"""Where results go: a table on a terminal, CSV in a pipe, or a file once it is whole."""

import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, TYPE_CHECKING, Annotated, Any, Final, TypeAlias

from typer import Option

from xdcf.atomic_write import replacing, require_writable
from xdcf.cli.file_options import files_of, split_name
from xdcf.cli.messages import printable, say
from xdcf.cli.options import Force
from xdcf.errors import SettingError
from xdcf.file_kinds import Kind

if TYPE_CHECKING:
    import pandas as pd

Input: TypeAlias = str | Path | list[str] | None

_FORMATS: Final = ("text", "csv", "json", "jsonl", "parquet")


@dataclass(frozen=True)
class Output:
    output: Annotated[
        Path | None, Option("--output", "-o", help="A .csv, .json, .jsonl or .parquet file.")
    ] = None
    format: Annotated[
        str | None, Option(help="text, csv, json, jsonl or parquet, whatever the destination.")
    ] = None
    raw: Annotated[
        bool,
        Option("--raw", help="In CSV, put no apostrophe before text that looks like a formula."),
    ] = False
    force: Force = False

    def check(self, *inputs: Input, html: Path | None = None, model: Path | None = None) -> None:
        """Refuse before the work, and not after it."""
        if self._format not in _FORMATS:
            raise SettingError(
                f"Cannot write the format {self._format!r}. End the file's name in .csv, .json, "
                ".jsonl or .parquet, or choose one of those with --format."
            )
        check_outputs({"results": self.output, "page": html, "model": model}, inputs, self.force)

    def write(self, chunks: Iterable[Any]) -> None:
        """One table, given as at least one DataFrame or Arrow table."""
        from xdcf.cli import table_formats

        tables = map(table_formats.as_table, chunks)
        with self._opened() as file:
            if self._format == "csv":
                table_formats.write_csv(tables, file, self.raw)
            else:
                getattr(table_formats, f"write_{self._format}")(tables, file)

    def show(self, result: Any, table: "pd.DataFrame", html: Path | None, words: str) -> None:
        """A result in full for a person, or else its table, with its words on standard error."""
        if self._format == "text":
            with self._opened() as file:
                file.write(f"{printable(str(result))}\n".encode())
        else:
            say(words)
            self.write([table])
        if html is not None:
            result.to_html(html, force=self.force)
            say(f"Wrote {html}.")

    @contextmanager
    def _opened(self) -> Iterator[IO[bytes]]:
        with (
            nullcontext(sys.stdout.buffer)
            if self.output is None
            else replacing(self.output, "results", force=self.force)
        ) as file:
            yield file
            file.flush()

    @property
    def _format(self) -> str:
        if self.output is None:
            return self.format or ("text" if sys.stdout.isatty() else "csv")
        return self.format or self.output.suffix.lower().removeprefix(".") or "csv"


def check_outputs(outputs: dict[Kind, Path | None], inputs: Iterable[Input], force: bool) -> None:
    """Raise if an output cannot be written. Not even ``force`` lets it replace an input."""
    paths = {kind: path for kind, path in outputs.items() if path is not None}
    if len({path.resolve() for path in paths.values()}) < len(paths):
        raise SettingError("Two outputs are the same file. Give each a name of its own.")
    for kind, path in paths.items():
        if os.path.isfile(path) and any(os.path.samestat(s, path.stat()) for s in _stats(inputs)):
            raise SettingError(f"The output {path} is also an input. Choose another name.")
        require_writable(path, kind, force=force)


def _stats(inputs: Iterable[Input]) -> Iterator[os.stat_result]:
    for each in filter(None, inputs):
        for _, file in map(split_name, each if isinstance(each, list) else [str(each)]):
            with suppress(OSError):  # reading it will say so
                yield from map(os.stat, [sys.stdin.fileno()] if file == "-" else files_of(file))
