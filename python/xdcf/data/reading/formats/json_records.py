"""JSON Lines, and JSON documents that hold a list of records.

Python's parser reads them. Arrow's refuses a field that is a number in one record and text in the
next, as IDs and prices often are.
"""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import Any, Final

import numpy as np

from xdcf.data.reading.formats.block import Block, Origin
from xdcf.data.reading.formats.tables import field_of, keys_of, table_block
from xdcf.data.reading.formats.text import MAX_JSON_CHARACTERS, TextPiece
from xdcf.errors import DataError
from xdcf.runtime import require_memory

# Python's objects take about this many times the room of their JSON.
_BYTES_PER_CHARACTER: Final = 6
_DECODER: Final = json.JSONDecoder()


def is_json(start: bytes) -> bool:
    """Whether a file begins with records, perhaps under one line of comment."""
    return re.match(rb'([`#/].*\n)?\s*(\{\s*["}]|\[\s*[]{])', start) is not None


def read_json(pieces: Iterator[TextPiece], name: str) -> Iterator[Block]:
    """The header grows as later records bring new fields."""
    first = next(pieces)
    if not _is_record(*first.text.strip().partition(b"\n")[::2]):
        records = _document_records(chain([first], pieces), name)
        origin = Origin(name, "record", is_file=True)
        yield replace(table_block(records, name), origin=origin, from_text=True)
        return
    origin, header = Origin(name, "line", is_file=True), tuple[str, ...]()
    for piece in chain([first], pieces):
        records, lines, malformed = [], [], {}
        for line, text in enumerate(piece.text.decode().split("\n"), piece.first_line):
            if (text := text.strip()) in ("", "{}"):
                continue
            try:
                record, end = _DECODER.raw_decode(text)
            except (ValueError, RecursionError):
                record, end = None, 0
            if type(record) is not dict or end < len(text):
                malformed[len(records)], record = "the line is not one whole JSON record", {}
            records.append(record)
            lines.append(line)
        header = keys_of([header, *records])
        column = partial(field_of, records, header)
        yield Block(origin, np.array(lines), header, column, True, malformed, lines_read=line)


def _document_records(pieces: Iterator[TextPiece], name: str) -> list[dict[str, Any]]:
    text, advice = bytearray(), "Save it with one record a line."
    for piece in pieces:
        text += piece.text
        if len(text) > MAX_JSON_CHARACTERS:
            raise DataError(f"{name} is over {MAX_JSON_CHARACTERS:,} bytes, the limit. {advice}")
    require_memory(_BYTES_PER_CHARACTER * len(text), f"The JSON document {name}", advice)
    try:
        document = json.loads(text)
    except json.JSONDecodeError as error:
        line = error.lineno
        raise DataError(f"{name}, line {line}: this is not valid JSON ({error.msg}).") from None
    except (ValueError, RecursionError) as error:
        raise DataError(f"{name} cannot be read as JSON: {error}.") from None
    if isinstance(document, dict):
        parts = list(document.values())
        lists = [part for part in parts if part and _are_records(part)]
        if len(lists) == 1:
            document = lists[0]
        elif all(isinstance(part, dict) for part in parts):  # pandas' own layout: column, then row
            rows = keys_of(parts)
            document = [{key: part.get(row) for key, part in document.items()} for row in rows]
    if not _are_records(document):
        advice = "Load it yourself, as with pandas.read_json, and pass the table or save it as CSV."
        raise DataError(f"{name} is JSON, but not a list of records or one record a line. {advice}")
    return list(document)


def _is_record(line: bytes, rest: bytes) -> bool:
    """Whether a line is a record, and not a whole document or the start of one."""
    with suppress(ValueError, RecursionError):
        if line.startswith(b"{"):
            values = json.loads(line.decode()).values()
            flat = [value for value in values if not isinstance(value, dict | list)]
            return bool(rest or flat[1:] or (flat and not any(map(_are_records, values))))
    return False


def _are_records(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(part, dict) for part in value)
