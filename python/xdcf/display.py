"""The page of a description, until it draws its own."""

from typing import Any

from xdcf.report import page
from xdcf.report.description import description_page


class Displayable(page.Displayable):
    def page(self: Any) -> page.Page:
        lead = [self.summary, *self.notes]
        return description_page(lead, self.table, self.levels, self.shared_users, self.shared_items)
