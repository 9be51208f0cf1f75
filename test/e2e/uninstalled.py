"""Lets a plug-in be compiled against the library where it was built."""

import os
import re
from pathlib import Path

from harness import LIONET, SOURCE_DIR


def pkg_config_environment(folder):
    """Writes a lionet.pc into `folder`, and returns the variables by which pkg-config finds it."""
    build = next(parent for parent in Path(LIONET).parents if (parent / "lionet.pc").exists())
    text = (build / "lionet.pc").read_text()
    text = re.sub("(?m)^libdir=.*", f"libdir={build}/.libs", text)
    (folder / "protos").mkdir()
    (folder / "protos/lionet").symlink_to(SOURCE_DIR / "src/job/proto")
    text = re.sub("(?m)^includedir=.*", f"includedir={folder}/protos", text)
    text = text.replace("Cflags:", f"Cflags: -I{SOURCE_DIR}/include -I{build}/gen")
    (folder / "lionet.pc").write_text(text)
    return {"PKG_CONFIG_PATH": f"{folder}:{os.environ.get('PKG_CONFIG_PATH', '')}"}
