"""onnxrun test: cases, verdicts, suite files and reports."""

import os
import pty
import shutil
import subprocess
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from command_support import endless_loop, save_case
from support import BUILD, command, f32, f64, i64, node

pytestmark = pytest.mark.usefixtures("in_empty_folder")


def identity_case(folder, actual, expected):
    return save_case(folder, node("Identity"), {"x": actual}, [expected])


def summary(*arguments, status=0):
    return command("test", *arguments, status=status).stdout.splitlines()[-1]


@pytest.mark.parametrize(
    ("actual", "expected", "cause"),
    [
        (f32([1000.9, np.nan, np.inf]), f32([1000, np.nan, np.inf]), None),
        (f32([1, 1001.1]), f32([1, 1000]), "1 of 2 elements differ; the worst, at [1], is 1001.1"),
        (f32([np.nan]), f32([1]), "nan instead of 1"),
        (f32([3e38]), f32([np.inf]), "instead of inf"),
        (i64([2**53 + 1]), i64([2**53]), "9007199254740993 instead of 9007199254740992"),
        (np.complex64([1 + 2j]), np.complex64([1 - 2j]), "1+2j instead of 1-2j"),
        (["a"], ["b"], '"a" instead of "b"'),
        (f32([1]), f64([1]), "float32 [1] instead of float64 [1]"),
        (f32([1]), f32(1), "float32 [1] instead of float32 []"),
    ],
)
def test_verdicts(actual, expected, cause):
    report = command(
        "test", identity_case("case", actual, expected), status=int(bool(cause))
    ).stdout
    if cause:
        line, last = report.splitlines()
        assert line.startswith("FAIL case: output 'y'") and cause in line
        assert last == "0 passed, 1 failed, 0 skipped"
    else:
        assert report == "1 passed, 0 failed, 0 skipped\n"


def test_a_case_that_cannot_run_fails_alone():
    for name in ("good", "no_model", "no_data", "no_output"):
        identity_case(f"cases/{name}", f32(1), f32(1))
    save_case("cases/endless", endless_loop(), {"x": f32(1)}, [f32(1)])
    save_case("cases/<unknown>", node("Magic&"), {"x": f32(1)}, [f32(1)])
    os.remove("cases/no_model/model.onnx")
    os.remove("cases/no_output/test_data_set_0/output_0.pb")
    shutil.rmtree("cases/no_data/test_data_set_0")
    options = ["--timeout", 1, "--junit", "report.xml"]
    assert summary("cases", *options, status=1) == "1 passed, 5 failed, 0 skipped"
    report = ElementTree.parse("report.xml")
    causes = {
        case.get("name"): item.get("message") for case in report.iter("testcase") for item in case
    }
    assert causes["endless"] == "timed out" and "Magic&" in causes["<unknown>"]
    assert summary("cases", "--filter", "go?d") == "1 passed, 0 failed, 0 skipped"


def test_finding_nothing_is_a_failure():
    assert "model.onnx" in command("test", ".", status=1).stderr
    case = identity_case("case", f32(1), f32(1))
    assert "--filter" in command("test", case, "--filter", "other", status=1).stderr


def test_tolerances_from_the_most_particular_source():
    identity_case("cases/rough", f32(1.05), f32(1))
    Path("cases/rough/data.json").write_text('{"rtol": 0.1, "model_name": "rough"}')
    command("test", "cases")
    command("test", "cases", "--rtol", 0.01, status=1)
    Path("suite.yaml").write_text("rtol: 0\ncases: [cases]")
    command("test", "suite.yaml", status=1)
    Path("suite.yaml").write_text("rtol: 0\ncases: [{path: cases/rough, atol: 1}, cases]")
    assert summary("suite.yaml") == "1 passed, 0 failed, 0 skipped"


SUITE = """\
# a comment
root: données
cases:
  - path: my cases  # another
    rtol: "1e-1"
known_failures:
  wrong: &why expects 2
  wrong too: *why
"""


@pytest.mark.parametrize(
    ("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n")]
)
def test_suites_as_people_save_them(encoding, newline):
    for name, expected in {"near": 1.05, "wrong": 2, "wrong too": 2}.items():
        identity_case(f"suites/données/my cases/{name}", f32(1), f32(expected))
    Path("suites/suite.yaml").write_text(f"---\n{SUITE}\n---\n", encoding, newline=newline)
    assert summary("suites/suite.yaml") == "1 passed, 0 failed, 2 skipped"
    shutil.move("suites/données", "elsewhere")
    assert summary("suites/suite.yaml", "--root", "elsewhere") == "1 passed, 0 failed, 2 skipped"


def test_a_known_failure_that_passes_fails_the_suite():
    identity_case("case", f32(1), f32(1))
    Path("suite.yaml").write_text("cases: [case]\nknown_failures: {case: once wrong}")
    assert "FAIL case: it passes now" in command("test", "suite.yaml", status=1).stdout
    Path("suite.yaml").write_text("cases: [case]\nskip: {case: a matter of chance}")
    assert summary("suite.yaml") == "0 passed, 0 failed, 1 skipped"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "lists no cases"),
        ("cases: [case]\nrtoll: 1", "line 2: expected cases, known_failures, skip, root"),
        ("cases: [case]\ncases: [case]", "line 2: 'cases' is given twice"),
        ("cases: [case]\nrtol: 0,001", "line 2: expected a number"),
        ("cases: [case]\nknown_failures:\n  case:", "line 3: expected the reason"),
        (
            "cases: [case]\nknown_failures:\n  gone: why",
            "line 3: the suite has no case named 'gone'",
        ),
        ("cases:\n- absent", "line 2: ./absent: No such file"),
        ("cases: &cycle [*cycle]", "line 1: expected a path"),
        ("cases: [case]\n---\ncases: [case]", "line 3: a second document"),
        pytest.param("[" * 100000, "limit", id="deep"),
        ("cases: [café]", "UTF-8"),
    ],
)
def test_faulty_suites(text, message):
    identity_case("case", f32(1), f32(1))
    Path("suite.yaml").write_text(text, "latin-1")
    errors = command("test", "suite.yaml", status=1).stderr
    assert message in errors and "suite.yaml" in errors


def test_a_pasted_no_break_space_is_named():
    Path("suite.yaml").write_text("rtol:\N{NO-BREAK SPACE}1\ncases: [case]", "utf-8")
    assert "line 1 has a no-break space" in command("test", "suite.yaml", status=1).stderr


def test_progress_appears_only_on_a_terminal():
    assert command("test", identity_case("case", f32(1), f32(1))).stderr == ""
    screen, terminal = pty.openpty()
    subprocess.run([BUILD / "onnxrun", "test", "case"], stderr=terminal, check=True)
    assert b"[1/1, 0 failed] case" in os.read(screen, 1000)
    os.close(screen)
    os.close(terminal)
