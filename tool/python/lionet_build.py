"""What `pip install` runs: configure and make, with all that they install put into the wheel.

LIONET_CONFIGURE_FLAGS may hold further flags, such as --enable-cuda, and JOBS the number of
compilers to run at once.
"""

import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from setuptools.command.build_ext import build_ext

ROOT = Path(__file__).resolve().parents[2]
VERSION = re.findall(r"AC_INIT\(\[Lionet\], \[(.+?)\]", (ROOT / "configure.ac").read_text())[0]

# The installation finds its parts by relative paths, so this only fixes how they lie in the wheel.
WHEEL_ROOT = "/usr/local/lib"
# A wheel holds no links, so of the library's three names it keeps the one that is loaded.
LEFT_OUT = shutil.ignore_patterns("*.la", "pkgconfig", "liblionet.so", "liblionet.so.*.*")


def run_in(folder: Path, *command: str) -> None:
    subprocess.run(command, cwd=folder, check=True)


class Build(build_ext):
    def run(self) -> None:
        # Always anew: make would keep objects that were compiled for another Python.
        (ROOT / "build").mkdir(exist_ok=True)
        with tempfile.TemporaryDirectory(prefix="pip-", dir=ROOT / "build") as name:
            folder = Path(name)
            if (ROOT / "config.status").exists():  # Such sources serve no other build folder.
                run_in(ROOT, "make", "distdir", f"distdir=build/{folder.name}")
                folder = folder / "build" / "pip"
                folder.mkdir(parents=True)
            elif not (ROOT / "configure").exists():
                run_in(ROOT, "./autogen.sh")
            run_in(folder, "../../configure", "--enable-python", f"PYTHON={sys.executable}",
                   f"PYTHON_DIR={WHEEL_ROOT}", f"--exec-prefix={WHEEL_ROOT}/lionet/native",
                   f"--datadir={WHEEL_ROOT}/lionet/native/share",
                   *shlex.split(os.environ.get("LIONET_CONFIGURE_FLAGS", "")))
            run_in(folder, "make", f"-j{os.environ.get('JOBS') or len(os.sched_getaffinity(0))}")
            with tempfile.TemporaryDirectory() as stage:
                run_in(folder, "make", "install", f"DESTDIR={stage}")
                shutil.copytree(stage + WHEEL_ROOT, self.build_lib, ignore=LEFT_OUT,
                                dirs_exist_ok=True)
