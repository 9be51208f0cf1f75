#!/usr/bin/env python3
"""Checks imported models of images and encoders of text against their own libraries.

outputs  Each published model's output for raw images or texts is within 1e-3 of its library's.
images   ResNet-18 learns three kinds of Fashion-MNIST from `import` and `train` alone.
texts    MiniLM likewise learns to tell Python's documentation from Shakespeare.

Both of those must score 0.9 on other data, and their exports must give Lionet's answers. Run it
with a Python that has transformers, timm and sentence-transformers. It fetches the models.

    tool/check/published_models.py
    tool/check/published_models.py --device cuda --model microsoft/resnet-50 outputs
"""

import argparse
import csv
import gzip
import json
import os
import pydoc_data.topics
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from huggingface_hub import snapshot_download
from language_models import report
from PIL import Image
from torch_gradients import add_lionet_options, run_lionet

RESNET = "timm/resnet18.a1_in1k"
MINILM = "sentence-transformers/all-MiniLM-L6-v2"
MODELS = [RESNET, "google/vit-base-patch16-224", "facebook/dinov2-small",
          "distilbert/distilbert-base-uncased", MINILM]
TOLERANCE = 1e-3
LEAST_ACCURACY = 0.9
FASHION = Path("/usr/share/datasets/fashion-mnist")
GARMENTS = {1: "trousers", 7: "sneaker", 8: "bag"}
TEXTS = ["The quick brown fox jumps over the lazy dog, and then it sleeps in the sun.",
         'Un café, s\'il vous plaît: "très" BON! 東京', "No."]


def fetch(name: str) -> Path:
    return Path(name).resolve() if Path(name).is_dir() else Path(snapshot_download(
        name, allow_patterns=["*.json", "*.txt", "*model.safetensors"],
        ignore_patterns=["onnx/*", "openvino/*", "coreml/*"]))


def reads_images(folder: Path) -> bool:
    return not (folder / "tokenizer_config.json").exists()


def their_output(folder: Path, samples: list[Any]) -> Any:
    """Of the model's own library, for images or texts."""
    config = json.loads((folder / "config.json").read_text())
    if "pretrained_cfg" in config:
        import timm

        model = timm.create_model(f"local-dir:{folder}", pretrained=True).eval()
        transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
        return model(torch.stack([transform(image) for image in samples])).numpy()
    if (folder / "modules.json").exists():
        from sentence_transformers import SentenceTransformer

        return SentenceTransformer(str(folder), device="cpu").encode(samples)
    model = getattr(transformers, config["architectures"][0]).from_pretrained(folder).eval()
    if reads_images(folder):
        inputs = transformers.AutoImageProcessor.from_pretrained(folder, backend="pil")(
            samples, return_tensors="pt")
    else:
        inputs = transformers.AutoTokenizer.from_pretrained(folder)(
            samples, padding=True, return_tensors="pt")
    return model(**inputs)[0].numpy()


def write_images(folder: Path, images: dict[str, Any]) -> list[Any]:
    """Returns them in the order of their names."""
    for name, image in images.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        image.save(folder / name)
    return [images[name] for name in sorted(images)]


def write_texts(file: Path, rows: list[tuple[str, str]]) -> list[str]:
    with file.open("w", newline="") as stream:
        csv.writer(stream).writerows([("text", "source"), *rows])
    return [text for text, _ in rows]


def garments(part: str, count: int) -> dict[str, Any]:
    def read(kind: str, header: int) -> Any:
        return np.frombuffer(gzip.decompress((FASHION / f"{part}-{kind}-ubyte.gz").read_bytes()),
                             np.uint8, offset=header)

    pixels, labels = read("images-idx3", 16).reshape(-1, 28, 28), read("labels-idx1", 8)
    return {f"{GARMENTS[labels[i]]}/{i}.png": Image.fromarray(pixels[i]).convert("RGB")
            for i in np.flatnonzero(np.isin(labels, list(GARMENTS)))[:count]}


class Checker:
    def __init__(self, args: argparse.Namespace, folder: Path) -> None:
        self.args = args
        self.folder = folder
        self.device = ["--device", args.device, "--threads", str(args.threads)]

    def lionet(self, *arguments: object) -> str:
        return run_lionet(self.args.lionet, self.folder, *arguments)

    def gap(self, data: str, theirs: Any) -> float:
        self.lionet("predict", "it.conf", "--input", data, "--layer", "logits", "--output",
                    "logits.npy", "--precision", "fp32", *self.device)
        ours = np.load(self.folder / "logits.npy")
        return float(abs(ours - theirs).max()) if ours.shape == theirs.shape else float("inf")

    def outputs(self) -> bool:
        draw = np.random.default_rng(0)
        images = write_images(self.folder / "photos", {
            f"{i}.png": Image.fromarray(draw.integers(0, 256, (9, 12, 3), np.uint8)).resize(size)
            for i, size in enumerate([(401, 300), (250, 333)])})
        texts = write_texts(self.folder / "texts.csv", [(text, "") for text in TEXTS])
        results = []
        for name in self.args.model or MODELS:
            model = fetch(name)
            self.lionet("import", model, "--output", "it.conf", "--overwrite")
            data, samples = ("photos", images) if reads_images(model) else ("texts.csv", texts)
            gap = self.gap(data, their_output(model, samples))
            results.append(report(f"output of {name}", gap <= TOLERANCE, f"differs by {gap:.1e}"))
        return all(results)

    def tune(self, name: str, train: str, test: str, samples: list[Any], *options: str) -> bool:
        name = self.args.model[0] if self.args.model else name
        self.lionet("import", fetch(name), "--data", train, "--test-data", test, "--output",
                    "it.conf", *options)
        self.lionet("train", "it.conf", *self.device)
        self.lionet("export", "it.conf", "--output", "tuned", "--format", "huggingface")
        last = json.loads((self.folder / "it/metrics.jsonl").read_text().splitlines()[-1])
        gap = self.gap(test, their_output(self.folder / "tuned", samples))
        passed = last["accuracy"] >= LEAST_ACCURACY and gap <= TOLERANCE
        return report(f"fine-tuning {name}", passed,
                      f"{last['phase']} accuracy {last['accuracy']:.3f} after {last['step']} "
                      f"steps; the export differs by {gap:.1e}")

    def images(self) -> bool:
        write_images(self.folder / "train", garments("train", 120))
        return self.tune(RESNET, "train", "test",
                         write_images(self.folder / "test", garments("t10k", 60)))

    def texts(self) -> bool:
        sources = {"python": "\n".join(pydoc_data.topics.topics.values()),
                   "shakespeare": self.args.plays.read_text()}
        rows = []
        for source, text in sources.items():
            lines = sorted({line.strip() for line in text.splitlines()
                            if 7 <= line.count(" ") <= 12})
            rows += [(line, source) for line in lines[::len(lines) // 150][:150]]
        write_texts(self.folder / "train.csv", rows[::3] + rows[1::3])
        unseen = write_texts(self.folder / "test.csv", rows[2::3])
        return self.tune(MINILM, "train.csv", "test.csv", unseen, "--label-column", "source")


def main() -> None:
    checks = ["outputs", "images", "texts"]
    parser = argparse.ArgumentParser(description=__doc__,
                                     formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("checks", nargs="*", default=checks)
    parser.add_argument("--model", action="append",
                        help="a folder or a name on the hub, in place of those")
    parser.add_argument("--plays", type=Path, help="Shakespeare's text (default: %(default)s)",
                        default=Path(os.environ.get("SHARED_DIR", "../shared"),
                                     "data/tinyshakespeare.txt"))
    parser.add_argument("--device", default="cpu", help="Lionet's; PyTorch runs on the CPU")
    add_lionet_options(parser)
    args = parser.parse_args()
    if unknown := [check for check in args.checks if check not in checks]:
        parser.error(f"there is no check {unknown[0]}; there are {', '.join(checks)}")
    torch.set_num_threads(args.threads)
    torch.set_grad_enabled(False)
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    # Lionet tokenises with the python3 on PATH.
    os.environ["PATH"] = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    results = []
    for check in args.checks:
        with tempfile.TemporaryDirectory() as folder:
            results.append(getattr(Checker(args, Path(folder)), check)())
    sys.exit(0 if all(results) else 1)


if __name__ == "__main__":
    main()
