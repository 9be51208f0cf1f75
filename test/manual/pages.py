"""The manual's pages, taken apart into code blocks, commands and spans of code."""

import re
import shlex
import sys
import textwrap
from dataclasses import dataclass
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "e2e"))

from harness import SOURCE_DIR

FENCE = re.compile(r"(?ms)^ *```(\w*)\n(.*?)^ *```$")


@dataclass
class Block:
    language: str
    text: str

    @property
    def file_name(self):
        """A block that opens with a file's name as a comment is that file."""
        match = re.match(r"(?:#|//) ([\w-]+\.\w+)\n", self.text)
        return match and match[1]

    def commands(self):
        """Each on one line."""
        lines = re.sub(r" *\\\n *", " ", self.text).splitlines()
        if self.language == "sh":
            return [line for line in lines if line.strip() and not line.startswith("#")]
        return [line.removeprefix("$ ") for line in lines if re.match(r"(\$ )?lionet ", line)]


class Page:
    def __init__(self, path):
        self.path = path
        self.name = str(path.relative_to(SOURCE_DIR))
        text = path.read_text()
        self.blocks = [Block(language, textwrap.dedent(body))
                       for language, body in FENCE.findall(text)]
        self.prose = FENCE.sub("", text)
        self.spans = [" ".join(span.split()).replace(r"\|", "|")
                      for span in re.findall(r"`([^`]+)`", self.prose)]

    def anchors(self):
        """As GitHub makes them from the headings."""
        return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-")
                for heading in re.findall(r"(?m)^#+ (.*)", self.prose)}


def simple_commands(line):
    """The words of each command of a list, a pipeline or a loop's body."""
    lexer = shlex.shlex(line, posix=True, punctuation_chars=";&|")
    lexer.whitespace_split = True
    commands = [[]]
    for word in lexer:
        if not word.strip(";&|"):
            commands.append([])
        elif commands[-1] or not re.fullmatch(r"do|sudo|\w+=.*", word):
            commands[-1].append(word)
    return [words for words in commands if words]


PAGES = [Page(path) for pattern in ["README.md", "docs/*.md", "examples/**/README.md"]
         for path in sorted(SOURCE_DIR.glob(pattern))]
