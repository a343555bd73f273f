"""Holds the modules to the include rules of docs/architecture.md."""

import re
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]

# The folders of src/ that each folder may include. Everyone may include the public header.
ALLOWED = {
    "include": set(),
    "src/base": {"base"},
    "src/graph": {"base", "graph"},
    "src/parser": {"base", "graph", "parser", "onnx"},
    "src/kernels": {"base", "kernels"},
    "src/runtime": {"base", "graph", "kernels", "runtime"},
    "src/engines": {"base", "graph", "kernels", "runtime", "engines"},
    "src/ops": {"base", "graph", "kernels", "runtime", "engines", "ops"},
    "src/optimize": {"base", "graph", "kernels", "runtime", "engines", "ops", "optimize"},
    "src/exec": {
        "base",
        "graph",
        "kernels",
        "runtime",
        "engines",
        "ops",
        "optimize",
        "parser",
        "exec",
    },
    "src/cuda": {"base", "graph", "kernels", "runtime", "engines", "ops", "cuda"},
    "tools": set(),
    "python": set(),
    "ort": set(),
    "examples": set(),
}
MODULES = ALLOWED["src/exec"] | {"onnx", "cuda"}

# Headers through which the library would reach the system. src/base/os wraps what it needs of them.
SYSTEM_HEADERS = re.compile(
    r"(sys|linux|asm)/|"
    r"(unistd|fcntl|pthread|threads|sched|semaphore|signal|dlfcn|time|dirent|poll|spawn)\.h"
)


def complaint(folder: str, path: str, header: str) -> str | None:
    if folder == "tools" and header == "base/limits.h":
        return None
    module = header.split("/")[0]
    if module in MODULES and "/" in header and module not in ALLOWED[folder]:
        return f"{folder} may not include {module}"
    if ".." in header:
        return "includes start at a module's folder"
    if SYSTEM_HEADERS.match(header) and re.match(r"src/(?!base/os/)", path):
        return "calls to the system belong in src/base/os"
    if "protobuf-c" in header and folder != "src/parser":
        return "only the parser knows protobuf"
    if re.match(r"cuda_|cudnn|cublas", header) and folder != "src/cuda":
        return "only the back end knows CUDA"
    if module in ("graph", "runtime", "engines", "ops") and path.startswith("src/cuda/kernels/"):
        return "kernels know only their jobs"
    if re.search(r"intrin\.h|arm_neon\.h", header) and not path.startswith("src/kernels/isa/"):
        return "intrinsics belong in src/kernels/isa"
    if header.startswith(("kernels/vector", "kernels/isa")) and folder != "src/kernels":
        return "only kernels use vectors"
    if folder == "src/kernels" and re.match(r"base/(thread_pool|allocator|region|buffer)", header):
        return "kernels neither allocate nor start threads"
    return None


def main() -> int:
    complaints = []
    for folder in ALLOWED:
        for file in sorted((ROOT / folder).rglob("*.[ch]*")):
            path = file.relative_to(ROOT).as_posix()
            for header in re.findall(r'^#include ["<](.+?)[">]', file.read_text(), re.MULTILINE):
                if reason := complaint(folder, path, header):
                    complaints.append(f"{path} includes {header}: {reason}")
    print("\n".join(complaints) or "The include rules hold.")
    return bool(complaints)


if __name__ == "__main__":
    sys.exit(main())
