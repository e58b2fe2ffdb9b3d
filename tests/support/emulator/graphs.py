"""Capture of a stream, as CUDA does it in its global mode: a command is kept with the values of its arguments."""

import functools

from tests.support.emulator.errors import KernelError


class Graph:
    def __init__(self, gpu, stream):
        self.gpu, self.stream, self.commands, self.pool = gpu, stream, [], []
        self.broken_by = None  # kept, since an error in a finalizer reaches no one

    def __enter__(self):
        self.gpu.capture = self
        return self

    def __exit__(self, kind, *_):
        self.gpu.capture = None
        if self.broken_by and not kind:
            raise KernelError(f"the capture was invalidated by {self.broken_by}")

    def replay(self):
        with self.gpu.current():
            for command in self.commands:
                command()


def queued(method):
    """For a method of the emulator whose last argument is a stream."""

    @functools.wraps(method)
    def queue(gpu, *arguments):
        if not gpu.is_capturing(arguments[-1]):
            return method(gpu, *arguments)
        gpu.capture.commands.append(functools.partial(method, gpu, *arguments))

    return queue


def not_in_capture(method):
    @functools.wraps(method)
    def checked(gpu, *arguments):
        if gpu.capture:
            gpu.capture.broken_by = method.__name__
            raise KernelError(f"{method.__name__} is not permitted while a stream is captured")
        return method(gpu, *arguments)

    return checked
