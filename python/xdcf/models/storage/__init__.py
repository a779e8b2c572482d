"""The model file: writing it, opening it and checking what it holds."""
