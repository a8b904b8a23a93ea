"""The layouts that a corpus can have. Each is a `Source`; `layouts.py` chooses one by the name of the input."""
