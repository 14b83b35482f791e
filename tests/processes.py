"""Runs a part of a test where no other test's threads, garbage or imports can reach it."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor


def in_new_process(function, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()
