"""How a file or a table becomes data."""
