"""Each format of file or table, as blocks of raw columns. ``files.read_blocks`` is the way in."""
