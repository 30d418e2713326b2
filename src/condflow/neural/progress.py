"""The progress bar."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import Progress, TimeElapsedColumn


@contextmanager
def progress_bar(verbose: bool | str) -> Iterator[Callable[[float], None]]:
    """Gives a function that takes the share done. "auto" shows only on a terminal or a notebook."""
    console = Console(stderr=True)
    shown = (console.is_terminal or console.is_jupyter) if verbose == "auto" else bool(verbose)
    if not shown:
        yield lambda share: None
        return
    columns = (*Progress.get_default_columns()[:-1], TimeElapsedColumn())
    with Progress(
        *columns, console=console, transient=verbose == "auto", redirect_stdout=False
    ) as bar:
        task = bar.add_task("Training", total=1.0)
        yield lambda share: bar.update(task, completed=share)
        bar.update(task, completed=1.0)
