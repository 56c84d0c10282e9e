"""The engine behind ``Preprocessor``: it fits features in passes, and runs their program."""
