"""Compares tensord with eager PyTorch on the entries of PyTorch's OpInfo database, in values and gradients.

    python tests/torch/opinfo.py --samples 8                  # every float32 entry
    python tests/torch/opinfo.py --dtype int64 add sort       # two entries
    python tests/torch/opinfo.py --log run.jsonl --retry      # only what did not pass in that log

An entry passes if all its chosen samples do. It fails if one is refused, and is wrong if one gives another result.
The exit status is 0 if none is wrong, and if those that fail are listed in opinfo_failures.txt.
"""

import argparse
import faulthandler
import json
import multiprocessing
import random
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import opinfo_check

SECONDS_FOR_AN_ENTRY = 600


def listed_failures():
    lines = Path(__file__).with_name("opinfo_failures.txt").read_text().splitlines()
    return {line for line in lines if line and not line.startswith("#")}


def read_log(path):
    return {record["name"]: record for record in map(json.loads, path.read_text().splitlines())}


def append(path, record):
    with path.open("a") as log:
        print(json.dumps(record), file=log)


def work(entries, options):
    """An entry is marked as a crash until it has ended."""
    for op in entries:
        append(options.log, {"name": op.full_name, "outcome": "crashed", "reason": "the process ended", "counts": {}})
        faulthandler.dump_traceback_later(SECONDS_FOR_AN_ENTRY, exit=True)
        start = time.monotonic()
        record = opinfo_check.check(op, options.dtype, options.samples, options.seed, options.dynamic)
        append(options.log, {"name": op.full_name, **record, "seconds": round(time.monotonic() - start, 2)})
        if record["outcome"] == "crashed":
            return  # The next process gets a new server.


def report(records, expected):
    is_as_listed = True
    for name, record in records.items():
        if record["outcome"] != "passed" and (record["outcome"] != "failed" or name not in expected):
            is_as_listed = False
            print(f"{record['outcome']:8}{name}: {record['reason']}")
    outcomes = Counter(record["outcome"] for record in records.values())
    print(
        f"{outcomes['passed']} of {len(records)} entries passed ({outcomes['passed'] / len(records):.1%}), "
        f"{outcomes['failed']} failed, {outcomes['wrong']} were wrong and {outcomes['crashed']} crashed."
    )
    counts = sum((Counter(record["counts"]) for record in records.values()), Counter())
    print("Samples:", ", ".join(f"{count} {kind}" for kind, count in counts.most_common()))
    return is_as_listed


def supervise(entries, options):
    kept = read_log(options.log).values() if options.retry else []
    options.log.write_text("".join(json.dumps(record) + "\n" for record in kept if record["outcome"] == "passed"))
    while True:
        done = read_log(options.log)
        if not (left := [op for op in entries if op.full_name not in done]):
            return report(done, listed_failures())
        worker = multiprocessing.get_context("fork").Process(target=work, args=(left, options))
        worker.start()
        worker.join()


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", help="entries; the default is all")
    parser.add_argument("--dtype", default="float32")
    parser.add_argument("--entries", type=int, help="take only so many, chosen at random")
    parser.add_argument("--samples", type=int, default=3, help="the most for one entry, chosen at random")
    parser.add_argument("--seed", type=int, default=0, help="for both choices, and for the samples' values")
    parser.add_argument("--dynamic", action="store_true", help="compile with symbolic sizes")
    parser.add_argument("--log", type=Path, help="gets a line of JSON for each entry")
    parser.add_argument("--retry", action="store_true", help="skip what passed in the log")
    options = parser.parse_args()
    entries = opinfo_check.entries(options.dtype)
    if unknown := set(options.names) - set(entries):
        sys.exit(f"no entries for {options.dtype}: {' '.join(unknown)}")
    names = options.names or list(entries)
    if options.entries:
        # Each name draws its own lot, so that releases of PyTorch with other entries still share most of the choice.
        names = sorted(names, key=lambda name: random.Random(f"{name}{options.seed}").random())[: options.entries]
    with tempfile.TemporaryDirectory() as folder:
        options.log = options.log or Path(folder, "log")
        sys.exit(not supervise([entries[name] for name in names], options))


if __name__ == "__main__":
    main()
