"""A file of results that is whole at every moment: a line of JSON for each. A later line of one name wins."""

import json


def add(path, name, **row):
    with open(path, "a") as file:
        file.write(json.dumps({"name": name, **row}) + "\n")


def read(path):
    """The rows by name. A line that was cut short, when its writer was killed, is left out."""
    rows = [json.loads(line) for line in whole_lines(path)]
    return {row["name"]: row for row in rows}


def whole_lines(path):
    with open(path) as file:
        return [line for line in file if line.endswith("\n")]


def tables(rows):
    """The benchmarks' rows: for each table, workload and contender, its figures or its error."""
    found = {}
    for row in rows.values():
        if "table" in row:
            found.setdefault(row["table"], {}).setdefault(row["workload"], {})[row["contender"]] = row
    return found
