#!/usr/bin/env python3
"""Prints the reference of a job's fields, made from the comments of src/job/proto/*.proto.

Usage: tool/check/job_reference.py >docs/reference.md
"""

import dataclasses
import re
import sys
from pathlib import Path

PROTOS = Path(__file__).resolve().parents[2] / "src" / "job" / "proto"
OPENING = re.compile(r"(message|enum) (\w+) \{(\})?")
FIELD = re.compile(r"(optional|repeated) ([\w.]+) (\w+) = \d+"
                   r"(?: \[default = (.*)\]| \[(\w+) = \w+\])?;")
VALUE = re.compile(r"(\w+) = -?\d+;")
IGNORED = re.compile(r"(syntax|package|import|option|extensions|reserved) .*;|")
HEADING = """\
# Job reference

Every field of a [job file](jobs.md), which is a [JobProto](#jobproto). A field that is not given
has its default; where none is shown and the meaning says nothing else, that is 0, false, empty, or
an enum's first value. `tool/check/job_reference.py` makes this page from the comments in
`src/job/proto/*.proto`.
"""


@dataclasses.dataclass
class Entry:
    name: str
    comment: str
    type: str = ""
    repeated: bool = False
    default: str = ""


@dataclasses.dataclass
class Block:
    """A message or an enum."""

    name: str
    is_enum: bool
    comment: str
    entries: list[Entry] = dataclasses.field(default_factory=list)


def read_blocks(path: Path) -> list[Block]:
    blocks: list[Block] = []
    around: list[Block] = []
    comments: list[str] = []
    for number, line in enumerate(path.read_text().splitlines(), 1):
        code, slashes, remark = (part.strip() for part in line.partition("//"))
        if slashes:
            comments.append(remark)
            if not code:
                continue
        comment, comments = " ".join(filter(None, comments)), []
        if match := OPENING.fullmatch(code):
            name = ".".join([block.name for block in around[-1:]] + [match[2]])
            blocks.append(Block(name, match[1] == "enum", comment))
            if not match[3]:
                around.append(blocks[-1])
        elif code == "}":
            around.pop()
        elif match := FIELD.fullmatch(code):
            if match[5] == "deprecated":
                comment = f"Accepted from SINGA's files; no effect. {comment}".strip()
            around[-1].entries.append(
                Entry(match[3], comment, match[2], match[1] == "repeated", match[4] or ""))
        elif match := VALUE.fullmatch(code):
            around[-1].entries.append(Entry(match[1], comment))
        elif not IGNORED.fullmatch(code):
            sys.exit(f"{path}:{number}: the reference has no form for this line")
    return blocks


def markdown(text: str) -> str:
    """Outside backquotes, a comment's signs stand for themselves."""
    parts = text.split("`")
    parts[::2] = [re.sub(r"([*<])", r"\\\1", part) for part in parts[::2]]
    return "`".join(parts).replace("|", "\\|")


def reference() -> str:
    known = {block.name: block for path in sorted(PROTOS.glob("*.proto"))
             for block in read_blocks(path)}
    lines = [HEADING]
    shown: set[str] = set()

    def show(block: Block) -> None:
        """The block, and then each that it is the first to use."""
        if block.name in shown:
            return
        shown.add(block.name)
        lines.extend([f"## {block.name}", ""])
        if block.comment:
            lines.extend([markdown(block.comment), ""])
        columns = ["Value", "Meaning"] if block.is_enum else ["Field", "Type", "Default", "Meaning"]
        lines.extend([f"| {' | '.join(columns)} |", "|---" * len(columns) + "|"])
        used = []
        for entry in block.entries:
            kind = entry.type
            if inner := known.get(f"{block.name}.{kind}") or known.get(kind):
                kind = f"[{kind}](#{inner.name.replace('.', '').lower()})"
                used.append(inner)
            details = ["list of " * entry.repeated + kind, entry.default and f"`{entry.default}`"]
            cells = [f"`{entry.name}`", *([] if block.is_enum else details),
                     markdown(entry.comment)]
            lines.append(f"| {' | '.join(cells)} |")
        lines.append("")
        for inner in used:
            show(inner)

    show(known["JobProto"])
    return "\n".join(lines)


if __name__ == "__main__":
    sys.stdout.write(reference())
