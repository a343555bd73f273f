"""Tries a range of seeds, and prints each fault."""

import argparse
import collections
import sys

from differential.trial import Fault, try_seed

parser = argparse.ArgumentParser(prog="python -m differential", description=__doc__)
parser.add_argument("first", type=int)
parser.add_argument("last", type=int)
parser.add_argument("operators", nargs="*", help="use only these")
parser.add_argument("--verbose", action="store_true", help="name each seed before trying it")
arguments = parser.parse_args()

confirmed = collections.Counter()
fault_count = 0
for seed in range(arguments.first, arguments.last + 1):
    if arguments.verbose:
        print("seed", seed, flush=True)
    try:
        confirmed.update(try_seed(seed, arguments.operators))
    except Fault as fault:
        fault_count += 1
        print(f"seed {seed}: {fault}", flush=True)
print(
    f"{fault_count} faults; peers confirmed {confirmed.total()} nodes of {len(confirmed)} operators"
)
sys.exit(fault_count > 0)
