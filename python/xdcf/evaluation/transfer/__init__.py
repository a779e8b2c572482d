"""The transfer report: does the other data help the target, and whom?"""
