"""Cuts a failing random program down to a few lines."""

import re

from tests.support.random_programs import Program


def pruned(lines):
    """Only the lines that the last one needs."""
    kept, needed = [], {"outputs"}
    for line in reversed(lines):
        targets, source = line.split(" = ", 1)
        if needed & (names := set(re.findall(r"\w+", targets))):
            needed = (needed | set(re.findall(r"\w+", source))) - names
            kept.append(line)
    return kept[::-1]


def smaller(lines):
    """Programs with one output fewer, an earlier output, a stage replaced by an input, or a static size."""
    program = Program("\n".join(lines))
    for at, line in enumerate(lines):
        for name in re.findall(r"\w+", line.split(" = ")[0]):
            if name[0] in "td":
                yield [*lines[: at + 1], f"outputs = [{name}]"]
    outputs = re.findall(r"\w+", lines[-1])[1:]
    for name in outputs * (len(outputs) > 1):
        yield [*lines[:-1], f"outputs = [{', '.join(other for other in outputs if other != name)}]"]
    for at, line in reversed(list(enumerate(lines))):
        name = line.split(" = ")[0]
        if name[0] == "t" and " = given" not in line:
            tensor = program.names[name]
            yield [
                *lines[:at],
                f"{name} = given({name!r}, {program.shape(tensor)}, {tensor.dtype!r})",
                *lines[at + 1 :],
            ]
        elif " = size" in line:
            yield [*lines[:at], f"{name} = {program.sizes[program.names[name].node]}", *lines[at + 1 :]]


def shrunk(lines, still_fails):
    """The smallest program found for whose text `still_fails` holds."""
    tried = {"\n".join(lines)}
    while True:
        for candidate in map(pruned, smaller(lines)):
            if (text := "\n".join(candidate)) not in tried:
                tried.add(text)
                if still_fails(text):
                    lines = candidate
                    break
        else:
            return lines
