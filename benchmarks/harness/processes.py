"""A contender runs in a process of its own, so that no other's idle threads or caches touch it."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor


def new_process():
    """An executor of one process, which is not forked and so starts with nothing imported."""
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))


def in_new_process(function, *args):
    with new_process() as process:
        return process.submit(function, *args).result()
