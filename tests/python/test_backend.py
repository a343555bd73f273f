"""ONNX's own BackendTest runner, through onnxrun.backend, must agree with `onnxrun test`."""

import re
import unittest
import warnings

import onnx.backend.test
import onnxrun.backend
import pytest
from support import ROOT

# The runner takes the length of each item of a sequence, and this case expects a scalar among them.
BEYOND_THE_RUNNER = ["test_loop16_seq_none"]


def known_failures():
    suites = "".join(path.read_text() for path in (ROOT / "tests" / "suites").glob("*.yaml"))
    listed = re.findall(r"^  (test_\S+):(?! [&*]fused)", suites, re.M)  # those pass when optimised
    return sorted(listed + BEYOND_THE_RUNNER)


@pytest.mark.filterwarnings("ignore")
def test_only_the_known_failures_fail(tmp_path, monkeypatch):
    # The runner writes inputs for the light networks under this folder.
    monkeypatch.setenv("ONNX_HOME", str(tmp_path))
    with warnings.catch_warnings(action="ignore"):
        runner = onnx.backend.test.BackendTest(onnxrun.backend)
    cases = [
        group(name)
        for group in runner.test_cases.values()
        for name in dir(group)
        if re.fullmatch("test_.*_cpu", name)
    ]
    result = unittest.TestResult()
    unittest.TestSuite(cases).run(result)
    failed = {
        case._testMethodName.removesuffix("_cpu") for case, _ in result.failures + result.errors
    }
    print(f"{len(cases) - len(failed)} of {len(cases)} passed")
    assert not result.skipped
    assert sorted(failed) == known_failures()
