"""Prints docs/operator-list.md: list_operators.py build/onnxrun"""

import itertools
import json
import subprocess
import sys
from typing import Any

FLOATS = ["float16", "bfloat16", "float32", "float64"]
INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
FLOAT8 = [f"float8_{form}" for form in ("e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz")]
GROUPS = {"floats": FLOATS, "integers": INTEGERS, "float8": FLOAT8}

HEADING = f"""\
# Operator list

Made by `python3 scripts/list_operators.py build/onnxrun > docs/operator-list.md`.

The types are those of an operator's main operand. "Floats" are {", ".join(FLOATS)};
"integers" have 8 to 64 bits, with or without a sign. A "lowered" operator is rewritten by the
parser into others, and takes their types. [operators.md](operators.md) has the details.
"""


def describe_types(entry: dict[str, Any], every_type: set[str]) -> str:
    types = entry["types"]
    if entry["lowered"]:
        return "lowered"
    if set(types) == every_type:
        return "all"
    groups = [name for name, members in GROUPS.items() if set(members) <= set(types)]
    grouped = {member for name in groups for member in GROUPS[name]}
    return ", ".join(groups + [name for name in types if name not in grouped])


def main(command: str) -> None:
    entries = json.loads(subprocess.check_output([command, "ops", "--json"]))
    every_type = {name for entry in entries for name in entry["types"]}
    print(HEADING, end="")
    for domain, members in itertools.groupby(entries, lambda entry: entry["domain"]):
        print(f"\n## {domain}\n\n| Operator | Opsets | Types |\n|---|---|---|")
        for entry in members:
            opsets = "-".join(map(str, sorted({entry["first_opset"], entry["last_opset"]})))
            print(f"| {entry['name']} | {opsets} | {describe_types(entry, every_type)} |")


if __name__ == "__main__":
    main(sys.argv[1])
