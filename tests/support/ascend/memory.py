"""Memory, and the checks on each access: its range, and its order with the accesses of other pipes and other cores."""

import numpy as np

# A core's pipes, by the numbers that its instructions give them.
PIPES = {"S": 0, "V": 1, "MTE2": 4, "MTE3": 5, "ALL": 6}
SCALAR, VECTOR, LOAD, STORE, ALL = PIPES.values()
_NAMES = {number: name for name, number in PIPES.items()}
UB_BYTES, BLOCK = 192 * 1024, 32


class Fault(Exception):
    """The kernel would fail on a device, or might give another result there."""


class Order:
    """What is sure to have finished. Here instructions run one by one, but a device's pipes run side by side."""

    def __init__(self):
        self.now = 0
        self.finished = np.zeros((ALL, ALL), np.int32)  # before p's next instruction, q's up to the time [p, q]
        self.flags = {}

    def issue(self, pipe):
        # The scalar pipe issues all the others' instructions, so they wait for whatever it has waited for.
        self.finished[SCALAR, SCALAR] = self.now
        np.maximum(self.finished[pipe], self.finished[SCALAR], out=self.finished[pipe])
        self.now += 1

    def barrier(self, pipe):
        self.finished[... if pipe == ALL else (pipe, pipe)] = self.now

    def set_flag(self, source, target, event):
        if (source, target, event) in self.flags:
            raise Fault(f"the flag from {_NAMES[source]} to {_NAMES[target]} is set twice")
        self.issue(source)
        self.flags[source, target, event] = seen = self.finished[source].copy()
        seen[source] = self.now

    def wait_flag(self, source, target, event):
        if (source, target, event) not in self.flags:
            raise Fault(f"deadlock: {_NAMES[target]} waits for a flag that {_NAMES[source]} has not set")
        np.maximum(self.finished[target], self.flags.pop((source, target, event)), out=self.finished[target])


class Memory:
    """Bytes, with the time at which each pipe last read and wrote each `grain` of them."""

    def __init__(self, name, data, grain):
        self.name, self.data, self.grain = name, data, grain
        self.reads, self.writes = np.zeros((2, ALL, -(-data.size // grain)), np.int32)

    def access(self, order, pipe, places, is_write):
        """Check and record an access to the bytes at `places`."""
        if not places.size:
            return
        if places.min() < 0 or places.max() >= self.data.size:
            raise Fault(f"the bytes {places.min()} to {places.max()} are outside {self.name}")
        grains = places // self.grain
        grains = grains[np.diff(grains, prepend=-1) != 0]
        latest = self.writes[:, grains].max(axis=1)
        if is_write:
            latest = np.maximum(latest, self.reads[:, grains].max(axis=1))
            latest[pipe] = 0  # a pipe's writes do not overtake its own earlier instructions
        if (is_pending := latest > order.finished[pipe]).any():
            raise Fault(f"{_NAMES[pipe]} races with {_NAMES[is_pending.argmax()]} in {self.name}")
        (self.writes if is_write else self.reads)[pipe, grains] = order.now


def unified_buffer():
    """It starts as NaNs, so that a result shows a read of what was never written."""
    return Memory("UB", np.full(UB_BYTES, 0xFF, np.uint8), BLOCK)


class GlobalMemory:
    """The arguments, far apart. Cores never wait for each other, so none may depend on what another writes.

    Several may write the same value, as all do when a kernel reduces to a scalar.
    """

    _SPACING, _NOBODY, _SEVERAL = 2**40, -1, -2

    def __init__(self):
        self._arrays = []

    def add(self, array):
        """Gives its address."""
        memory = Memory(f"argument {len(self._arrays)}", array.reshape(-1).view(np.uint8), 1)
        self._arrays.append((memory, *np.full((2, array.nbytes), self._NOBODY, np.int8)))
        return len(self._arrays) * self._SPACING

    def read(self, core, order, pipe, address, offsets):
        memory, readers, writers, places = self._find(address, offsets)
        memory.access(order, pipe, places, False)
        self._check(memory, self._is_another(writers[places], core))
        places_first_read = places[writers[places] == self._NOBODY]
        readers[places_first_read] = np.where(self._is_another(readers[places_first_read], core), self._SEVERAL, core)
        return memory.data[places]

    def write(self, core, order, pipe, address, offsets, values):
        memory, readers, writers, places = self._find(address, offsets)
        memory.access(order, pipe, places, True)
        is_changed = self._is_another(writers[places], core) & (memory.data[places] != values)
        self._check(memory, is_changed | self._is_another(readers[places], core))
        memory.data[places], writers[places] = values, core

    def scalar(self, core, order, address, size, is_write):
        """The bytes themselves. What will be written is not known yet, so it is taken to agree with other cores."""
        memory, _, _, places = self._find(address, np.arange(size))
        if is_write:
            self.write(core, order, SCALAR, address, np.arange(size), memory.data.take(places, mode="clip"))
        else:
            self.read(core, order, SCALAR, address, np.arange(size))
        return memory.data[places[0] :][:size]

    def _find(self, address, offsets):
        number, start = divmod(address, self._SPACING)
        if not 1 <= number <= len(self._arrays):
            raise Fault(f"the address {address:#x} is outside every argument")
        return *self._arrays[number - 1], start + offsets

    def _is_another(self, cores, core):
        return (cores != self._NOBODY) & (cores != core)

    def _check(self, memory, is_race):
        if is_race.any():
            raise Fault(f"two cores race in {memory.name}")
