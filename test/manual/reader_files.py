"""The files that each page takes its reader to have, small enough for a test."""

import array
import atexit
import functools
import gzip
import math
import os
import random
import re
import shlex
import shutil
import struct
import subprocess
import tempfile
import unittest
from pathlib import Path

from brief_lionet import STEPS
from pages import SOURCE_DIR

# isort: split
from harness import SHARED_DIR, STRIPES_JOB, write_stripes
from sample_data import write_inputs, write_photos
from uninstalled import pkg_config_environment

FULL_SIZE = bool(os.environ.get("LIONET_FULL_SIZE"))
DOWNLOADS = bool(os.environ.get("LIONET_DOWNLOADS"))
TORCH_PYTHON = os.environ.get("LIONET_TORCH_PYTHON")
FASHION = "/usr/share/datasets/fashion-mnist"
FASHION_IMAGES = 120
SMALLER = {"width": 24, "depth": 2}
DEPLOYED_NET = """\
layer { name: "data" type: "Input" top: "data" input_param { shape { dim: [1, 3, 4, 4] } } }
layer { name: "fc" type: "InnerProduct" bottom: "data" top: "fc"
        inner_product_param { num_output: 2 bias_term: false } }
layer { name: "prob" type: "Softmax" bottom: "fc" top: "prob" }
"""


def shared(name):
    if not (SHARED_DIR / name).exists():
        raise unittest.SkipTest(f"there is no ../shared/{name}")
    return SHARED_DIR / name


def one_test_batch(text):
    return text if FULL_SIZE else re.sub(r"(test_iter|test_steps): *\d+", r"\1: 1", text)


def field(key, body):
    """A protobuf field of bytes, of less than 16 KiB."""
    return key + bytes([len(body) & 127 | 128, len(body) >> 7]) + body


def caffe_blob(*shape):
    count = shape[0] * shape[1] * shape[2] * shape[3]
    values = array.array("f", (index % 7 / 7 for index in range(count)))
    return field(b"\x3a", field(b"\x0a", bytes(shape))) + field(b"\x2a", values.tobytes())


class Desk:
    """The folder in which a page's commands run."""

    def __init__(self, folder, environment):
        self.folder = folder
        self.environment = environment

    def write(self, name, content):
        (self.folder / name).write_bytes(content.encode() if isinstance(content, str) else content)

    def shell(self, script):
        run = subprocess.run(["bash", "-euxo", "pipefail", "-c", script], cwd=self.folder,
                             env=self.environment, text=True, stdout=subprocess.PIPE,
                             stderr=subprocess.STDOUT, check=False)
        assert run.returncode == 0 and "Recovering" not in run.stdout, run.stdout
        return run.stdout

    def fashion(self):
        """A folder with the first images of each of the data set's files."""
        if not Path(FASHION).exists():
            raise unittest.SkipTest("it needs dataset-fashion-mnist")
        folder = self.folder / "fashion"
        if not FULL_SIZE and not folder.exists():
            folder.mkdir()
            for file in Path(FASHION).glob("*ubyte.gz"):
                size = 16 + 784 * FASHION_IMAGES if "images" in file.name else 8 + FASHION_IMAGES
                with gzip.open(file) as whole:
                    head = bytearray(whole.read(size))
                head[4:8] = struct.pack(">I", FASHION_IMAGES)
                (folder / file.name).write_bytes(gzip.compress(head, 1))
        return FASHION if FULL_SIZE else str(folder)

    def localised(self, text):
        return text.replace(FASHION, self.fashion()) if FASHION in text else text

    def example(self, name, copy=None, *, published=False):
        """Copies a job, and shrinks it, unless it is to fit its `published` weights."""
        text = self.localised((SOURCE_DIR / "examples" / name).read_text())
        if not FULL_SIZE:
            text = re.sub(r"/step\d+", f"/step{STEPS}", text)
            text = re.sub(r"(?m)^let context: \d+", "let context: 16", text)
            text = text.replace("[3, 224, 224]", "[3, 32, 32]").replace("resize: 236", "resize: 36")
        if not published:
            text = text.replace('checkpoint_path: "model.safetensors"', "")
        if not published and not FULL_SIZE:
            text = text.replace("num_output: 4096", "num_output: 32")
            text = re.sub(r"(?<= filters: )(128|256|512)\b", "64", text)
            for constant, value in SMALLER.items():
                text = re.sub(rf"(?m)^let {constant}: \d+", f"let {constant}: {value}", text)
        path = self.folder / (copy or Path(name).name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        return text

    def numbers(self, name, shape):
        header = str({"descr": "<f4", "fortran_order": False, "shape": shape}).ljust(117) + "\n"
        count = math.prod(shape)
        values = array.array("f", (index % 11 / 10 for index in range(count)))
        self.write(name, b"\x93NUMPY\1\0\x76\0" + header.encode() + values.tobytes())

    def tokens(self):
        self.write("tokens.bin", array.array("H", range(4000)).tobytes())


def prepare_any(desk, page):
    """Every page has a job.conf and photos. One in examples/ has its folder's files, and any other
    has examples/ itself."""
    write_stripes(desk.folder, "train", 101)
    write_stripes(desk.folder, "test", 37)
    desk.write("job.conf", STRIPES_JOB)
    write_photos(desk.folder / "photos")
    if page.name.startswith("examples/"):
        # Without their modes, as the sources may be read-only.
        for source in filter(Path.is_file, page.path.parent.iterdir()):
            shutil.copyfile(source, desk.folder / source.name)
        published = DOWNLOADS and "hf download" in page.path.read_text()
        for job in page.path.parent.glob("*.conf"):
            desk.example(f"{job.parent.name}/{job.name}", published=published)
    for block in page.blocks:
        for name in re.findall(r"examples/([\w-]+/[a-z][\w-]*\.conf)", block.text):
            desk.example(name, f"examples/{name}")


def jobs(desk):
    draw = random.Random(0)
    for name in ["train.csv", "test.csv"]:
        desk.write(name, "".join(",".join(map(str, [row % 10, *draw.choices(range(17), k=64)]))
                                 + "\n" for row in range(40)))


def data(desk):
    desk.shell(f"cp {desk.fashion()}/train-*.gz .")
    desk.example("fashion-mnist/lenet.conf")
    desk.numbers("x.npy", (40, 3, 64))
    desk.numbers("y.npy", (40,))


def predict(desk):
    desk.example("fine-tune/resnet18.conf", "photos.conf")
    write_photos(desk.folder / "new-photos")
    table(desk)
    desk.example("table/penguins.conf")
    desk.example("char-gpt/gpt.conf")
    characters(desk)
    text = desk.example("benchmark/gpt2.conf")
    desk.write("gpt2.conf", text.replace("shape:", 'path: "tokens.bin" tokens: kUint16 shape:'))
    desk.tokens()
    desk.shell("cp penguins.csv birds.csv\n"
               "for job in photos penguins gpt gpt2; do lionet train $job.conf; done")


def lenet(desk):
    desk.example("fashion-mnist/lenet.conf")


def trained_lenet(desk):
    lenet(desk)
    desk.shell("lionet train lenet.conf")


def caffe(desk):
    desk.write("deploy.prototxt", DEPLOYED_NET)
    desk.write("net.caffemodel",
               field(b"\xa2\x06", field(b"\x0a", b"fc") + field(b"\x3a", caffe_blob(1, 1, 2, 48))))
    desk.write("mean.binaryproto", caffe_blob(1, 3, 6, 6))
    for name in ["lenet_solver.prototxt", "lenet_train_test.prototxt"]:
        desk.write(name, one_test_batch(shared(f"caffe/{name}").read_text()))


def onnx(desk):
    desk.write("job.conf", """
        train_steps: 1 updater { type: kSGD learning_rate { type: kFixed base_lr: 0.1 } }
        neuralnet {
          layer { type: kInput store_conf { path: "photos" shape: [3, 8, 8] batchsize: 2 } }
          layer { type: kConvolution convolution_conf { num_filters: 4 } }
          layer { type: kInnerProduct } layer { type: kSoftmaxLoss }
        }""")
    desk.numbers("inputs.npy", (2, 3, 8, 8))
    desk.shell("lionet train job.conf && lionet export job.conf --output net.onnx")


def singa(desk):
    desk.write("conv.conf", one_test_batch(shared("singa/jobs/mnist/conv.conf").read_text()))


def extending(desk):
    desk.environment |= pkg_config_environment(desk.folder)


def alexnet(desk):
    write_inputs((desk.folder / "alexnet.conf").read_text(), desk.folder)


def cifar10(desk):
    draw = random.Random(0)
    (desk.folder / "cifar-10-batches-bin").mkdir()
    for name in ["test_batch", *(f"data_batch_{number}" for number in range(1, 6))]:
        desk.write(f"cifar-10-batches-bin/{name}.bin",
                   b"".join(bytes([label]) + draw.randbytes(3072) for label in range(10)))


def characters(desk):
    desk.write("input.txt", "ROMEO: what light?\n" * 200)


def fine_tune(desk):
    shutil.copy(desk.folder / "photos/class0/0.png", desk.folder / "new-photo.jpg")


def use_torch_python(desk):
    if not TORCH_PYTHON:
        raise unittest.SkipTest("LIONET_TORCH_PYTHON names no Python with transformers")
    desk.environment["PATH"] = desk.environment["PATH"].replace(
        "/venv/bin:", f"/venv/bin:{Path(TORCH_PYTHON).parent}:", 1)


def language_models(desk):
    """Without downloads, a tiny random model takes the place of the published one."""
    shutil.copytree(SOURCE_DIR / "examples/chat", desk.folder / "examples/chat",
                    copy_function=shutil.copyfile)
    use_torch_python(desk)
    if not DOWNLOADS:
        desk.shell(shlex.join([TORCH_PYTHON, "-B", str(SOURCE_DIR / "test/formats/tiny_models.py"),
                               "SmolLM2-135M-Instruct"]))


@functools.cache
def tiny_encoders():
    folder = tempfile.mkdtemp()
    atexit.register(shutil.rmtree, folder)
    Desk(folder, os.environ).shell(
        shlex.join([TORCH_PYTHON, "-B", str(SOURCE_DIR / "test/formats/tiny_encoders.py")]))
    return folder


def published_models(desk):
    """Tiny random models, which any download replaces, and a little data."""
    use_torch_python(desk)
    shutil.copytree(tiny_encoders(), desk.folder, dirs_exist_ok=True)


def table(desk):
    shutil.copy(shared("data/penguins.csv"), desk.folder)


PREPARE = {
    "README.md": published_models,
    "docs/caffe.md": caffe,
    "docs/data.md": data,
    "docs/export.md": trained_lenet,
    "docs/extending.md": extending,
    "docs/jobs.md": jobs,
    "docs/language-models.md": language_models,
    "docs/onnx.md": onnx,
    "docs/predict.md": predict,
    "docs/published-models.md": published_models,
    "docs/report.md": lenet,
    "docs/singa.md": singa,
    "docs/training.md": jobs,
    "docs/watching.md": lenet,
    "examples/alexnet/README.md": alexnet,
    "examples/char-gpt/README.md": characters,
    "examples/char-rnn/README.md": characters,
    "examples/cifar10/README.md": cifar10,
    "examples/fine-tune/README.md": fine_tune,
    "examples/table/README.md": table,
}


def prepare(desk, page):
    prepare_any(desk, page)
    if page.name in PREPARE:
        PREPARE[page.name](desk)
