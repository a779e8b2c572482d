"""The tables of ``vocabulary.toml``, by which names, cells and files are recognised."""

import tomllib
from pathlib import Path
from typing import Final

_TABLES: Final = tomllib.loads(Path(__file__).with_suffix(".toml").read_text("utf-8"))

USUAL_NAMES: Final[dict[str, list[str]]] = _TABLES["usual_names"]
NAMES: Final[dict[str, str]] = _TABLES["names"]
CELLS: Final[dict[str, str]] = _TABLES["cells"]
DATES: Final[dict[str, str]] = _TABLES["dates"]
LISTS: Final[dict[str, list[str]]] = _TABLES["lists"]
MEANINGS: Final[dict[str, str]] = _TABLES["meanings"]
CONTACTS: Final[dict[str, dict[str, str]]] = _TABLES["contacts"]
ADVICE: Final = _TABLES["advice"]
READ_ONLY: Final[dict[str, str]] = _TABLES["read_only"]
QUERIES: Final[dict[str, str]] = _TABLES["queries"]
