"""Older x86-64 processors, whose code a newer one can run."""

from dataclasses import replace

from adjoin.runtime import host

_BASELINE = ("64bit", "sse", "sse2")
_AVX2 = (*_BASELINE, "sse3", "ssse3", "sse4.1", "sse4.2", "avx", "avx2", "fma", "f16c", "bmi", "bmi2")
PROCESSORS = {"avx2": ("haswell", _AVX2, 32), "baseline": ("x86-64", _BASELINE, 16)}


def can_run(name):
    return all(map(host.processor().has, PROCESSORS[name][1]))


def as_processor(name, machine):
    cpu, features, vector_bytes = PROCESSORS[name]
    return replace(machine, cpu=cpu, features=",".join(f"+{f}" for f in features), vector_bytes=vector_bytes)
