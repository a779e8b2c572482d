"""Results as HTML: a page that needs no other file and runs no script, or a notebook's fragment."""

from jinja2 import Environment, PackageLoader, StrictUndefined

from xdcf.report.pages import page_of

_TEMPLATES = Environment(
    loader=PackageLoader("xdcf.report", "."),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)


def render(result: object, *, fragment: bool = False) -> str:
    """The result of ``describe``, ``compare`` or ``transfer_report`` as HTML."""
    return _TEMPLATES.get_template("page.html").render(page=page_of(result), fragment=fragment)
