"""Runs the code blocks of every page of the manual, in order, in a folder for that page.

A block of shell or Python is run, and one that opens with a file's name is saved under it. Training
is cut down to a few steps on little data. `-k tutorial` picks a page, and `--list` shows what is
left out. LIONET_DOWNLOADS=1 also fetches packages and weights, and LIONET_FULL_SIZE=1 cuts nothing.
"""

import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

import brief_lionet
from pages import PAGES, SOURCE_DIR
from reader_files import DOWNLOADS, FULL_SIZE, TORCH_PYTHON, Desk, prepare

# isort: split
from harness import has_device

# Commands that are not run here, with the script that runs their like. references_test.py still
# checks their options and paths.
RUN_ELSEWHERE = {
    r"autogen|configure|make install|tool/(demo|test)\.sh|pip install (\.|git)":
        "tool/check/release-check.sh",
    r"--hostfile|sbatch": "test/cluster/launchers_test.py",  # Under tool/test.sh --cluster.
    r"--join|lionet join": "test/e2e/elastic_test.py",
    r"^make$|example\.so": "test/e2e/plugin_test.py",
    r"^tensorboard ": "test/manual/tensorboard_page.py",
    r"^import lionet": "test/ecosystem/python_test.py",
    r"convert_hf_to_gguf|^ollama ": "test/formats/huggingface_test.py",  # Only what they read.
    r"apt-get install": "tool/test.sh",
}
# Checks and benchmarks of many minutes, which are scripts of their own; and patterns of commands.
NOT_RUN = r"^(\w+=\S+ )*(\S*python3? )?(tool|test|\.ci)/|^lionet .*(?<![\w'\"$-])[A-Z]+(?![\w=:])"
NEEDS_DOWNLOADS = r"pip install|^hf download"


def left_out(code):
    """Why a command, or a block of Python, is not run; or None."""
    code = re.sub(r" +#.*", "", code)
    for pattern, script in RUN_ELSEWHERE.items():
        if re.search(pattern, code):
            assert (SOURCE_DIR / script).exists(), script
            return f"see {script}"
    if re.search(NOT_RUN, code):
        return "a script of its own, or a pattern"
    if re.search(NEEDS_DOWNLOADS, code) and not DOWNLOADS:
        return "needs LIONET_DOWNLOADS=1"
    return None


def list_left_out():
    for page in PAGES:
        for block in page.blocks:
            for code in [block.text] if block.language == "python" else block.commands():
                if reason := left_out(code):
                    print(f"{page.name}: {code.splitlines()[0].partition(' #')[0]}: {reason}")


class Commands(unittest.TestCase):
    def setUp(self):
        folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        (folder / "bin").mkdir()
        program = folder / "bin/lionet"
        brief = shlex.join([sys.executable, "-SB", brief_lionet.__file__])
        program.write_text(f'#!/bin/sh\nexec {brief} "$@"\n')
        program.chmod(0o755)
        self.desk = Desk(folder, {**os.environ, "HAS_CUDA": "1" * has_device("cuda"),
                                  "PATH": f"{folder}/bin:{folder}/venv/bin:{os.environ['PATH']}"})

    def run_shell(self, block):
        commands = [line.removesuffix("&") for line in block.commands() if not left_out(line)]
        script = self.desk.localised("\n".join(commands))
        if "| dot " in script and not shutil.which("dot"):
            self.skipTest("it needs Graphviz")
        if "pip install" in script:
            self.desk.shell("python3 -m venv venv")
        return self.desk.shell(script)

    def run_python(self, block):
        python = self.desk.folder / "venv/bin/python"
        if "transformers" in block.text:
            python = TORCH_PYTHON
        elif not python.exists():
            python = os.environ.get("LIONET_ONNX_PYTHON", sys.executable)
        imports = "\n".join(re.findall(r"(?m)^(?:import|from) .*", block.text))
        if subprocess.run([python, "-c", imports], capture_output=True, check=False).returncode:
            self.skipTest("LIONET_ONNX_PYTHON names no Python with onnxruntime and pillow")
        self.desk.write("block.py", self.desk.localised(block.text))
        return self.desk.shell(shlex.join([str(python), "block.py"]))

    def follow(self, page):
        prepare(self.desk, page)
        for block in page.blocks:
            output = ""
            if block.file_name:
                self.desk.write(block.file_name, block.text)
            elif block.language == "sh":
                output = self.run_shell(block)
            elif block.language == "python" and not left_out(block.text):
                output = self.run_python(block)
            if FULL_SIZE:
                print(output, end="")


for one in PAGES:
    if any(not left_out(line) for block in one.blocks if block.language == "sh"
           for line in block.commands()):
        name = re.sub(r"\W", "_", one.name.removesuffix(".md").removesuffix("/README"))
        setattr(Commands, f"test_{name}", lambda test, page=one: test.follow(page))

if __name__ == "__main__":
    if "--list" in sys.argv:
        list_left_out()
    else:
        unittest.main()
