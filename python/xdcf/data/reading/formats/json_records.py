"""JSON Lines, and JSON documents that hold a list of records."""

import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import chain
from typing import Any, Final

import pyarrow as pa
import pyarrow.json

from xdcf.data.reading.formats.sheet import Chunk, Picks, Sheet
from xdcf.data.reading.formats.tables import to_arrow
from xdcf.data.reading.formats.text import decode
from xdcf.errors import DataError

_SAMPLE_BYTES: Final = 1 << 20
# Whole numbers are read as doubles only where rounding them does no harm.
_MEASURES: Final = ("rating", "timestamp")


def open_json(blocks: Iterator[bytes], name: str) -> Sheet:
    first = next(blocks)
    if not _is_record(first.lstrip().partition(b"\n")[0]):
        return _open_document(decode(b"".join([first, *blocks]), name, 1), name)
    sample = _parse_lines(first[: first.find(b"\n", _SAMPLE_BYTES) + 1 or None], name, 1)[0]
    header = _keys(sample)

    def read(picks: Picks) -> Iterator[Chunk]:
        line, fields = 1, []
        for key, at in picks.items():
            example = next((r[header[at]] for r in sample if r.get(header[at]) is not None), "")
            measure = key in _MEASURES and not isinstance(example, str)
            fields.append((header[at], pa.float64() if measure else to_arrow([example]).type))
        for block in chain([first], blocks):
            lines = range(line, line + block.count(b"\n"))
            yield _parse_regular(block, pa.schema(fields), picks, lines) or _chunk(
                *_parse_lines(block, name, line), header, picks
            )
            line = lines.stop

    return Sheet(name, header, read, typed=False, unit="line")


def _open_document(text: str, name: str) -> Sheet:
    document = _parse(text, name)
    if isinstance(document, dict):
        parts = list(document.values())
        lists = [part for part in parts if part and _are_records(part)]
        if len(lists) == 1:
            document = lists[0]
        elif all(isinstance(part, dict) for part in parts):  # pandas' own layout: column, then row
            document = [
                {key: part.get(row) for key, part in document.items()} for row in _keys(parts)
            ]
    if not _are_records(document):
        raise DataError(f"{name} is JSON, but not a list of records or one record a line.")
    header, numbers = _keys(document), range(1, len(document) + 1)
    return Sheet(
        name,
        header,
        lambda picks: [_chunk(document, numbers, {}, header, picks)],
        typed=False,
        unit="record",
    )


def _parse_regular(block: bytes, schema: pa.Schema, picks: Picks, lines: range) -> Chunk | None:
    """The block's records, if every line is one, with the types of the first."""
    options = pyarrow.json.ParseOptions(explicit_schema=schema, unexpected_field_behavior="ignore")
    with suppress(pa.ArrowException):
        table = pyarrow.json.read_json(pa.BufferReader(block), parse_options=options)
        table.validate(full=True)
        if len(table) == len(lines):
            columns = [table[name].combine_chunks() for name in schema.names]
            return Chunk(dict(zip(picks, columns, strict=True)), lines)
    return None


def _parse_lines(
    block: bytes, name: str, first: int
) -> tuple[list[dict[str, Any]], list[int], dict[int, str]]:
    records: list[dict[str, Any]] = []
    lines, malformed = [], {}
    for line, text in enumerate(decode(block, name, first).split("\n"), first):
        if not text.strip():
            continue
        record = None
        with suppress(ValueError, RecursionError):
            record = json.loads(text)
        if not isinstance(record, dict):
            malformed[len(records)], record = "the line is not one whole JSON record", {}
        records.append(record)
        lines.append(line)
    return records, lines, malformed


def _chunk(
    records: list[dict[str, Any]],
    lines: Sequence[int],
    malformed: dict[int, str],
    header: tuple[str, ...],
    picks: Picks,
) -> Chunk:
    columns = {
        key: to_arrow([each.get(header[at]) for each in records]) for key, at in picks.items()
    }
    return Chunk(columns, lines, malformed)


def _parse(text: str, name: str) -> Any:
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        line = error.lineno
        raise DataError(f"{name}, line {line}: this is not valid JSON ({error.msg}).") from None
    except (ValueError, RecursionError) as error:
        raise DataError(f"{name} cannot be read as JSON: {error}.") from None


def _is_record(line: bytes) -> bool:
    """Whether a line is a record, and not a whole document or the start of one."""
    with suppress(ValueError, RecursionError):
        record = json.loads(line.decode(errors="replace"))
        if isinstance(record, dict):
            flat = [value for value in record.values() if not isinstance(value, dict | list)]
            return len(flat) > 1 or (bool(flat) and not any(map(_are_records, record.values())))
    return False


def _are_records(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(part, dict) for part in value)


def _keys(records: list[dict[str, Any]]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(chain.from_iterable(records)))
