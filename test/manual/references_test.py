"""All that the manual names is there: each link, path, command and option, in prose or in code."""

import functools
import re
import subprocess
import unittest

from pages import PAGES, SOURCE_DIR, Page, simple_commands

# isort: split
from harness import lionet

OUR_PATH = re.compile(r"(?<![\w/.-])(?:\.ci|conf|docs|examples|src|test|tool)/[\w./*-]*")
# Paths that a build or a page's own commands make, and patterns.
MADE = re.compile(r"test/lionet_test$|examples/mnist|.*[A-Z]{3}")


@functools.cache
def help_of(*words):
    run = lionet(*words, "--help", cwd=".")
    return run.stdout if run.returncode == 0 else None


@functools.cache
def configure_help():
    return subprocess.run([SOURCE_DIR / "configure", "--help"], capture_output=True, text=True,
                          check=True).stdout


def options(words):
    return set(re.findall(r"(?:^|[ \[])(--\w[\w-]*)", " ".join(w for w in words if " " not in w)))


def unknown_options(words):
    """Of one of our own programs. Another's has none."""
    program, rest = words[0], words[1:]
    if program == "lionet":
        command = [word for word in rest[:1] if word.isalpha() and word.islower()]
        known = help_of(*command)
        if known is None:
            return set(command)
    elif program.endswith("/configure"):
        known = configure_help()
    elif program.startswith("tool/") and (SOURCE_DIR / program).is_file():
        known = (SOURCE_DIR / program).read_text()
        known += configure_help() if program == "tool/test.sh" else ""
        known += help_of("train") if "--" in rest else ""
    else:
        return set()
    return options(rest) - set(re.findall(r"--\w[\w-]*", known))


def lines_of(page):
    """Its commands, and the spans of code that may be commands."""
    spans = [span for span in page.spans if re.search(r"(lionet|configure|tool/\S+) ", span)]
    return spans + [line for block in page.blocks for line in block.commands()]


class References(unittest.TestCase):
    def assert_none_in_any_page(self, faults):
        self.assertEqual([(page.name, fault) for page in PAGES for fault in faults(page)], [])

    def test_each_link_leads_somewhere(self):
        def broken(page):
            for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.prose):
                path = (page.path.parent / target).resolve() if target else page.path
                if not path.exists() or (anchor and anchor not in Page(path).anchors()):
                    yield f"{target}#{anchor}"

        self.assert_none_in_any_page(broken)

    def test_the_readme_lists_every_page(self):
        self.assertEqual(set(re.findall(r"(?m)^\| \[.*?\]\((docs/.*?)\)", PAGES[0].prose)),
                         {page.name for page in PAGES if page.name.startswith("docs/")})

    def test_each_path_is_in_the_tree(self):
        def missing(page):
            for path in OUR_PATH.findall("\n".join(page.spans + lines_of(page))):
                if not MADE.match(path) and not any(SOURCE_DIR.glob(path.rstrip("/."))):
                    yield path

        self.assert_none_in_any_page(missing)

    def test_each_command_takes_its_options(self):
        self.assertEqual(unknown_options(["lionet", "check", "--dot", "[--top", "N]"]), {"--top"})
        self.assertEqual(unknown_options(["lionet", "fit"]), {"fit"})
        self.assert_none_in_any_page(
            lambda page: [(line, option) for line in lines_of(page)
                          for words in simple_commands(line) for option in unknown_options(words)])

    def test_so_does_the_example_in_each_commands_help(self):
        for name in re.findall(r"(?m)^  (\w+)", help_of().partition("Subcommands:")[2]):
            (words,) = simple_commands(help_of(name).partition("Example:")[2])
            self.assertEqual((words[:2], unknown_options(words)), (["lionet", name], set()))


if __name__ == "__main__":
    unittest.main()
