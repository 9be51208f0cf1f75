"""Stands in for `lionet` in the manual's commands, and runs it with their work cut down.

Without a GPU, what asks for one runs on the CPU.
"""

import os
import sys

STEPS = 2


def cut(words):
    def drop(option):
        if option in words:
            del words[words.index(option):words.index(option) + 2]

    def replace(option, value):
        drop(option)
        words.extend([option, str(value)])

    if "cuda" in words and not os.environ.get("HAS_CUDA"):
        replace("--device", "cpu")
        drop("--precision")
    if os.environ.get("LIONET_FULL_SIZE"):
        return words
    if words[0] in {"train", "bench"}:
        replace("--batch", 4)
    if words[0] == "train":
        replace("--steps", STEPS + ("--resume" in words))
    if words[0] == "bench":
        replace("--seconds", 0.05)
    if words[0] == "generate":
        replace("--length", 5)
    return words


if __name__ == "__main__":
    os.execv(os.environ["LIONET"], ["lionet", *cut(sys.argv[1:])])
