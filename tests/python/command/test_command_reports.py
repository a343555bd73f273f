"""inspect, bench and ops."""

import json
import re
from pathlib import Path

import pytest
from command_support import MODELS, endless_loop, save_model
from support import command, f32, node, random

pytestmark = pytest.mark.usefixtures("in_empty_folder")
DEMO = MODELS / "pipeline3d.onnx"
HOSTILE = 'a"\\<b>&\x1b[2J\n\u202e'


def as_json(*arguments):
    return json.loads(command(*arguments, "--json").stdout)


def test_inspect_lists_lowered_nodes_in_order():
    report = as_json("inspect", MODELS / "clip_attributes.onnx")
    cast, clip = report["nodes"]
    assert (cast["name"], cast["op"], cast["inputs"]) == ("clip_cast", "Cast", ["x"])
    assert (clip["name"], clip["op"], clip["outputs"]) == ("clip_ClipByValue", "ClipByValue", ["y"])
    assert clip["inputs"][:1] == cast["outputs"]
    assert as_json("inspect", DEMO)["inputs"][0]["shape"] == ["batch", 4, 8, 8, 8]


def test_inspect_shows_what_is_unsupported():
    model = save_model([node("vendor.Magic", "x", "t"), node("Relu", "t")], {"x": f32(0)})
    assert "Unsupported: vendor.Magic x1" in command("inspect", model).stdout


def test_inspect_plans_memory_without_running():
    nodes = [node("MatMul", "a a", "t"), node("MatMul", "t t", "x"), endless_loop()]
    report = command("inspect", save_model(nodes, {"a": random(64, 64)}), timeout=60).stdout
    assert "Planned memory: 16.0 KiB" in report and "body:" in report


def test_plan_shows_fused_steps():
    optimised = as_json("inspect", DEMO, "--plan")["steps"]
    assert any("norm + clip" in step["nodes"] for step in optimised)
    assert len(optimised) < len(as_json("inspect", DEMO, "--plan", "--no-optimize")["steps"])


def test_names_stay_text():
    model = save_model(node("Relu", [HOSTILE], name=HOSTILE), {HOSTILE: f32(0)})
    assert as_json("inspect", model)["nodes"][0]["name"] == HOSTILE
    dot = command("inspect", model, "--dot").stdout
    bench = command("bench", model, "--profile", "--seconds", 0).stdout
    for text in (dot, bench, command("inspect", model).stdout, command(model, status=1).stderr):
        assert "\\x1b[2J\\" in text and not re.search("[\x1b\u202e]", text)
    structure = re.sub(r'"([^"\\]|\\.)*"', "", dot)
    assert "<b>" not in structure and "n0 -> n1" in structure and "n1 -> n2" in structure
    Path(model).write_bytes(Path(model).read_bytes().replace(b"<b>", b"\xff\xfe>"))
    assert "\\xff\\xfe" in as_json("inspect", model)["inputs"][0]["name"]


def test_bench_reports_times():
    report = as_json("bench", DEMO, MODELS / "pipeline3d_input.npy", "--seconds", 0.02)
    assert set(report) == {"load_ms", "first_ms", "median_ms", "min_ms", "runs"}
    assert 0 < report["min_ms"] <= report["median_ms"] and report["runs"] >= 1


def test_bench_sizes_random_inputs():
    def moved(*options):
        report = as_json("bench", DEMO, "--seconds", 0, "--profile", "--no-optimize", *options)
        return report["steps"][-1]["bytes"]

    assert moved("--dim", "batch=3") == moved("--shape", "volume=3x4x8x8x8") == 3 * moved()
    assert "N=3 names no dimension" in command("bench", DEMO, "--dim", "N=3", status=1).stderr


def test_trace():
    command("bench", DEMO, "--seconds", 0.01, "--trace", "trace.json")
    events = json.loads(Path("trace.json").read_text())["traceEvents"]
    assert "InstanceNorm" in events[0]["name"] and {event["ph"] for event in events} == {"X"}
    assert events[1]["ts"] == pytest.approx(events[0]["ts"] + events[0]["dur"])


def test_ops():
    entries = {(entry["domain"], entry["name"]): entry for entry in as_json("ops")}
    assert entries["ai.onnx", "Clip"]["lowered"]
    assert entries["ai.onnx", "StringSplit"]["types"] == ["string"]
    assert len(entries) == len(command("ops").stdout.splitlines())
