"""Sets up Blemish in .venv beside this file, with the locked versions, and runs something in it.

python run.py demo          or any other blemish command
python run.py test          ruff, mypy, import-linter and pytest; further words go to pytest
python run.py benchmark     the benchmarks, or those named
"""

import hashlib
import os
import shutil
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).absolute().parent
BIN = "Scripts" if os.name == "nt" else "bin"
ENVIRONMENT, INSTALLER = ROOT / ".venv", ROOT / ".uv"
PROGRAMS = ENVIRONMENT / BIN
PYTHON = PROGRAMS / "python"
CHECKS = (("ruff", "check"), ("ruff", "format", "--check"), ("mypy",), ("lint-imports",))
WORKERS = ("--numprocesses=auto", "--maxprocesses=4", "--dist=loadfile", "--no-loadscope-reorder")


def call(*command, cwd=None):
    if status := subprocess.call([str(word) for word in command], cwd=cwd):
        sys.exit(status)


def install(option, lock):
    """`option` is -r to install all of a lock file, or -c to take only its versions.

    uv finds or fetches the Python of .python-version, which is the latest that all libraries support.
    """
    inputs = (ROOT / name for name in (f"requirements/{lock}", "pyproject.toml", ".python-version"))
    digest = hashlib.sha256(b"".join([option.encode(), bytes(ROOT), *map(Path.read_bytes, inputs)]))
    if (done := ENVIRONMENT / f"installed-{digest.hexdigest()[:16]}").exists():
        return
    print(f"Setting up {ENVIRONMENT}. The first time, this downloads PyTorch.", file=sys.stderr)
    if not any((INSTALLER / BIN).glob("uv*")):
        venv.create(INSTALLER, with_pip=True)
        call(INSTALLER / BIN / "python", "-m", "pip", "install", "--quiet", "uv")
    uv = INSTALLER / BIN / "uv", "--quiet"
    call(*uv, "venv", "--allow-existing", "--seed", ENVIRONMENT, cwd=ROOT)
    wanted = option, f"requirements/{lock}", "--editable", ".[train]"
    call(*uv, "pip", "install", "--python", ENVIRONMENT, *wanted, cwd=ROOT)
    done.touch()


def main(job="--help", *words):
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # modules are compiled at first use, not at install
    if job == "--help":
        print(__doc__)
    elif job == "test":
        install("-r", "dev.txt")
        if not shutil.which("chromium"):
            call(PYTHON, "-m", "playwright", "install", "chromium")
        for program, *arguments in CHECKS:
            call(PROGRAMS / program, *arguments, cwd=ROOT)
        os.environ.setdefault("OMP_NUM_THREADS", "1")  # each worker has one core
        call(PYTHON, "-m", "pytest", *WORKERS, *words, cwd=ROOT)
    elif job == "benchmark":
        install("-r", "benchmark.txt")
        call(PYTHON, "-m", "benchmarks", *words, cwd=ROOT)
    else:
        install("-c", "dev.txt")
        call(PYTHON, "-m", "blemish", job, *words)


if __name__ == "__main__":
    main(*sys.argv[1:])
