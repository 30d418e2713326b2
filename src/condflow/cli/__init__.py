"""The command line: read files, call the library, print."""

from condflow.cli.app import main

__all__ = ["main"]
