"""The manual's pages about the command say what it does."""

import os
import re
import subprocess
import sys
from pathlib import Path

from support import BUILD, ROOT, command

MANUAL = (ROOT / "docs/command.md").read_text("utf-8")


def test_examples(in_empty_folder):
    Path("models").symlink_to(ROOT / "models")
    environment = os.environ | {"PATH": f"{BUILD}:{os.environ['PATH']}"}
    sessions = "".join(re.findall(r"```console\n(.*?)```", MANUAL, re.DOTALL))
    examples = [example.split("\n", 1) for example in sessions.split("$ ")[1:]]
    assert examples
    for line, expected in examples:
        result = subprocess.run(line.split(), env=environment, capture_output=True, text=True)
        assert result.stdout + result.stderr == expected


def test_every_option_is_described():
    page = (ROOT / "docs/onnxrun.1").read_text("utf-8").replace("\\-", "-")
    options, in_manual, in_page = (
        set(re.findall(r"--[a-z][a-z-]*", text))
        for text in (command("--help").stdout, MANUAL, page)
    )
    assert options == in_manual | {"--help", "--version"} == in_page


def test_operator_list_is_current():
    made = subprocess.check_output(
        [sys.executable, ROOT / "scripts/list_operators.py", BUILD / "onnxrun"]
    )
    assert made == (ROOT / "docs/operator-list.md").read_bytes(), (
        "its first line says how to remake it"
    )
