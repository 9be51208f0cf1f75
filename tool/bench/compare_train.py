#!/usr/bin/env python3
"""`lionet train` on files against `lionet bench` on the same job: what reading the data costs.

A ratio is training's samples a second over the benchmark's, whose batch is already on the device.
The two take turns, and each figure is the median of its rounds. The CIFAR-sized data is 50,000
random images in CIFAR-10's own format, converted as examples/cifar10/README.md says. The JPEGs are
2,000 made-up pictures of 500x375 and about 90 kB, and need NumPy and Pillow.

    tool/bench/compare_train.py
    tool/bench/compare_train.py --device cuda --precision bf16 jpeg jpeg-augmented
"""

import argparse
import json
import random
import shutil
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

EXAMPLES = Path(__file__).resolve().parents[2] / "examples"
DEBIAN_FASHION = "/usr/share/datasets/fashion-mnist"
JPEGS = """updater { learning_rate { base_lr: 0.001 } }
    neuralnet { layer { name: "data" store_conf {
    path: "photos" batchsize: 256 min_crop_area: 0.08 flip: true std_value: 255 } %s } }"""
# A job's file, and the settings that are added to it.
JOBS = {"lenet": ("fashion-mnist/lenet.conf", ""),
        "resnet-small": ("fashion-mnist/resnet-small.conf", ""),
        "fast": ("fashion-mnist/fast.conf", ""),
        "cifar": ("cifar10/convnet.conf", ""),
        "jpeg": ("benchmark/resnet50.conf", JPEGS % ""),
        "jpeg-augmented": ("benchmark/resnet50.conf",
                           JPEGS % "augment_conf { trivial_augment: true mixup: 0.2 cutmix: 1 }")}
REPORTS = 6  # A warm-up, and then five to take the median of, as the benchmark does.


def lionet(args: argparse.Namespace, folder: Path, *words: object) -> str:
    run = subprocess.run([args.lionet, *map(str, words)], cwd=folder, capture_output=True,
                         text=True, check=False)
    if run.returncode != 0:
        sys.exit(f"lionet {words[0]} failed:\n{run.stderr}")
    return run.stdout


def make_cifar(args: argparse.Namespace, folder: Path) -> None:
    draw = random.Random(0)
    for name, images, more in ("train", 50_000, ["--mean", "mean.bin"]), ("test", 100, []):
        batch = folder / f"{name}_batch.bin"
        batch.write_bytes(b"".join(bytes([i % 10]) + draw.randbytes(3072) for i in range(images)))
        lionet(args, folder, "convert", batch, "--output", f"{name}.bin", *more)


def make_jpegs(folder: Path) -> None:
    import numpy as np
    from PIL import Image

    draw = np.random.default_rng(0)
    for number in range(2000):
        file = folder / f"photos/{number % 1000}/{number}.jpg"
        file.parent.mkdir(parents=True, exist_ok=True)
        if number >= 50:
            shutil.copy(folder / f"photos/{number % 50}/{number % 50}.jpg", file)
            continue
        coarse = Image.fromarray(draw.integers(0, 256, (120, 160, 3), np.uint8))
        coarse.resize((500, 375), Image.Resampling.BICUBIC).save(file, quality=85)


def one_round(args: argparse.Namespace, job: Path, settings: str) -> tuple[float, float]:
    """Samples a second, of training and of the benchmark."""
    where = [job, "--device", args.device, "--precision", args.precision, "--set", settings]
    output = lionet(args, job.parent, "bench", *where, "--seconds", args.seconds)
    bench = json.loads(output.splitlines()[-1])
    steps = max(1, round(1e3 * args.seconds / (REPORTS - 1) / bench["ms_per_step"]))
    lionet(args, job.parent, "train", *where, "--steps", REPORTS * steps + 1, "--overwrite",
           "--workspace", "run", "--set", f"disp_freq: {steps} test_freq: 0 checkpoint_freq: 0")
    lines = map(json.loads, (job.parent / "run/metrics.jsonl").read_text().splitlines())
    rates = [line["samples_per_s"] for line in lines if line["phase"] == "train"]
    return statistics.median(rates[1 - REPORTS:]), bench["samples_per_s"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__,
                                     formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("jobs", nargs="*", default=["lenet", "resnet-small", "cifar"],
                        help=f"of {', '.join(JOBS)} (default: %(default)s)")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--precision", default="fp32")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=2, help="of each timing")
    parser.add_argument("--fashion", type=Path, default=DEBIAN_FASHION,
                        help="the folder of Fashion-MNIST (default: %(default)s)")
    parser.add_argument("--lionet", default="lionet", help="the program")
    args = parser.parse_args()
    if unknown := set(args.jobs) - JOBS.keys():
        parser.error(f"there is no job {min(unknown)}")
    if (program := shutil.which(args.lionet)) is None:
        parser.error("lionet was not found; install it, or give its path with --lionet")
    args.lionet = Path(program).absolute()

    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        if "cifar" in args.jobs:
            make_cifar(args, folder)
        if any(job.startswith("jpeg") for job in args.jobs):
            make_jpegs(folder)
        (folder / "fashion").symlink_to(args.fashion.absolute())
        print(f"{'samples a second':<34}{'train':>10}{'bench':>10}{'ratio':>8}")
        for label in args.jobs:
            example, settings = JOBS[label]
            job = folder / "job.conf"
            job.write_text((EXAMPLES / example).read_text().replace(DEBIAN_FASHION, "fashion"))
            rounds = [one_round(args, job, settings) for _ in range(args.rounds)]
            train, bench = map(statistics.median, zip(*rounds, strict=True))
            print(f"{label:<34}{train:>10.0f}{bench:>10.0f}{train / bench:>8.2f}", flush=True)


if __name__ == "__main__":
    main()
