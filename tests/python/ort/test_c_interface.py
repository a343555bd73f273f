"""The libraries of ort/, against ONNX Runtime's header, its C++ wrapper and its own library."""

import ctypes
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import language_models
import onnx
import onnxruntime
import pytest
from onnx import TensorProto, helper
from support import BUILD, ROOT, f32, i64, make_graph, node

PRELOADED = BUILD / "python/onnxrun/libonnxrun_ort.so"
REPLACEMENT = BUILD / "ort"
GENUINE = next((Path(onnxruntime.__file__).parent / "capi").glob("libonnxruntime.so.1*"))
PACKAGE = "onnxruntime-cpp=1.24.2=*cpu"  # the newest whose build for the CPU is a small download
NOT_IMPLEMENTED = 9
TABLES = {
    "API": ("OrtApi", None),
    "MODEL_EDITOR": ("OrtModelEditorApi", "GetModelEditorApi"),
    "COMPILE": ("OrtCompileApi", "GetCompileApi"),
    "PROVIDER": ("OrtEpApi", "GetEpApi"),
    "INTEROP": ("OrtInteropApi", "GetInteropApi"),
}


def execute(*line, **keywords):
    result = subprocess.run(list(map(str, line)), capture_output=True, text=True, **keywords)
    assert result.returncode == 0, result.stdout + result.stderr
    return result


def our_slots(table):
    """A list of (kind, name)."""
    text = (ROOT / "ort/slots.h").read_text().split(f"#define {table}_SLOTS")[1].split("\n\n")[0]
    return re.findall(r"\b([SV])\((\w+)\)", text)


@pytest.fixture(scope="module")
def headers():
    prefix = BUILD / "onnxruntime-cpp"
    if not prefix.exists():
        if not shutil.which("micromamba"):
            pytest.skip("micromamba, which fetches ONNX Runtime's header, is not installed")
        execute(
            "micromamba", "create", "-qy", "--no-deps", "-p", prefix, "-c", "conda-forge", PACKAGE
        )
    return next(prefix.rglob("onnxruntime_c_api.h")).parent


@pytest.mark.parametrize("table", TABLES)
def test_slots_are_in_the_order_of_the_header(headers, table):
    text = execute("cc", "-E", "-P", "-w", headers / "onnxruntime_c_api.h").stdout
    body = text.split(f"struct {TABLES[table][0]} {{")[1].split("\n};")[0]
    theirs = [
        ("S" if re.search(r"OrtStatus(Ptr|\s*\*)\s*$", result) else "V", name)
        for result, name in re.findall(r"([^;]*?)\(\s*\*\s*(\w+)\)[^;]*;", body)
    ]
    assert len(theirs) > 10
    assert our_slots(table)[: len(theirs)] == theirs


def test_functions_and_numbers_have_the_types_and_values_of_the_header(headers, tmp_path):
    for source in (ROOT / "ort").glob("*.[ch]"):
        shutil.copy(source, tmp_path)
    numbers = re.findall(r"(\w+) = (\d+),", (ROOT / "ort/abi.h").read_text())
    assert len(numbers) > 10
    (tmp_path / "abi.h").write_text(
        "#pragma once\n#include <onnxruntime_c_api.h>\n"
        + "".join(f'_Static_assert({name} == {value}, "");\n' for name, value in numbers)
        + "#define ROW(slot, function) {SLOT_##slot, (Function)"
        "_Generic(&function, __typeof__(((OrtApi *)0)->slot): function)}\n"
    )
    options = ["-fsyntax-only", "-Werror", "-D_GNU_SOURCE", f"-I{headers}", f"-I{ROOT}/include"]
    execute("cc", *options, *tmp_path.glob("*.c"))


def test_every_other_slot_refuses_by_name():
    def call(address, result=ctypes.c_void_p, argument=None):
        return ctypes.CFUNCTYPE(result, ctypes.c_void_p)(address)(argument)

    table_type = ctypes.POINTER(ctypes.c_void_p)
    get_base = ctypes.CDLL(str(REPLACEMENT / "libonnxruntime.so")).OrtGetApiBase
    get_base.restype = table_type
    api = call(get_base()[0], table_type, 99)
    ours = {name: api[index] for index, (_, name) in enumerate(our_slots("API"))}
    sources = "".join(path.read_text() for path in (ROOT / "ort").glob("*.c"))
    implemented = set(re.findall(r"(?:ROW|HINT)\((\w+)", sources))
    for table, (_, getter) in TABLES.items():
        slots = call(ours[getter], table_type) if getter else api
        newer = [("S", "after version")] * 100
        for index, (kind, name) in enumerate(our_slots(table) + newer):
            if getter or name not in implemented:
                status = call(slots[index])
                assert (status is None) == (kind == "V")
                if status:
                    assert call(ours["GetErrorCode"], ctypes.c_int, status) == NOT_IMPLEMENTED
                    assert name in call(ours["GetErrorMessage"], ctypes.c_char_p, status).decode()
                    call(ours["ReleaseStatus"], None, status)


def tensor(shape, element=TensorProto.FLOAT):
    return helper.make_tensor_type_proto(element, shape)


def save(path, nodes, inputs, outputs, constants=None):
    graph = make_graph(nodes, inputs, list(outputs), constants)
    for output in graph.output:
        output.type.CopyFrom(outputs[output.name])
    imports = [helper.make_opsetid("", 20), helper.make_opsetid("ai.onnx.ml", 3)]
    model = helper.make_model(
        graph, opset_imports=imports, ir_version=9, producer_name="us", model_version=7
    )
    helper.set_model_props(model, {"b": "2", "a": "1"})
    onnx.save(model, path)


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    rows = tensor(["rows", 2])
    save(
        folder / "affine.onnx",
        [node("Mul", "x scale"), node("Identity", "x", "same")],
        {"x": rows, "scale": tensor([1])},
        {"y": tensor(None), "same": rows},
        {"scale": f32([2])},
    )
    text = tensor([3], TensorProto.STRING)
    save(
        folder / "text.onnx",
        node("StringConcat", "words words", "twice"),
        {"words": text},
        {"twice": text},
    )
    sequence = helper.make_sequence_type_proto
    numbers = helper.make_map_type_proto(TensorProto.INT64, tensor([]))
    optional = helper.make_optional_type_proto(tensor([2]))
    save(
        folder / "containers.onnx",
        [
            node("SequenceErase", "list", "shorter"),
            node("ai.onnx.ml.DictVectorizer", "map", "dense", int64_vocabulary=[9, 8, 7]),
            node("ai.onnx.ml.ZipMap", "scores", "zipped", classlabels_int64s=[4, 5]),
            node("Optional", "", "same", type=tensor([2])),
        ],
        {"list": sequence(tensor(["n"])), "map": numbers, "scores": tensor([2, 2])},
        {
            "shorter": sequence(tensor(["n"])),
            "dense": tensor([1, 3]),
            "zipped": sequence(numbers),
            "same": optional,
        },
    )
    ports = {"i": i64(0), "go": tensor([], TensorProto.BOOL), "a": tensor([1, 2])}
    body = make_graph([node("Identity", "go", "on"), node("Neg", "a", "b")], ports, "on b")
    loop = node("Loop", "count _ x", body=body)
    save(folder / "endless.onnx", loop, {"x": rows}, {"y": tensor(None)}, {"count": i64(1 << 60)})
    decoder = language_models.build("grouped")
    decoder.ir_version = 11
    onnx.save(decoder, folder / "decoder.onnx")
    (folder / "damaged.onnx").write_bytes(b"\xff" * 9)
    return folder


@pytest.fixture(scope="module")
def program(headers, tmp_path_factory):
    """It is linked with ONNX Runtime, and finds that in its own folder."""
    folder = tmp_path_factory.mktemp("program")
    (folder / "libonnxruntime.so.1").symlink_to(GENUINE)
    source = ROOT / "tests/ort/program.cpp"
    options = ["-std=c++17", "-pthread", f"-I{headers}", "-Wl,--enable-new-dtags,-rpath,$ORIGIN"]
    execute("c++", *options, source, GENUINE, "-o", folder / "program")
    return folder / "program"


@pytest.mark.parametrize(
    "scene", ["describe", "tensors", "containers", "binding", "cache", "threads", "mistakes"]
)
def test_a_linked_program_sees_what_it_sees_in_onnx_runtime(program, models, scene):
    expected = execute(program, models, scene)
    assert "onnxrun " not in expected.stderr
    for switch in ({"LD_PRELOAD": str(PRELOADED)}, {"LD_LIBRARY_PATH": str(REPLACEMENT)}):
        actual = execute(program, models, scene, env=os.environ | switch)
        assert re.fullmatch("onnxrun .*\n", actual.stderr)  # so the loader has no complaint
        assert actual.stdout == expected.stdout


@pytest.mark.parametrize("name", [GENUINE, "libonnxruntime.so", "/no/libonnxruntime.so.1.17.0"])
def test_a_program_that_opens_the_library_gets_ours(name):
    script = (
        f"import ctypes; ctypes.CDLL({str(name)!r}).OrtGetApiBase\n"
        "print('libonnxruntime' in open('/proc/self/maps').read())"
    )
    switched = os.environ | {"LD_PRELOAD": str(PRELOADED)}
    assert execute(sys.executable, "-c", script, env=switched).stdout == "False\n"


def test_other_libraries_are_still_found_from_the_caller(tmp_path):
    (tmp_path / "main.c").write_text(
        '#include <dlfcn.h>\nint main(void) { return !dlopen("libplugin.so", RTLD_NOW); }'
    )
    execute("cc", "-shared", "-xc", os.devnull, "-o", tmp_path / "libplugin.so")
    run_path = "-Wl,--enable-new-dtags,-rpath,$ORIGIN"
    execute("cc", tmp_path / "main.c", "-ldl", run_path, "-o", tmp_path / "main")
    execute(tmp_path / "main", env=os.environ | {"LD_PRELOAD": str(PRELOADED)})


def test_the_stand_in_package_leads_to_our_library():
    link = BUILD / "python/onnxrun/_stand_in/onnxruntime/capi/libonnxruntime.so.1"
    execute(sys.executable, "-c", f"import ctypes; ctypes.CDLL({str(link)!r}).OrtGetApiBase")
