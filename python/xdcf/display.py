"""Results that can draw themselves."""

import os
from pathlib import Path

from xdcf.atomic_write import replacing


class Displayable:
    """A result that ``xdcf.report`` draws, in a notebook or as a page."""

    def to_html(self, path: str | os.PathLike[str] | None = None) -> str:
        """One self-contained HTML page, which is also written to ``path`` if that is given."""
        # The one import that runs against the layers. It also keeps Matplotlib out until needed.
        from xdcf.report import render

        page = render(self)
        if path is not None:
            with replacing(Path(path)) as file:
                file.write(page.encode())
        return page

    def _repr_html_(self) -> str:
        from xdcf.report import render

        return render(self, fragment=True)
