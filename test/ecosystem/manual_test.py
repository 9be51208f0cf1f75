"""The parts of the manual that are made from the code: reference, help, man page, completion."""

import os
import re
import shutil
import subprocess
import sys
import unittest
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "e2e"))

from harness import SOURCE_DIR, lionet


def output_of(*command, **options):
    run = subprocess.run(command, text=True, capture_output=True, check=True, **options)
    assert run.stderr == "", run.stderr
    return run.stdout


def options_by_command():
    """As --help lists them."""
    listing = lionet("--help", cwd=".").stdout.partition("Subcommands:")[2]
    return {name: set(re.findall(r"^  (?:-h,)?(--[\w-]+)", lionet(name, "--help", cwd=".").stdout,
                                 re.MULTILINE))
            for name in re.findall(r"^  (\w+)", listing, re.MULTILINE)}


class ManualTest(unittest.TestCase):
    def test_the_reference_is_current(self):
        made = output_of(sys.executable, SOURCE_DIR / "tool/check/job_reference.py")
        self.assertTrue(made == (SOURCE_DIR / "docs/reference.md").read_text(),
                        "run: tool/check/job_reference.py >docs/reference.md")
        self.assertIn("| `checkpoint_seconds` | float | `60` | Seconds between timed", made)
        anchors = {name.replace(".", "").lower() for name in re.findall(r"(?m)^## (.*)", made)}
        self.assertEqual(set(re.findall(r"\]\(#(\w+)\)", made)), anchors)

    def test_the_chart_is_current(self):
        made = output_of(sys.executable, SOURCE_DIR / "tool/bench/speed_chart.py")
        self.assertTrue(made == (SOURCE_DIR / "docs/speed.svg").read_text(),
                        "run: tool/bench/speed_chart.py >docs/speed.svg")

    def test_each_command_has_an_example_with_its_own_options(self):
        for name, options in options_by_command().items():
            with self.subTest(name):
                example = lionet(name, "--help", cwd=".").stdout.partition("Example:")[2]
                self.assertRegex(example, rf"\blionet {name}\b")
                for words in re.findall(rf"lionet {name}\b(.*)", example):
                    self.assertLessEqual(set(re.findall(r" (--[\w-]+)", words)), options)

    def test_bash_completes_commands_and_their_options(self):
        script = lionet("manual", "bash", cwd=".").stdout
        ask = 'COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1)); _lionet; echo "${COMPREPLY[@]}"'

        def complete(*words):
            return set(output_of("bash", "-c", script + ask, "bash", "lionet", *words).split())

        commands = options_by_command()
        self.assertIn("--resume", commands["train"])
        self.assertEqual(complete(""), {*commands, "--help", "--version"})
        self.assertEqual(complete("tr"), {"train"})
        self.assertEqual(complete("train", "le"), set())  # Which leaves it to the files' names.
        for name, options in commands.items():
            self.assertEqual(complete(name, "job.conf", "--"), options)

    @unittest.skipUnless(shutil.which("groff"), "groff is not installed")
    def test_the_man_page_has_every_command_option_and_example(self):
        page = output_of("groff", "-man", "-ww", "-Tascii", "-P-cbou", "-rLL=300n",
                         input=lionet("manual", "man", cwd=".").stdout,
                         env={**os.environ, "LC_ALL": "C"})
        sections = {part.split()[0]: part for part in re.split(r"(?m)^   lionet ", page)[1:]}
        commands = options_by_command()
        self.assertEqual(set(sections), set(commands))
        for name, options in commands.items():
            self.assertEqual(set(re.findall(r"(?m)^ {7}(--[\w-]+)", sections[name])),
                             options - {"--help"})
            example = lionet(name, "--help", cwd=".").stdout.partition("Example:")[2]
            self.assertIn(" ".join(example.split()), " ".join(sections[name].split()))


if __name__ == "__main__":
    unittest.main()
