"""Waiting for conditions and for threads, never for a guessed time."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

# Seconds. Only a failing test waits this long.
PATIENCE = 30
# A setting for a timeout that is to pass, but must not while the test is still getting there.
BRIEF = "3s"


def wait_for(condition, what="the condition", timeout=PATIENCE):
    """Returns the first true value of condition()."""
    deadline = time.monotonic() + timeout
    pause = 0.001
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise AssertionError(f"waited {timeout} s in vain for {what}")
        time.sleep(pause)
        pause = min(pause * 1.5, 0.05)
    return value


def keep_clear_of_midnight():
    """For a test whose daily budget must not start afresh."""
    day, margin = 86400, 2 * PATIENCE
    wait_for(lambda: time.time() % day < day - margin, "midnight to pass", 2 * margin)


def in_parallel(function, items):
    """[function(item) for item in items], each in a thread of its own."""
    items = list(items)
    with ThreadPoolExecutor(len(items)) as pool:
        return list(pool.map(function, items))


def in_background(function, *args):
    thread = threading.Thread(target=function, args=args, daemon=True)
    thread.start()
    return thread
