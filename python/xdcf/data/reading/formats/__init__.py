"""Files and tables of any form, opened as sheets of raw columns."""
