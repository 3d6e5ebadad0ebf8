"""Worker processes that don't outlive the one that started them."""

import os
import signal
import threading
import time
from contextlib import suppress

import psutil


def end_with(parent: int) -> None:
    """End this process, and any program that it runs, once `parent` has ended in whatever way."""

    def watch() -> None:
        with suppress(psutil.NoSuchProcess):
            process = psutil.Process(parent)
            while process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                time.sleep(0.2)
        end_now(1)

    threading.Thread(target=watch, daemon=True).start()
    # Ctrl-C reaches every process of the terminal, and is the parent's to answer.
    signal.signal(signal.SIGINT, lambda *_: None)


def end_now(status: int) -> None:
    """End this process and its descendants from any thread, with no clean-up that could hang."""
    for child in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            child.kill()
    os._exit(status)
