"""Replaced by Wanted.places_in."""

from typing import Any

from xdcf.data.reading.formats.block import Block, Origin


def Sheet(name: str, header: tuple[str, ...], read: Any) -> Block:
    return Block(Origin(name), header, read, range(0))
