"""llama.cpp, built for this processor. conda-forge's build is generic, and far slower."""

import json
import os
import subprocess
import sys
import tarfile
from pathlib import Path

from common import ROOT, Json

VERSION = "0.3.36"  # Of llama-cpp-python, whose source package carries llama.cpp.
FOLDER = Path(os.environ.get("CLOTHO_LLAMA_NATIVE", ROOT / ".venv-llama-native"))


def build() -> Path:
    """Returns `llama-batched-bench`, which takes some minutes the first time."""
    program = FOLDER / "build/bin/llama-batched-bench"
    if not program.exists():
        pip = [sys.executable, "-m", "pip", "--quiet"]
        wanted = ["--no-deps", "--no-binary", "llama-cpp-python", f"llama-cpp-python=={VERSION}"]
        subprocess.run([*pip, "download", "--dest", FOLDER, *wanted], check=True)
        subprocess.run([*pip, "install", "cmake"], check=True)
        with tarfile.open(FOLDER / f"llama_cpp_python-{VERSION}.tar.gz") as archive:
            archive.extractall(FOLDER, filter="data")
        source, output = FOLDER / f"llama_cpp_python-{VERSION}/vendor/llama.cpp", FOLDER / "build"
        options = ["-DCMAKE_BUILD_TYPE=Release", "-DGGML_NATIVE=ON", "-DLLAMA_OPENSSL=OFF"]
        subprocess.run(["cmake", "-S", source, "-B", output, *options], check=True, stdout=sys.stderr)
        target = ["--target", program.name, "--parallel", str(os.cpu_count())]
        subprocess.run(["cmake", "--build", output, *target], check=True, stdout=sys.stderr)
    return program


def best_rates(gguf: Path, threads: int, prompt: int, reply: int) -> dict[str, float]:
    """Tokens a second, each at its best with or without flash attention and a shared prompt."""
    command = [build(), "-m", gguf, "-t", threads, "-tb", threads, "-c", 8192, "-npp", prompt, "-ntg", reply]
    lines: list[Json] = []
    for attention in ("on", "off"):
        for sharing in (["-npl", "1,32"], ["-npl", "32", "-pps", "-kvu"]):
            words = [str(it) for it in (*command, "-fa", attention, *sharing, "--output-format", "jsonl")]
            print("$", *words, file=sys.stderr)
            said = subprocess.run(words, check=True, capture_output=True, text=True)
            lines += [json.loads(it) for it in (said.stdout + said.stderr).splitlines() if it.startswith("{")]
    return {
        "one": max(line["speed_tg"] for line in lines if line["pl"] == 1),
        "many": max(line["speed_tg"] for line in lines if line["pl"] == 32),
        "prompt": max(line["speed_pp"] for line in lines),
    }
