"""A misspelt key of the vocabulary would show only on the rare input that needs it."""

import re
from pathlib import Path

from xdcf.data import vocabulary


def test_every_key_that_the_code_names_is_in_the_vocabulary():
    tables = "|".join(name for name in vars(vocabulary) if name.isupper())
    code = "".join(x.read_text("utf-8") for x in Path(vocabulary.__file__).parent.rglob("*.py"))
    used = re.findall(rf"""\b({tables})\[["'](\w+)["']\]""", code)
    assert len(used) > 40
    assert [(table, key) for table, key in used if key not in getattr(vocabulary, table)] == []
