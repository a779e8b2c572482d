"""How a file or a table becomes data.

``files`` cuts a source into blocks of raw columns, and ``layouts`` makes them plain. ``collect``
types those that names and ``looks`` choose as a ``Batch``, and ``rows`` decides which rows count.
``prepare`` settles the rest from a ``Survey`` of all rows, which a cluster sums over its batches.
"""
