"""Tries a range of seeds, and prints each fault."""

import argparse
import collections
import sys

from differential.accuracy import try_accuracy_seed
from differential.control import try_control_seed
from differential.hostile import try_hostile_seed
from differential.layers import try_layers_seed
from differential.trial import Fault, try_seed

parser = argparse.ArgumentParser(prog="python -m differential", description=__doc__)
parser.add_argument("first", type=int)
parser.add_argument("last", type=int)
parser.add_argument("operators", nargs="*", help="use only these")
parser.add_argument("--verbose", action="store_true", help="name each seed before trying it")
parser.add_argument("--hostile", action="store_true", help="damage the nodes, and only run them")
parser.add_argument("--control", action="store_true", help="make loops, branches and sequences")
parser.add_argument("--layers", action="store_true", help="make networks of wide layers")
parser.add_argument("--accuracy", action="store_true", help="judge products of ugly data")
arguments = parser.parse_args()


def try_accuracy(seed, _):
    return [name.split(",")[0] for name in try_accuracy_seed(seed)[1]]


attempt = try_hostile_seed if arguments.hostile else try_seed
attempt = try_control_seed if arguments.control else attempt
attempt = try_layers_seed if arguments.layers else attempt
attempt = try_accuracy if arguments.accuracy else attempt
confirmed = collections.Counter()
fault_count = 0
for seed in range(arguments.first, arguments.last + 1):
    if arguments.verbose:
        print("seed", seed, flush=True)
    try:
        confirmed.update(attempt(seed, arguments.operators))
    except Fault as fault:
        fault_count += 1
        print(f"seed {seed}: {fault}", flush=True)
print(f"{fault_count} faults; {confirmed.total()} nodes of {len(confirmed)} operators passed")
sys.exit(fault_count > 0)
