"""Where results go: a table on a terminal, CSV in a pipe, or a file once it is whole."""

import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, TYPE_CHECKING, Annotated, Any, Final

from typer import Option

from xdcf.atomic_write import replacing
from xdcf.cli.inputs import split_name
from xdcf.cli.messages import printable, say
from xdcf.errors import DataError, SettingError

if TYPE_CHECKING:
    import pandas as pd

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

    def check(self, *inputs: str | Path | None, html: Path | None = None) -> None:
        """Refuse before the work, and not after it."""
        if self._format not in _FORMATS:
            raise SettingError(
                f"Cannot write the format {self._format!r}. End the file's name in .csv, .json, "
                ".jsonl or .parquet, or choose one of those with --format."
            )
        check_outputs([self.output, html], inputs)

    def write(self, frames: "Iterable[pd.DataFrame]") -> None:
        """One table, given in at least one chunk."""
        from xdcf.cli import formats

        with _opened(self.output) as file:
            if self._format == "csv":
                formats.write_csv(frames, file, self.raw)
            else:
                getattr(formats, f"write_{self._format}")(frames, file)

    def show(self, result: Any, table: "pd.DataFrame", html: Path | None, words: str) -> None:
        """A result in full for a person, or else its table, with its words on standard error."""
        if self._format == "text":
            with _opened(self.output) as file:
                file.write(f"{printable(str(result))}\n".encode())
        else:
            say(words)
            self.write([table])
        if html is not None:
            result.to_html(html)
            say(f"Wrote {html}.")

    @property
    def _format(self) -> str:
        if self.output is None:
            return self.format or ("text" if sys.stdout.isatty() else "csv")
        return self.format or self.output.suffix.lower().removeprefix(".") or "csv"


def check_outputs(outputs: Iterable[Path | None], inputs: Iterable[str | Path | None]) -> None:
    paths = [path for path in outputs if path is not None]
    if len({path.resolve() for path in paths}) < len(paths):
        raise SettingError(f"Two outputs are both {paths[0]}.")
    for path in paths:
        if path.is_dir() or not path.resolve().parent.is_dir():
            cause = "it is a folder" if path.is_dir() else f"there is no folder {path.parent}"
            raise SettingError(f"Cannot write {path}: {cause}.")
    existing = [path for path in paths if path.is_file()]
    for status in _statuses(inputs) if existing else ():
        for path in existing:
            if os.path.samestat(status, path.stat()):
                raise SettingError(f"The output {path} is also an input. Choose another name.")


@contextmanager
def _opened(path: Path | None) -> Iterator[IO[bytes]]:
    with nullcontext(sys.stdout.buffer) if path is None else replacing(path) as file:
        yield file
        file.flush()


def _statuses(inputs: Iterable[str | Path | None]) -> Iterator[os.stat_result]:
    from xdcf.data.reading.formats.files import expand

    for argument in filter(None, inputs):
        file = split_name(str(argument))[1]
        with suppress(DataError, OSError):  # reading it will say so
            yield from [os.fstat(sys.stdin.fileno())] if file == "-" else map(os.stat, expand(file))
