"""Results as HTML: a page that needs no other file and runs no script, or a notebook's fragment.

A page is drawn from tables and sentences alone, so this layer knows no data set and no model.
"""
