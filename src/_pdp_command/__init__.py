"""The grammar of the ``pdp`` command: its subcommands, flags and help. ``pdp.cli`` does the work.

This lies outside the ``pdp`` package, which imports torch, so that ``pdp --help`` answers at once.
"""
