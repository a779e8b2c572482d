"""Notes, warnings and errors as records, which each interface words in its own way."""

import shlex
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Self, TypeAlias


@dataclass(frozen=True)
class Option:
    """An argument in a message: ``invalid="drop"``, or ``--invalid drop`` in the command."""

    name: str
    value: object = None  # None names the argument alone
    flag: str | None = None  # its name in the command, where that is another

    def __str__(self) -> str:
        if isinstance(self.value, str):
            return f'{self.name}="{self.value}"'
        return f"{self.name}={'' if self.value is None else _literal(self.value)}"

    def __format__(self, specification: str) -> str:
        raise TypeError("Pass an Option as a part of its message, so that the command can word it.")


class ColumnOption(Option):
    """The argument that names a column: ``item=``, or ``--item-column``. False ignores it."""


@dataclass(frozen=True)
class ByInterface:
    """Advice that differs between Python and the command by more than an option's spelling."""

    python: str
    command: str

    def __str__(self) -> str:
        return self.python

    __format__ = Option.__format__


Part: TypeAlias = str | Option | ByInterface


class Message(str):
    """Text with options in it, and ``fields`` for programs. As a string it is worded for Python.

    A part may be another message. String methods and f-strings lose the parts, so do not use them.
    """

    parts: tuple[Part, ...]
    fields: dict[str, Any]

    def __new__(cls, *parts: Part, **fields: Any) -> Self:
        message = super().__new__(cls, "".join(map(str, parts)))
        nested = (part.parts if isinstance(part, Message) else (part,) for part in parts)
        message.parts, message.fields = tuple(part for each in nested for part in each), fields
        return message


def joined(separator: str, messages: Iterable[str]) -> Message:
    """As ``separator.join``, but the messages keep their parts."""
    return Message(*[part for each in messages for part in (separator, each)][1:])


def for_file(file: str, name: str, value: str | int) -> ByInterface:
    """An option for one file, as in ``--sheet shop.xlsx=new``. A number is a column's."""
    flag = name if isinstance(value, str) else f"{name}-column"
    return ByInterface(str(Option(name, value)), f"--{flag} {shlex.quote(f'{file}={value}')}")


def sql_advice(query: str, database: str | None = None) -> ByInterface:
    """A query as it is typed. It ends a message, so that no full stop is copied with it."""
    given = {"sql": query} | ({} if database is None else {"database": database})
    is_inert = not set('$`!\\"') & set("".join(given.values()))  # then double quotes read better
    words = (f'--{x} "{y}"' if is_inert else f"--{x} {shlex.quote(y)}" for x, y in given.items())
    return ByInterface(f"xdcf.SQL({', '.join(map(repr, given.values()))})", " ".join(words))


def sql_text(text: str, mark: str = "'") -> str:
    """As SQL takes a file's name, or with double quotes a column's."""
    return mark + text.replace(mark, mark * 2) + mark


def message_of(problem: BaseException | str) -> str:
    """The text of an error or a warning, with its parts if it has any."""
    first = next(iter(getattr(problem, "args", ())), problem)
    return first if isinstance(first, Message) else str(problem)


def counted(count: int, noun: str) -> str:
    """``"1 user"``, or ``"2,000 users"``."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def listed(names: Sequence[str]) -> str:
    """The first twenty names, in quotes."""
    return ", ".join(f"{name!r:.40}" for name in names[:20]) + ", ..." * (len(names) > 20) or "none"


def _literal(value: object) -> str:
    if isinstance(value, tuple):
        return f"({', '.join(map(_literal, value))})"
    return f"{value:.12g}" if isinstance(value, float) else str(value)
