"""A cache changes no result, whatever happens to the model, the entries or their writers.

`check` takes every operator through a cache, so these tests are about the folder.
"""

import mmap
import os
import pickle
import re
import resource
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx
import onnxrun
import pytest
from support import BUILD, command, i64, make_graph, make_model, node, random

pytestmark = [pytest.mark.usefixtures("in_empty_folder"), pytest.mark.filterwarnings("error")]

CACHE = Path("cache")
X = random(1, 64, 24, 24)
ONE = np.ones((1, 256), np.float32)


def network():
    """With a batch norm to fold, and a layer whose Winograd weights are derived."""
    nodes = [
        node("Conv", "x w", "sums", pads=[1] * 4),
        node("BatchNormalization", "sums scale shift shift scale", "normal"),
        node("Flatten", "normal", "flat", axis=3),
        node("MatMul", "flat m"),
    ]
    weights = {"w": random(64, 64, 3, 3), "m": random(24, 300)}
    weights |= {"scale": abs(random(64)) + 1, "shift": random(64)}
    return make_model(nodes, {"x": X}, constants=weights, dynamic=True)


def summing(weight, columns=256):
    """Each output is 256 times the weight."""
    weights = {"w": np.full((256, columns), weight, np.float32)}
    return make_model(node("MatMul", "x w"), {"x": ONE}, constants=weights)


def save(model, path="model.onnx", external=False):
    Path(path).with_name("data").unlink(missing_ok=True)
    onnx.save(model, path, save_as_external_data=external, location="data")
    return path


def cached(model="model.onnx", **options):
    return onnxrun.InferenceSession(model, cache_folder=CACHE, **options)


def weight_of(model="model.onnx", **options):
    [y] = cached(model, **options).run(None, {"x": ONE})
    assert (y == y[0, 0]).all()
    return y[0, 0] / 256


def entries():
    """Each file, with what tells it from one that has replaced it."""
    return {path: (path.stat().st_ino, path.stat().st_mtime_ns) for path in CACHE.iterdir()}


def mapped_files(process="self"):
    """Names that have been removed or replaced end in "(deleted)"."""
    maps = Path(f"/proc/{process}/maps").read_text()
    return set(re.findall(rf"{re.escape(str(CACHE.resolve()))}/(.*)", maps))


def start(program):
    prelude = "import sys, numpy as np, onnxrun\n"
    prelude += "session = onnxrun.InferenceSession('model.onnx', cache_folder='cache', threads=1)\n"
    return subprocess.Popen(
        [sys.executable, "-W", "error", "-c", prelude + program],
        env=os.environ | {"PYTHONPATH": str(BUILD / "python")},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    )


@pytest.mark.parametrize("external", [False, True])
@pytest.mark.parametrize("options", [{}, {"optimize": False}, {"instruction_set": "generic"}])
def test_the_bits_are_those_without_a_cache(external, options):
    path = save(network(), external=external)
    plain = onnxrun.InferenceSession(path, **options)
    made = None
    for _ in range(2):
        session = cached(**options)
        for x in (X, X[..., :8, :]):
            assert (
                session.run(None, {"x": x})[0].tobytes() == plain.run(None, {"x": x})[0].tobytes()
            )
        assert mapped_files() == {path.name for path in entries()}
        assert entries() == (made := made or entries())
        del session
    assert options or len(made) > 1
    assert not mapped_files()


def test_ports_metadata_subgraphs_and_strings_are_kept():
    branches = {
        f"{name}_branch": make_graph(node(op, "x w", name))
        for name, op in (("then", "MatMul"), ("else", "Add"))
    }
    nodes = [node("If", "flag", **branches), node("Gather", "words index", "word")]
    constants = {"w": random(32, 32), "words": ["", "a\0b", "ü" * 999], "index": i64([2, 1, 0])}
    feed = {"x": random(32, 32, seed=1), "flag": np.array(True), "index": i64([1, 1, 0])}
    model = make_model(nodes, feed, "y word", constants)
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "rows"
    onnx.helper.set_model_props(model, {"classes": "cat dog"})
    plain = onnxrun.InferenceSession(save(model))
    for session in (cached(), cached()):
        for method in ("inputs", "outputs", "overridable_initializers", "modelmeta"):
            assert getattr(session, f"get_{method}")() == getattr(plain, f"get_{method}")()
        for given in (feed, {"x": feed["x"], "flag": np.array(False)}):
            for pair in zip(session.run(None, given), plain.run(None, given), strict=True):
                np.testing.assert_array_equal(*pair)


def test_options_have_entries_of_their_own():
    save(network())
    choices = [{}, {"optimize": False}, {"precision": "bf16"}, {"extra_outputs": ["sums"]}]
    choices += [{"extra_outputs": ["flat"]}, {"cann_strict": True}, {"dimensions": {"n": 1}}]
    for count, options in enumerate(choices, 1):
        cached(threads=1, **options), cached(threads=3, **options)
        assert len(entries()) == count
    with pytest.raises(onnxrun.OutOfMemory):
        cached(memory_limit=100_000)


def test_another_build_has_entries_of_its_own():
    np.save("x.npy", ONE)
    assert weight_of(save(summing(1))) == 1
    command("model.onnx", "x.npy", "--cache", CACHE)
    assert len(entries()) == 2


@pytest.fixture(params=["disk", "memory"])
def folder(request):
    if request.param == "memory" and not os.access("/dev/shm", os.W_OK):
        pytest.skip("there is no tmpfs")
    with tempfile.TemporaryDirectory(dir="/dev/shm" if request.param == "memory" else ".") as name:
        yield Path(name).resolve()


@pytest.mark.parametrize("external", [False, True])
def test_an_edit_in_place_that_keeps_the_size_and_mtime_is_noticed(folder, external):
    path = save(summing(1), folder / "model.onnx", external)
    weights = folder / "data" if external else path
    before = weights.stat()
    start = weights.read_bytes().index(np.float32(1).tobytes() * 99)
    with open(weights, "r+b", buffering=0) as file:
        for weight in range(2, 12):
            assert weight_of(path) == weight - 1
            os.pwrite(file.fileno(), np.full(256 * 256, weight, np.float32), start)
            os.utime(weights, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert len(entries()) == 1


def test_edits_through_a_mapping_are_noticed(folder):
    path = save(summing(1), folder / "model.onnx", external=True)
    with open(folder / "data", "r+b") as file, mmap.mmap(file.fileno(), 0) as mapping:
        for weight in range(2, 6):
            mapping[:] = np.full(256 * 256, weight, np.float32).tobytes()
            assert weight_of(path) == weight


def test_external_data_is_found_and_confined_again():
    for weight in (1, 2):
        Path(f"models/{weight}").mkdir(parents=True)
        save(summing(weight), f"models/{weight}/model.onnx", external=True)
    path, link = shutil.copy("models/1/model.onnx", "models"), Path("models/data")
    for weight in (1, 2, 1):
        link.unlink(missing_ok=True)
        link.symlink_to(f"{weight}/data")
        assert weight_of(path) == weight_of(Path(path).read_bytes(), external_data_folder="models")
        assert weight_of(path) == weight
    Path("models/1").rename("outside")
    with pytest.raises(onnxrun.SystemFailure, match="cannot find"):
        cached(path)
    Path("models/1").symlink_to("../outside")
    with pytest.raises(onnxrun.InvalidModel, match="leads out"):
        cached(path)


def test_a_model_may_stop_having_external_data():
    for weight, external in enumerate((True, False, True)):
        assert weight_of(save(summing(weight), external=external)) == weight
        assert len(entries()) == 1


def test_derived_weights_follow_a_changed_model():
    model = network()
    for seed in range(3):
        changed = onnx.numpy_helper.from_array(random(64, 64, 3, 3, seed=seed), "w")
        model.graph.initializer[0].CopyFrom(changed)
        expected = onnxrun.InferenceSession(save(model)).run(None, {"x": X})
        assert np.array_equal(cached().run(None, {"x": X}), expected)
        assert len(entries()) == 2


def test_bytes_are_known_by_their_contents():
    for weight in (1, 2, 1, 2):
        assert weight_of(summing(weight).SerializeToString()) == weight
    assert len(entries()) == 2


def test_a_pickled_session_keeps_its_cache():
    pickled = pickle.dumps(cached(save(summing(3))))
    made = entries()
    copy = pickle.loads(pickled)
    assert copy.run(None, {"x": ONE})[0][0, 0] == 768
    assert mapped_files() and entries() == made


def overwrite(path, offset, keeps_times=False):
    before = path.stat()
    with open(path, "r+b") as file:
        file.seek(offset % before.st_size)
        file.write(b"\x7f" * 64)
    if keeps_times:
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def replace_by_another_model(path):
    known = set(entries())
    cached(summing(5).SerializeToString())
    [other] = set(entries()) - known
    other.replace(path)


def replace_by_link(path):
    path.rename(path.name)
    path.symlink_to(Path(path.name).resolve())


def give_away(path):
    if os.geteuid():
        pytest.skip("only root can")
    os.chown(path, 12345, -1)


@pytest.mark.parametrize(
    "damage",
    [
        lambda path: os.truncate(path, 0),
        lambda path: os.truncate(path, path.stat().st_size - 1),
        lambda path: overwrite(path, -1000),
        lambda path: overwrite(path, 0, keeps_times=True),
        lambda path: overwrite(path, 640, keeps_times=path.stem.endswith("0" * 16)),
        lambda path: path.chmod(0o666),
        lambda path: (path.unlink(), os.mkfifo(path)),
        lambda path: (path.unlink(), path.mkdir()),
        replace_by_another_model,
        replace_by_link,
        give_away,
    ],
)
def test_damaged_and_foreign_entries_are_made_again(damage):
    expected = cached(save(network())).run(None, {"x": X})
    sizes = {path: path.stat().st_size for path in entries()}
    for path in sizes:
        path.chmod(0o600)
        damage(path)
    assert np.array_equal(cached().run(None, {"x": X}), expected)
    assert {path: path.stat().st_size for path in entries()} == sizes
    assert {(path.lstat().st_mode, path.lstat().st_uid) for path in sizes} == {
        (0o100400, os.geteuid())
    }


def test_a_session_outlives_its_folder_and_its_model():
    expected = onnxrun.InferenceSession(save(network())).run(None, {"x": X})
    session = cached()
    assert CACHE.stat().st_mode & 0o777 == 0o700
    shutil.rmtree(CACHE)
    os.truncate("model.onnx", 0)
    assert np.array_equal(session.run(None, {"x": X}), expected)


def test_racing_writers_all_map_the_same_entries():
    np.save("x.npy", X)
    [y] = onnxrun.InferenceSession(save(network())).run(None, {"x": X})
    program = "print(session.run(None, {'x': np.load('x.npy')})[0].sum(), flush=True); input()"
    workers = [start(program) for _ in range(4)]
    try:
        assert [worker.stdout.readline().strip() for worker in workers] == [str(y.sum())] * 4
        for worker in workers:
            assert mapped_files(worker.pid) == {path.name for path in entries()}
    finally:
        for worker in workers:
            worker.communicate("\n")


def drafts():
    return list(CACHE.glob("*.onnxrun.*"))


def stop_while_writing(line):
    for _ in range(20):
        shutil.rmtree(CACHE, ignore_errors=True)
        writer = subprocess.Popen([BUILD / "onnxrun", *line], stdout=subprocess.DEVNULL)
        while writer.poll() is None:
            try:
                if any(path.stat().st_size for path in drafts()):
                    writer.send_signal(signal.SIGSTOP)
                    os.waitid(os.P_PID, writer.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)
                    if drafts():
                        return writer
                    writer.kill()
            except FileNotFoundError:
                pass
    raise AssertionError("the writer was never caught")


@pytest.mark.parametrize("fate", [signal.SIGKILL, signal.SIGCONT])
def test_a_writer_that_hangs_or_is_killed_harms_nobody(fate):
    np.save("x.npy", ONE)
    line = [save(summing(2, columns=1 << 15)), "x.npy", "--cache", CACHE, "-o", "y.npy"]
    writer = stop_while_writing(line)
    try:
        assert not command(*line).stderr
        assert (np.load("y.npy") == 512).all() and len(drafts()) == 1
    finally:
        writer.send_signal(fate)
    assert writer.wait() == (0 if fate == signal.SIGCONT else -fate)
    assert weight_of(summing(1).SerializeToString()) == 1
    assert not drafts() and len(entries()) == 2


def run_despite(problem, *wrapper, folder=CACHE, **keywords):
    """The command gives the right answer, and says what is wrong with the cache, if anything is."""
    np.save("x.npy", ONE)
    line = [*wrapper, BUILD / "onnxrun", "model.onnx", "x.npy", "--cache", folder]
    result = subprocess.run(line, capture_output=True, text=True, check=True, **keywords)
    assert "512" in result.stdout
    assert f"not cached in {folder}: {problem}" in result.stderr if problem else not result.stderr


def after_mounting(script):
    """A wrapper, whose mounts only it can see."""
    line = ["unshare", "--map-root-user", "--mount", "sh", "-c", f'{script} && "$@"', "sh"]
    CACHE.mkdir(exist_ok=True)
    if not shutil.which("unshare") or subprocess.run([*line, "true"]).returncode:
        pytest.skip("mounting is not allowed")
    return line


def test_a_full_disk():
    save(summing(2))
    run_despite("No space left", *after_mounting("mount -t tmpfs -o size=64k none cache"))


def test_a_limit_on_the_size_of_files():
    save(summing(2))
    limit = resource.RLIMIT_FSIZE, (9999, 9999)
    run_despite("File too large", preexec_fn=lambda: resource.setrlimit(*limit))
    assert not entries()


def test_a_read_only_folder_serves_what_it_has():
    save(summing(2))
    read_only = after_mounting("mount --bind cache cache && mount -o remount,bind,ro cache")
    run_despite("Read-only file system", *read_only)
    run_despite(None, *after_mounting("true"))
    run_despite(None, *read_only)
    save(summing(2))
    run_despite("Read-only file system", *read_only)


def test_folders_are_made_or_explained():
    save(summing(2))
    run_despite(None, folder="deep/er/cache/")
    run_despite("Not a directory", folder="x.npy/cache")
    run_despite("Not a directory", folder="x.npy")
    with pytest.warns(UserWarning, match="not cached in .*x.npy: Not a directory"):
        onnxrun.InferenceSession("model.onnx", cache_folder="x.npy")


def test_a_pipe_is_not_cached():
    np.save("x.npy", ONE)
    line = [BUILD / "onnxrun", "/dev/stdin", "x.npy", "--cache", CACHE]
    result = subprocess.run(line, input=summing(2).SerializeToString(), capture_output=True)
    assert b"512" in result.stdout and b"not a regular file" in result.stderr


def test_the_least_recently_used_make_room():
    CACHE.mkdir()
    bystander = CACHE / "notes.onnxrun"
    bystander.write_bytes(bytes(1 << 20))
    files = {}
    for age, weight in enumerate((1, 2, 3, 1, 4)):
        known = set(entries())
        assert weight_of(summing(weight).SerializeToString(), cache_limit=900_000) == weight
        for path in set(entries()) - known:
            files[weight] = path
            os.utime(path, ns=(age * 10**9, path.stat().st_mtime_ns))
    kept = {bystander, files[1], files[3], files[4]}
    assert set(entries()) == kept
    with pytest.warns(UserWarning, match="does not fit within the limit"):
        assert weight_of(summing(5).SerializeToString(), cache_limit=9999) == 5
    assert set(entries()) == kept


def test_rows_that_are_never_read_take_no_memory():
    table = np.arange(1 << 24, dtype=np.float32).reshape(-1, 256)
    rows = i64(range(0, len(table), 2048))
    model = make_model(node("Gather", "table rows"), {"rows": rows}, constants={"table": table})
    session = cached(save(model, external=True))
    assert np.array_equal(session.run(None, {"rows": rows})[0], table[rows])
    [entry] = entries()
    smaps = Path("/proc/self/smaps").read_text()
    resident = re.findall(rf"{entry.name}\n(?:.*\n)*?Rss: +(\d+) kB", smaps)
    assert 0 < sum(map(int, resident)) << 10 < table.nbytes / 10
