"""The tests and benchmarks on a real GPU, the most telling first, with no network and no installation.

The folder gets results.jsonl, which grows with each result, and log.txt and report.txt. The exit status is 0 if all
passed, 1 if anything failed, and 3 if nothing failed but the time ran out.
"""

import argparse
import collections
import contextlib
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.harness import journal
from benchmarks.yardstick import run as yardstick
from tools.gpu_run import packages
from tools.gpu_run.packages import ROOT
from tools.gpu_run.steps import STEPS

MACHINE = """
from importlib.metadata import distributions
from adjoin import cli
from adjoin.runtime.cuda import devices
cli.main(["info"])
wanted = "torch", "jax", "cupy", "cuda-", "nvidia-cublas", "nvmath", "triton"
first = {d.name: d.version for d in reversed([*distributions()])}
print(f"{'packages':<14}" + ", ".join(f"{name} {first[name]}" for name in sorted(first) if name.startswith(wanted)))
"""


class Run:
    def __init__(self, out, rehearse, scratch):
        self.journal, self.log, self.report = (out / name for name in ("results.jsonl", "log.txt", "report.txt"))
        self.rehearse, self._scratch = rehearse, scratch
        folders = [ROOT / "src", scratch / "packages"]  # tools/on-gpu has put the root on the path
        inherited = os.environ.get("PYTHONPATH", "").split(os.pathsep)
        self._settings = {
            "PYTHONPATH": os.pathsep.join([*map(str, folders), *filter(None, inherited)]),
            "PYTHONUNBUFFERED": "1",
            "ADJOIN_CACHE_DIR": str(scratch / "cache"),
        }

    def snapshot(self):
        (copy := self._scratch / "earlier.jsonl").write_bytes(self.journal.read_bytes())
        return copy

    def describe_machine(self, needs_gpu):
        """Each run notes its own machine, since one that resumes may have another GPU."""
        script = MACHINE + ("devices.get(0)" if needs_gpu else "")
        done = subprocess.run(
            [sys.executable, "-c", script], env=os.environ | self._settings, capture_output=True, text=True
        )
        print(done.stdout, end="", flush=True)
        if done.returncode:
            sys.exit(f"{done.stderr}Nothing was run. A missing package comes from tools/pack-for-gpu, in build/.")
        journal.add(self.journal, f"machine at {time.ctime()}", machine=done.stdout, rehearsal=self.rehearse)

    def take(self, name, seconds):
        step, started = STEPS[name], time.monotonic()
        with self.log.open("a") as log:
            print(f"\n==== {name}", file=log, flush=True)
            env = os.environ | self._settings | step.settings(self)
            code = exit_code(step.command(self, seconds), seconds, cwd=ROOT, env=env, stdout=log, stderr=log)
        row = {"seconds": round(time.monotonic() - started)}
        if code is None:
            row["unfinished"] = True
        elif code not in step.good_codes:
            row["error"] = f"it ended with the status {code}. See log.txt."
        journal.add(self.journal, name, **row)


def exit_code(command, seconds, **options):
    """None if the time ran out. Nothing that the command started outlives it."""
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, process_group=0, **options) as process:
        try:
            return process.wait(seconds)
        except subprocess.TimeoutExpired:
            return None
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def is_failure(row):
    return "error" in row and not row.get("unfinished")


def unfinished(names, rows):
    """The steps that have more to do."""
    waiting = [row for row in rows.values() if "table" in row and row.get("unfinished")]

    def has_more(name):
        step = STEPS[name]
        workloads = {row["workload"] for row in waiting if (row["threads"] is None) == step.needs_gpu}
        return name not in rows or rows[name].get("unfinished") or workloads & set(getattr(step, "workloads", ()))

    return [name for name in names if has_more(name)]


def kept(earlier, retry):
    """The lines of an earlier journal that stand. To retry, every step must look again for what has no result."""
    rows = journal.read(earlier)
    if retry:
        again = {name: row | {"unfinished": True} for name, row in rows.items() if "table" in row and "error" in row}
        rows = {name: row for name, row in rows.items() if name not in STEPS and "error" not in row} | again
    return "".join(json.dumps(row) + "\n" for row in rows.values())


def print_details(rows):
    for row in rows.values():
        if "machine" in row:
            print(row["name"], "(a rehearsal: no GPU ran this)" if row["rehearsal"] else "", f"\n{row['machine']}")
    for title, table in journal.tables(rows).items():
        print(title)
        yardstick.report(table, [*dict.fromkeys(contender for row in table.values() for contender in row)])
        print()
    for name, row in rows.items():
        if is_failure(row) and "table" not in row:
            print(f"---- {name}\n{row['error']}\n")


def summary(names, rows):
    outcomes = collections.Counter(row["outcome"] for row in rows.values() if "outcome" in row)
    counts = [f"{count} {outcome}" for outcome, count in sorted(outcomes.items())]
    failures, left = [name for name, row in rows.items() if is_failure(row)], unfinished(names, rows)
    lines = [f"tests: {', '.join(counts) or 'none'}; timings: {sum('time' in row for row in rows.values())}"]
    lines += [f"FAILED {name}" for name in failures[:20]]
    lines += [f"and {len(failures) - 20} more"] if failures[20:] else []
    lines += [f"unfinished: {' '.join(left)}. Go on with --resume and results.jsonl."] if left else []
    return "\n".join(lines)


def arguments():
    parser = argparse.ArgumentParser(prog="tools/on-gpu", description=__doc__)
    parser.add_argument("steps", nargs="*", metavar="STEP", help=f"by default all of {', '.join(STEPS)}")
    parser.add_argument("--out", type=Path, default=ROOT / "build" / "gpu-results", metavar="FOLDER")
    parser.add_argument("--seconds", type=float, default=570, help="stop by then (default: %(default)s)")
    parser.add_argument("--resume", type=Path, metavar="FILE", help="run only what this results.jsonl lacks")
    parser.add_argument("--retry", action="store_true", help="with --resume, also run again what failed")
    parser.add_argument("--rehearse", action="store_true", help="a sample of each step, on the emulator and the CPU")
    args = parser.parse_args()
    if unknown := [name for name in args.steps if name not in STEPS]:
        parser.error(f"there is no step {unknown[0]!r}. The steps are {', '.join(STEPS)}.")
    if args.retry and not args.resume:
        parser.error("--retry needs --resume")
    if args.resume and not args.resume.is_file():
        parser.error(f"there is no file {args.resume} to resume from")
    earlier = journal.read(args.resume).values() if args.resume else ()
    if any(row.get("rehearsal", args.rehearse) != args.rehearse for row in earlier):
        parser.error("a rehearsal and a real run cannot resume each other")
    return args


def main():
    args = arguments()
    deadline, names = time.monotonic() + args.seconds, args.steps or list(STEPS)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit("terminated"))  # so that the step's processes end too
    args.out.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        run = Run(args.out.resolve(), args.rehearse, Path(scratch))
        run.journal.write_text(kept(args.resume, args.retry) if args.resume else "")
        if (archive := packages.archive_for("{}.{}".format(*sys.version_info))).exists():
            packages.unpack(archive, Path(scratch, "packages"))
        run.describe_machine(not args.rehearse and any(STEPS[name].needs_gpu for name in names))
        for name in unfinished(names, rows := journal.read(run.journal)):
            if (seconds := deadline - time.monotonic()) >= STEPS[name].least_seconds:
                print(f"{name}, with {seconds:.0f} s left", flush=True)
                run.take(name, seconds)
            rows = journal.read(run.journal)
            with run.report.open("w") as report, contextlib.redirect_stdout(report):
                print(summary(names, rows), end="\n\n")
                print_details(rows)
    print(f"{summary(names, rows)}\nThe results are in {args.out}.")
    return 1 if any(map(is_failure, rows.values())) else 3 if unfinished(names, rows) else 0


if __name__ == "__main__":
    sys.exit(main())
