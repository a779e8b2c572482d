"""Results as HTML."""

import html


def render(result: object, *, fragment: bool = False) -> str:
    """A result as a whole page, or as a fragment for a notebook."""
    body = f"<pre>{html.escape(str(result))}</pre>"
    return body if fragment else f'<!doctype html><meta charset="utf-8">{body}'
