"""Lists that the workers make and write, each its own Parquet files."""

import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from copy import copy
from itertools import chain
from pathlib import Path
from typing import Any, Final

import numpy as np
import pyarrow.parquet as pq

from xdcf.data.reading.side_tables import read_id_table
from xdcf.data.reading.source import as_sources
from xdcf.data.table import Table
from xdcf.errors import SettingError
from xdcf.output_files import beside, draft_folder, file_kind, replacing, temporary
from xdcf.ranking.cluster.shuffle import read_shuffled
from xdcf.ranking.cluster.workers import Named, Workers
from xdcf.ranking.query import Query
from xdcf.storage.locking import locked

# A file of lists for the model's own users has at most this many.
_USERS_A_FILE: Final = 1_000_000


def write_lists(model: Any, folder: Path, client: Any, history: Any, options: Named) -> int:
    """As ``Ranker.write_lists``."""
    workers = Workers.of(client)
    model = copy(model)
    model.threads = model.threads or workers.threads
    with _draft_of(folder) as draft:
        if history is not None:
            # The options are checked here, and their files read, which the workers may not see.
            given = [x for x in ("allow", "deny", "basket") if options.get(x) is not None]
            options = options | {name: read_id_table(options[name], "item") for name in given}
            model.query([], **options).report()
            sources = as_sources(history, guests=model.index.guests or None)
            sources = [each.recalling(model.index.readings) for each in sources]
            tables = read_shuffled(workers, sources, {}, None)[0]
            return tables.total(_write_histories, model, options, draft)
        query = model.query(**options)
        query.report()
        count = max(len(workers), -(-len(query.users) // _USERS_A_FILE))
        return workers.spread(range(count)).total(_write_users, count, model, query, draft)


def _write_users(number: int, count: int, model: Any, query: Query, folder: Path) -> int:
    rows = np.array_split(np.arange(len(query.users)), count)[number]
    return _write(model, query.take(rows), folder, number)


def _write_histories(numbered: tuple[int, Table], model: Any, options: Named, folder: Path) -> int:
    number, table = numbered
    table = table.take(~table.user.is_guest())
    return _write(model, model.query(history=table, **options), folder, number) if len(table) else 0


def _write(model: Any, query: Query, folder: Path, number: int) -> int:
    """A task that runs again writes the same file again."""
    tables = (model.lists(chunk).to_arrow() for chunk in query.chunks())
    first, path = next(tables), folder / f"part-{number:05}.parquet"
    if not folder.is_dir():
        raise SettingError(f"A worker cannot see {folder.parent}. Name a folder that all share.")
    with replacing(path) as file, pq.ParquetWriter(file, first.schema) as writer:
        for table in chain([first], tables):
            writer.write_table(table)
    return len(query.users)


@contextmanager
def _draft_of(folder: Path) -> Iterator[Path]:
    """A hidden folder whose files replace those of ``folder`` if all goes well."""
    folder = folder.resolve()

    def publish(draft: Path) -> None:
        folder.mkdir(exist_ok=True)
        written = {part.replace(folder / part.name) for part in list(draft.glob("part-*"))}
        for part in set(earlier) - written:
            part.unlink()

    # Beside the folder if it can be, since some readers take even a hidden folder's files.
    target = folder / "parts" if folder.is_dir() and not _allows_renames(folder) else folder
    with locked(target, "results"), draft_folder(target, "results", publish) as draft:
        earlier = list(filter(_is_part, folder.iterdir())) if folder.exists() else []
        yield draft


def _allows_renames(folder: Path) -> bool:
    """Whether a file can move into it from beside it, which none can into a mount point."""
    outside = beside(folder, f"{secrets.token_hex(4)}.probe")
    with temporary(outside), temporary(folder / outside.name), suppress(OSError):
        outside.touch()
        return outside.replace(folder / outside.name).exists()
    return False


def _is_part(file: Path) -> bool:
    """Raises for a file that a reader of the folder would take for one, and is not."""
    if file.name.startswith(".") or file.name == "lost+found":
        return False
    if file.match("part-*.parquet") and file_kind(file) == "results":
        return True
    cause = f"it holds {file.name}, which is not a part of earlier lists"
    raise SettingError(f"Cannot write {file.parent}: {cause}. Choose a new or an empty folder.")
