"""Runs each measurement in a process of its own, within a time allowance."""

import asyncio
import gc
import inspect
import logging
import multiprocessing
import resource
import sys
import time
import traceback
from dataclasses import dataclass
from pathlib import Path

# Forked, so that no cell pays for importing the frameworks. The parent therefore opens no database and no loop.
processes = multiprocessing.get_context("fork")


@dataclass(frozen=True)
class Unfinished:
    reason: str

    def __str__(self):
        return self.reason


class Cell:
    """Starts `body(*arguments)`, which may be async."""

    def __init__(self, allowance, body, *arguments):
        self.allowance, self.deadline = allowance, time.monotonic() + allowance
        self.pipe, sender = processes.Pipe(duplex=False)
        gc.freeze()
        self.process = processes.Process(target=_serve, args=(sender, body, arguments))
        self.process.start()
        sender.close()

    def result(self):
        try:
            ready = self.pipe.poll(max(0, self.deadline - time.monotonic()))
            return self.pipe.recv() if ready else Unfinished(f"over {self.allowance:g} s")
        except EOFError:
            return Unfinished("died")
        finally:
            self.process.kill()
            self.process.join()
            self.pipe.close()


def alone(allowance, body, *arguments):
    return Cell(allowance, body, *arguments).result()


def together(allowance, body, argument_lists):
    cells = [Cell(allowance, body, *arguments) for arguments in argument_lists]
    return [cell.result() for cell in cells]


def _serve(sender, body, arguments):
    logging.getLogger("unlost").setLevel(logging.ERROR)  # Several scenarios are meant to cause warnings.
    try:
        result = body(*arguments)
        sender.send(asyncio.new_event_loop().run_until_complete(result) if inspect.iscoroutine(result) else result)
    except Exception as error:
        traceback.print_exc()
        sender.send(Unfinished(f"raised {type(error).__name__}"))


def peak_mib():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)


class Stopwatch:
    """Adds up the milliseconds spent inside `with`. CPU is that of all the process's threads."""

    cpu = wall = 0.0

    def __enter__(self):
        self.began = time.process_time(), time.perf_counter()
        return self

    def __exit__(self, *error):
        self.cpu += 1000 * (time.process_time() - self.began[0])
        self.wall += 1000 * (time.perf_counter() - self.began[1])


@dataclass(frozen=True)
class Run:
    """What the sections of one run share."""

    folder: Path
    quick: bool

    def size(self, full, quick):
        return quick if self.quick else full
