#!/usr/bin/env python3
"""Between text and GPT-2's token ids, which are what Lionet reads and writes.

    ./text.py encode book.txt
    ./text.py generate 'The meaning of life is' --length 40 --top-k 40

`encode` writes tokens.bin, for training. `generate` passes its other options to `lionet generate`;
the variable LIONET may name that program. Both need tokenizer.json, in the working directory or
beside this script, and `pip install tokenizers`.
"""

import argparse
import os
import struct
import subprocess
import sys
from pathlib import Path
from typing import Any

from tokenizers import Tokenizer

HERE = Path(__file__).resolve().parent
END_OF_TEXT = "<|endoftext|>"


def load_tokenizer() -> Any:
    for path in (Path("tokenizer.json"), HERE / "tokenizer.json"):
        if path.exists():
            tokenizer = Tokenizer.from_file(str(path))
            # From version 1.0 on, only a compiled one encodes.
            return tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer
    sys.exit("there is no tokenizer.json; README.md shows how to fetch it")


def encode(files: list[Path], output: Path) -> None:
    tokenizer = load_tokenizer()
    ids: list[int] = []
    for file in files:
        try:
            text = file.read_text(encoding="utf-8-sig")
        except (OSError, UnicodeError) as error:
            sys.exit(f"cannot read {file} as UTF-8: {error}")
        ids += tokenizer.encode(text + END_OF_TEXT).ids
    output.write_bytes(struct.pack(f"<{len(ids)}H", *ids))
    print(f"{output}: {len(ids)} tokens")


def generate(prompt: str, job: Path, options: list[str]) -> None:
    tokenizer = load_tokenizer()
    ids = tokenizer.encode(prompt or END_OF_TEXT).ids
    command = [os.environ.get("LIONET", "lionet"), "generate", str(job),
               "--tokens", " ".join(map(str, ids)), *options]
    try:
        run = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=False)
    except OSError as error:
        sys.exit(f"cannot run {command[0]}: {error.strerror}; set LIONET to its path")
    if run.returncode != 0:
        sys.exit(run.returncode)
    print(tokenizer.decode([int(word) for word in run.stdout.split()]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__,
                                     formatter_class=argparse.RawDescriptionHelpFormatter)
    commands = parser.add_subparsers(dest="command", required=True)
    encoding = commands.add_parser("encode")
    encoding.add_argument("files", nargs="+", type=Path)
    encoding.add_argument("--output", type=Path, default=Path("tokens.bin"))
    generating = commands.add_parser("generate", allow_abbrev=False)
    generating.add_argument("prompt")
    generating.add_argument("--job", type=Path, default=HERE / "gpt2.conf")
    args, others = parser.parse_known_args()
    if args.command == "generate":
        generate(args.prompt, args.job, others)
    elif others:
        parser.error(f"encode has no option {others[0]}")
    else:
        encode(args.files, args.output)


if __name__ == "__main__":
    main()
