"""A lowered module as a tree of operations. Huawei's own tool first prints each on a line, in MLIR's generic form."""

import re
import subprocess
from dataclasses import dataclass, field

from adjoin.ascend.compiler import package_folder

# These turn every view into a base, an offset, sizes and strides, and every affine map into arithmetic.
_OPTIONS = ["--expand-strided-metadata", "--lower-affine", "--mlir-print-op-generic", "--mlir-print-local-scope"]
_OPERATION = re.compile(r'(?:(%\w+)(?::(\d+))? = )?"([\w.]+)"\(([^)]*)\)(.*)')


@dataclass
class Region:
    arguments: list = field(default_factory=list)
    operations: list = field(default_factory=list)


@dataclass
class Operation:
    name: str
    results: list
    operands: list
    text: str  # its attributes and types
    regions: list = field(default_factory=list)

    def find(self, pattern):
        found = re.search(pattern, self.text)
        return found and found[1]

    def numbers(self, attribute):
        return [int(number) for number in re.findall(r"-?\d+", self.find(rf"{attribute} = array<i\d+([^>]*)>"))]

    @property
    def result_type(self):
        return self.text.rpartition(" -> ")[2]


def parse(module):
    """The functions by name."""
    tool = package_folder() / "bin" / "bishengir-opt"
    printed = subprocess.run([tool, *_OPTIONS], input=module, capture_output=True, text=True, timeout=60)
    assert not printed.returncode, printed.stderr
    top = Operation("file", [], [], "", [Region()])
    around = [top]
    for line in filter(None, map(str.strip, printed.stdout.splitlines())):
        if line.startswith("^"):
            assert not around[-1].regions[-1].operations, "a region has several blocks"
            around[-1].regions[-1].arguments = re.findall(r"(%\w+):", line)
        elif line == "}, {":
            around[-1].regions.append(Region())
        elif line.startswith("})"):
            around.pop().text += line
        else:
            result, count, name, operands, text = _OPERATION.fullmatch(line).groups()
            results = [f"{result}#{at}" for at in range(int(count))] if count else [result] if result else []
            operation = Operation(name, results, re.findall(r"%[\w#]+", operands), text)
            around[-1].regions[-1].operations.append(operation)
            if text.endswith("({"):
                operation.regions.append(Region())
                around.append(operation)
    [whole] = top.regions[0].operations
    return {function.find(r'sym_name = "(\w+)"'): function for function in whole.regions[0].operations}
