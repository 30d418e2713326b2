import os
import signal
from pathlib import Path


def killer(marker):
    """A function that ends the first worker to call it, as a crash would."""

    def die_once(value):
        try:
            Path(marker).touch(exist_ok=False)
        except FileExistsError:
            return value
        return os.kill(os.getpid(), getattr(signal, "SIGKILL", signal.SIGTERM))

    return die_once
