"""What `pip install` runs: configure and make, with all that they install put into the wheel.

LIONET_CONFIGURE_FLAGS may hold further flags, such as --enable-cuda.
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


class Build(build_ext):
    def run(self) -> None:
        folder = ROOT / "build" / "pip"
        folder.mkdir(parents=True, exist_ok=True)
        if not (ROOT / "configure").exists():
            subprocess.run(["./autogen.sh"], cwd=ROOT, check=True)
        flags = shlex.split(os.environ.get("LIONET_CONFIGURE_FLAGS", ""))
        subprocess.run(["../../configure", "--enable-python", f"PYTHON={sys.executable}",
                        f"PYTHON_DIR={WHEEL_ROOT}", f"--exec-prefix={WHEEL_ROOT}/lionet/native",
                        *flags], cwd=folder, check=True)
        make = ["make", f"-j{len(os.sched_getaffinity(0))}"]
        subprocess.run(make, cwd=folder, check=True)
        with tempfile.TemporaryDirectory() as stage:
            subprocess.run(["make", "install", f"DESTDIR={stage}"], cwd=folder, check=True)
            shutil.copytree(stage + WHEEL_ROOT, self.build_lib, ignore=LEFT_OUT, dirs_exist_ok=True)
