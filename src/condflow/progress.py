"""The progress bar, on standard error."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def progress_bar(
    task: str, verbose: bool | str = "auto"
) -> Iterator[Callable[[float | None], None]]:
    """Gives a function that takes the share done, or None if that is unknown.

    With "auto", the bar shows only on a terminal or in a notebook, and vanishes at the end.
    """
    from rich.console import Console

    console = Console(stderr=True)
    if not ((console.is_terminal or console.is_jupyter) if verbose == "auto" else verbose):
        yield lambda share: None
        return
    from rich.progress import Progress, TimeElapsedColumn

    columns = (*Progress.get_default_columns(), TimeElapsedColumn())
    transient = verbose == "auto"
    with Progress(*columns, console=console, transient=transient, redirect_stdout=False) as bar:
        handle = bar.add_task(task, total=None)
        yield lambda share: bar.update(handle, total=None if share is None else 1, completed=share)
        bar.update(handle, total=1, completed=1)
