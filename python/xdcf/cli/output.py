"""Where results go: a table on a terminal, CSV in a pipe, or a file once it is whole."""

import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext, suppress
from pathlib import Path
from typing import IO, Any, Final, TypeAlias

from xdcf.cli.command import Options, flag, switch
from xdcf.cli.file_options import files_of, split_name
from xdcf.cli.messages import say, worded
from xdcf.cli.options import FORCE, OUTPUT
from xdcf.errors import SettingError
from xdcf.output_files import FileKind, replacing, require_writable

Inputs: TypeAlias = Iterable[str | Path | list[str] | Options | None]

_FORMATS: Final = ("text", "csv", "json", "jsonl", "parquet")


class Output(Options):
    output: Path | None = OUTPUT
    format: str | None = flag("NAME", "text, csv, json, jsonl or parquet, if not by the ending.")
    raw: bool = switch("--raw", "In CSV, put no apostrophe before text that looks like a formula.")
    force: bool = FORCE

    def check(self, *inputs: Any, model: Path | None = None) -> None:
        """Refuse before the work, and not after it."""
        if self._format not in _FORMATS:
            ending = "End the file's name in .csv, .json, .jsonl or .parquet"
            advice = f"{ending}, or choose one of those with --format."
            raise SettingError(f"Cannot write the format {self._format!r}. {advice}")
        page = self.given().get("html")
        check_outputs({"results": self.output, "page": page, "model": model}, inputs, self.force)

    def write(self, chunks: Iterable[Any]) -> None:
        """One table, given as at least one DataFrame or Arrow table."""
        from xdcf.cli import table_formats

        options = {"raw": self.raw} if self._format == "csv" else {}
        write = getattr(table_formats, f"write_{self._format}")
        with self._opened() as file:
            write(map(table_formats.as_table, chunks), file, **options)
            file.flush()

    def show(self, result: Any, table: Any, summary: str) -> None:
        """A result in full for a person, or else its table, with a summary on standard error."""
        if self._format != "text":
            say(summary)
            return self.write([table])
        with self._opened() as file:
            file.write(f"{worded(str(result))}\n".encode())
            file.flush()

    def _opened(self) -> AbstractContextManager[IO[bytes]]:
        if self.output is None:
            return nullcontext(sys.stdout.buffer)
        return replacing(self.output, "results", force=self.force)

    @property
    def _format(self) -> str:
        if self.output is None:
            return self.format or ("text" if sys.stdout.isatty() else "csv")
        return self.format or self.output.suffix.lower().removeprefix(".") or "csv"


class OutputWithPage(Output):
    html: Path | None = flag("PATH", "Also write a report to this HTML file.")

    def show(self, result: Any, table: Any, summary: str) -> None:
        super().show(result, table, summary)
        if self.html is not None:
            page = result.page()
            with replacing(self.html, "page", force=self.force) as file:
                file.write(page._replace(lead=list(map(worded, page.lead))).html().encode())
            say(f"Wrote {self.html}.")


def check_outputs(outputs: dict[FileKind, Path | None], inputs: Inputs, force: bool) -> None:
    """Raise if an output cannot be written. Not even ``force`` lets it replace an input."""
    paths = {kind: path for kind, path in outputs.items() if path is not None}
    if len({path.resolve() for path in paths.values()}) < len(paths):
        raise SettingError("Two outputs are the same file. Give each a name of its own.")
    for kind, path in paths.items():
        if os.path.isfile(path) and any(os.path.samestat(s, path.stat()) for s in _stats(inputs)):
            raise SettingError(f"The output {path} is also an input. Choose another name.")
        require_writable(path, kind, force=force)


def _stats(inputs: Inputs) -> Iterator[os.stat_result]:
    for each in filter(None, inputs):
        if isinstance(each, Options | list):
            yield from _stats(each if isinstance(each, list) else each.inputs.values())
        else:
            _, file = split_name(str(each))
            with suppress(OSError):  # reading it will say so
                yield from map(os.stat, [sys.stdin.fileno()] if file == "-" else files_of(file))
