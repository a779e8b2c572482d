"""How a file or a table becomes data.

``formats`` cuts a source into blocks of raw columns. ``collect`` finds the wanted columns and types
them, ``rows`` decides which rows count, and ``prepare`` settles scales, codes and repeats.
"""
