"""Makes the build folder's Python package importable, or skips the script."""

import re
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "e2e"))

from harness import DEVICE, LIONET, SOURCE_DIR, has_sanitizers, skip_script

HERE = {"device": DEVICE, "precision": "fp32", "threads": 1}
RUN = {**HERE, "program": LIONET}


def import_lionet():
    folder = Path(LIONET).parent
    libraries = folder if folder.name == ".libs" else folder / ".libs"
    if not (libraries / "_lionet.so").exists():
        skip_script("needs --enable-python")
    if has_sanitizers():
        skip_script("Python cannot load a library that is built with the sanitizers")
    sys.path[:0] = [str(libraries), str(SOURCE_DIR / "tool/python")]
    import lionet

    return lionet


def run_guide(page, names):
    """Runs the page's Python, and leaves its variables in `names`."""
    code = "".join(re.findall(r"(?s)```python\n(.*?)```", (SOURCE_DIR / page).read_text()))
    exec(code.replace(".train(", f".train(program={LIONET!r}, device={DEVICE!r}, "), names)
