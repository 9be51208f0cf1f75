"""`lionet import`: its jobs compute what OpenCV's Caffe reader does, and they train."""

import re
import unittest
from pathlib import Path

from peers import FULL_SIZE, PeerTest, need

need(["cv2"], "LIONET_OPENCV_PYTHON", "install Debian's python3-opencv", "/usr/bin/python3")

import caffe_models as models  # noqa: E402
import cv2  # noqa: E402
import numpy as np  # noqa: E402
from harness import SHARED_DIR, has_device  # noqa: E402

CAFFE = SHARED_DIR / "caffe"
FASHION = Path("/usr/share/datasets/fashion-mnist")
DEVICES = ["cpu", *filter(has_device, ["opencl", "cuda"])]

# Learns the stripes. Its convolution and norm are in place, and two layers share their weights.
NET = """\
layer { name: "in" type: "Data" top: "data" top: "label" include { phase: TRAIN }
        transform_param { scale: 0.015625 mean_value: 64 } data_param { batch_size: 8 } }
layer { name: "in" type: "Data" top: "data" top: "label" exclude { phase: TRAIN }
        transform_param { scale: 0.015625 mean_value: 64 } data_param { batch_size: 37 } }
layer { name: "conv" type: "Convolution" bottom: "data" top: "x" param { name: "w" lr_mult: 2 }
        convolution_param { num_output: 4 kernel_size: 3 weight_filler { type: "msra" } } }
layer { name: "twin" type: "Convolution" bottom: "data" top: "y" param { name: "w" }
        convolution_param { num_output: 4 kernel_size: 3 } }
layer { name: "sum" type: "Eltwise" bottom: "x" bottom: "y" top: "z" }
layer { name: "bn" type: "BatchNorm" bottom: "z" top: "z"
        batch_norm_param { moving_average_fraction: 0.5 } }
layer { name: "scale" type: "Scale" bottom: "z" top: "z" scale_param { bias_term: true } }
layer { name: "lrn" type: "LRN" bottom: "z" top: "n" lrn_param { norm_region: WITHIN_CHANNEL } }
layer { name: "gain" type: "Scale" bottom: "n" top: "n" }
layer { name: "fc" type: "InnerProduct" bottom: "n" top: "fc" inner_product_param {num_output: 3} }
layer { name: "loss" type: "SoftmaxWithLoss" bottom: "fc" bottom: "label" top: "loss" }
"""
SOLVER = 'net: "elsewhere/net.prototxt" max_iter: 30 test_iter: 1 base_lr: 0.02 '
STRIPES = ["--data", "train-images", "--labels", "train-labels",
           "--test-data", "test-images", "--test-labels", "test-labels"]

# The parts of nets with one layer of weights, on these records.
RECORDS = np.random.default_rng(6).random([8, 3, 1, 1], np.float32)
SHAPE = "shape { dim: 8 dim: 3 dim: 1 dim: 1 }"
DATA = f'layer {{ name: "data" type: "Input" top: "data" input_param {{ {SHAPE} }} }}\n'
LABEL = 'layer { name: "label" type: "Input" top: "label" input_param { shape { dim: 8 %s } } }\n'
FC = """layer { name: "fc" type: "InnerProduct" bottom: "data" top: "fc"
                inner_product_param { num_output: 3 bias_term: false } }\n"""
SIGMOID = "SigmoidCrossEntropyLoss"


def input_forms(width):
    """The ways to give a net the blobs "data" and "label", which has `width` values a sample."""
    label = f"shape {{ dim: 8 dim: {width} }}"
    both = 'name: "in" top: "data" top: "label"'
    database = 'layer {{ name: "{0}" type: "Data" top: "{0}" data_param {{ batch_size: 8 }} }}'
    return [LABEL % f"dim: {width}" + DATA,
            f'layer {{ {both} type: "Input" input_param {{ {SHAPE} {label} }} }}',
            f'input: "data" input_{SHAPE} input: "label" input_{label}',
            f'layer {{ {both} type: "HDF5Data" hdf5_data_param {{ batch_size: 8 }} }}',
            f'layer {{ {both} type: "Data" data_param {{ batch_size: 8 }} }}',
            database.format("data") + database.format("label")]


def measure(kind, first, second, settings=""):
    return f'layer {{ type: "{kind}" bottom: "{first}" bottom: "{second}" {settings} }}\n'


class Import(PeerTest):
    def write(self, name, content):
        data = content if isinstance(content, bytes) else content.encode()
        (self.folder / name).write_bytes(data)

    def imported(self, *arguments, status=0, texts=()):
        self.run_without_device("import", *arguments, "--output", "net.conf", "--overwrite",
                                status=status, texts=texts)
        return status == 0 and " ".join((self.folder / "net.conf").read_text().split())

    def opencv(self, text, records):
        self.write("opencv.prototxt", text)
        net = cv2.dnn.readNetFromCaffe(str(self.folder / "opencv.prototxt"),
                                       str(self.folder / "net.caffemodel"))
        net.setInput(np.ascontiguousarray(records, np.float32))
        return net.forward().reshape(len(records), -1)

    def compare(self, text, sample, *options, devices, deploy=None, prepare=None, old=False):
        """`prepare` does to records what the job's input is to do."""
        self.write("net.prototxt", text)
        self.write("net.caffemodel",
                   models.caffemodel(models.random_weights(deploy or text, sample), old))
        self.imported("net.prototxt", "--weights", "net.caffemodel", *options)
        records = np.random.default_rng(2).standard_normal([2, *sample], np.float32)
        theirs = self.opencv(deploy or text, prepare(records) if prepare else records)
        self.assertLess(theirs.max(), 0.999)  # Or any error would be hidden.
        for device in devices:
            with self.subTest(device=device):
                self.assert_agree(self.predict("net.conf", records, "--device", device), theirs)

    def test_the_families_match_opencv(self):
        for family in [models.googlenet, models.resnet, models.mobilenet, models.oddities]:
            with self.subTest(family=family.__name__):
                net = family(False)
                # Compiling a device's kernels takes most of the time.
                everywhere = FULL_SIZE or family is models.oddities
                self.compare(net.text, net.sample, devices=DEVICES if everywhere else ["cpu"])
            if FULL_SIZE and family is not models.oddities:
                with self.subTest(family=family.__name__, size="full"):
                    net = family(True)
                    self.compare(net.text, net.sample, devices=DEVICES)

    @unittest.skipUnless(CAFFE.exists(), "there is no ../shared/caffe")
    def test_caffes_own_nets_match_opencv(self):
        devices = DEVICES if FULL_SIZE else ["cpu"]
        with self.subTest(net="lenet"):
            text = (CAFFE / "lenet_train_test.prototxt").read_text()
            self.compare(text, [1, 28, 28], "--shape", "1x28x28", devices=devices,
                         deploy=models.deployed(text, [1, 28, 28]), prepare=lambda x: x / 256)
        mean = np.random.default_rng(3).random([1, 3, 32, 32], np.float32)
        self.write("mean.binaryproto", models.blob(mean, old=True))
        for name in ["cifar10_quick", "cifar10_full"]:
            with self.subTest(net=name):
                text = (CAFFE / f"{name}_train_test.prototxt").read_text()
                self.compare(text, [3, 32, 32], deploy=models.deployed(text, [3, 32, 32]),
                             prepare=lambda x: x - mean, devices=devices)
        with self.subTest(net="alexnet"):
            text = (CAFFE / "alexnet_deploy.prototxt").read_text()
            self.compare(text if FULL_SIZE else text.replace("4096", "32"), [3, 227, 227], old=True,
                         devices=devices)

    def test_a_larger_mean_is_cut_and_bgr_is_made_from_rgb(self):
        net = models.mobilenet(False)
        mean = np.random.default_rng(3).random([1, 3, 17, 16], np.float32)
        self.write("large.binaryproto", models.blob(mean))
        self.compare(net.text, net.sample, "--mean", "large.binaryproto", "--bgr", devices=["cpu"],
                     prepare=lambda x: x[:, ::-1] - mean[:, :, 2:14, 2:14])

    def test_check_describes_a_deployed_net_and_reads_its_weights(self):
        net = models.Net([2, 5, 5])
        net.classify(net.conv("data", 3, 3), 4)
        self.write("net.prototxt", net.text)
        self.write("net.caffemodel", models.caffemodel(models.random_weights(net.text, net.sample)))
        self.imported("net.prototxt", "--weights", "net.caffemodel")
        report = self.succeed("check", "net.conf").stdout
        self.assertRegex(report, r"kConvolution +3x\dx\d +57 ")
        self.assertIn("training    none", report)
        self.assertIn("kSoftmax", self.succeed("check", "net.conf", "--dot").stdout)
        (self.folder / "net.safetensors").unlink()
        self.refuse(["check", "net.conf"], "net.safetensors")

    def test_the_forms_of_2014(self):
        net = models.Net([2, 5, 5])
        net.classify(net.pool(net.conv("data", 3, 3)), 4)
        old = net.text.split("\n", 1)[1].replace("layer {", "layers {")
        old = re.sub(r'type: "(\w+)"', lambda kind: "type: " + kind[1].upper(), old)
        old = old.replace("INNERPRODUCT", 'INNER_PRODUCT param: "w" blobs_lr: 1 blobs_lr: 2')
        self.compare('input: "data" input_dim: 2 input_dim: 2 input_dim: 5 input_dim: 5\n' + old,
                     net.sample, deploy=net.text, old=True, devices=["cpu"])
        self.assertIn("param { lr_scale: 2 }", (self.folder / "net.conf").read_text())
        self.write("net.prototxt", old.replace("POOLING", "POWER"))
        self.imported("net.prototxt", status=2, texts=["net.prototxt:3: layer", "'POWER'"])

    def test_a_net_trains_with_each_solver(self):
        self.write("net.prototxt", NET)
        for settings, wanted in {
            'lr_policy: "multistep" gamma: 0.5 stepvalue: 5 stepvalue: 9 '
            "momentum: 0.9 iter_size: 2":
                ["step: [0, 5, 9] step_lr: [0.02, 0.01, 0.005]", "batchsize: 16",
                 "batch_shards: 2"],
            'type: "Nesterov" momentum: 0.8 lr_policy: "step" gamma: 0.5 stepsize: 20':
                ["kNesterov momentum: 0.8", "step_conf { gamma: 0.5 change_freq: 20 }"],
            'type: "Adam" momentum: 0.9 lr_policy: "inv" gamma: 0.1 power: 0.75':
                ["kAdamW", "inverse_conf { gamma: 0.1 pow: 0.75 }"],
            'solver_type: RMSPROP rms_decay: 0.9 lr_policy: "exp" gamma: 0.9':
                ["rho: 0.9", "change_freq: 1 }"],
            'type: "AdaGrad" lr_policy: "poly" power: 0.5': ["kAdaGrad", "30 power: 0.5"],
        }.items():
            with self.subTest(settings):
                self.write("solver.prototxt", SOLVER + settings)
                job = self.imported("--solver", "solver.prototxt", *STRIPES)
                for text in [*wanted, 'share_from: "conv.weight" sum_gradients: true']:
                    self.assertIn(text, job)
                self.succeed("train", "net.conf", "--overwrite")
                self.assertGreater(self.metrics("net", "test")[-1]["accuracy"], 0.9)

    def test_a_norm_that_differs_by_phase_keeps_one_set_of_parameters(self):
        norm = re.search(r'layer { name: "bn".*\n.*\n', NET)[0]
        fixed = norm.replace("moving_average_fraction: 0.5", "use_global_stats: true")
        by_phase = (norm.replace("batch_norm", "include { phase: TRAIN } batch_norm")
                    + fixed.replace("batch_norm", "include { phase: TEST } batch_norm"))
        self.write("solver.prototxt", SOLVER)
        for layers, factor in [(by_phase, "bn.weight"), (fixed, "scale.weight")]:
            with self.subTest(factor):
                self.write("net.prototxt", NET.replace(norm, layers))
                self.imported("--solver", "solver.prototxt", *STRIPES)
                self.succeed("train", "net.conf", "--overwrite")
                self.assertGreater(self.metrics("net", "test")[-1]["accuracy"], 0.9)
                learnt = self.checkpoint("net")
                self.assertNotEqual(list(learnt[factor]), [1] * 4)
                self.assertEqual(list(learnt["bn.running_var"]) == [1] * 4, layers == fixed)

    @unittest.skipUnless(CAFFE.exists() and FASHION.exists(), "it needs ../shared/caffe and "
                         "dataset-fashion-mnist")
    def test_lenet_trains_on_fashion_mnist(self):
        job = self.imported("--solver", CAFFE / "lenet_solver.prototxt",
                            "--data", FASHION / "train-images-idx3-ubyte.gz",
                            "--labels", FASHION / "train-labels-idx1-ubyte.gz",
                            "--test-data", FASHION / "t10k-images-idx3-ubyte.gz",
                            "--test-labels", FASHION / "t10k-labels-idx1-ubyte.gz")
        self.assertIn("train_steps: 10000", job)
        short = ["--steps", 150, "--set", "test_steps: 10 test_freq: 0"]
        self.succeed("train", "net.conf", *([] if FULL_SIZE else short))
        self.assertGreater(self.metrics("net", "test")[-1]["accuracy"], 0.88 if FULL_SIZE else 0.65)

    def test_slices_match_opencv(self):
        net = models.Net([6, 4, 6])
        net.add("Convolution", "data", "convolution_param { num_output: 6 kernel_size: 1 }")
        self.write("net.caffemodel", models.caffemodel(models.random_weights(net.text, net.sample)))
        net.text += """
            layer { name: "a" type: "Slice" bottom: "convolution/1" top: "a1" top: "a2" top: "a3"
                    slice_param { slice_point: 1 slice_point: 4 } }
            layer { name: "b" type: "Concat" bottom: "a3" bottom: "a1" bottom: "a2" top: "b" }
            layer { name: "c" type: "Slice" bottom: "b" top: "c1" top: "c2"
                    slice_param { axis: 3 } }
            layer { name: "d" type: "Eltwise" bottom: "c1" bottom: "c2" top: "d"
                    eltwise_param { coeff: 1 coeff: -2 } }
            layer { name: "e" type: "Slice" bottom: "d" top: "e1" top: "e2"
                    slice_param { axis: 2 slice_point: 3 } }
            layer { name: "f" type: "Concat" bottom: "e2" bottom: "e1" top: "f"
                    concat_param { axis: 2 } }"""
        records = np.random.default_rng(2).standard_normal([2, *net.sample], np.float32)
        theirs = self.opencv(net.text, records)
        for text in [net.text, net.text.replace("axis: 3", "axis: -1"),
                     net.text.replace("axis: 3", "slice_dim: 3")]:
            self.write("net.prototxt", text)
            self.imported("net.prototxt", "--weights", "net.caffemodel")
            self.assert_agree(self.predict("net.conf", records).reshape(2, -1), theirs)
        for old, new, text in [("axis: 3", "axis: 0", "not along 0"),
                               ("slice_point: 4", "slice_point: 6", "6 entries into 3 tops")]:
            self.write("net.prototxt", net.text.replace(old, new))
            self.imported("net.prototxt", status=2, texts=[text])

    def assert_one_step(self, text, answers, gradient, options=("--labels", "y.npy")):
        """One step of a layer "fc" on all 8 records. `gradient` is that of a sample's loss."""
        draw = np.random.default_rng(4)
        weight = draw.standard_normal([3, 3])
        np.save(self.folder / "x.npy", RECORDS)
        np.save(self.folder / "y.npy", answers)
        self.write("net.prototxt", text)
        self.write("net.caffemodel", models.caffemodel({"fc": [weight]}))
        self.write("solver.prototxt", 'net: "net.prototxt" base_lr: 1 max_iter: 1')
        self.imported("--solver", "solver.prototxt", "--weights", "net.caffemodel",
                      "--data", "x.npy", *options)
        self.succeed("train", "net.conf", "--overwrite")
        x = RECORDS.reshape(8, 3)
        np.testing.assert_allclose(self.checkpoint("net")["fc.weight"],
                                   (weight - gradient(x @ weight.T).T @ x / 8).ravel(), atol=1e-5)

    def test_labels_come_in_all_their_forms(self):
        labels = np.arange(8) % 3
        loss = measure("SoftmaxWithLoss", "fc", "label") + measure("Accuracy", "fc", "label")
        flat = 'layer { type: "Flatten" bottom: "label" top: "flat" }'
        for text in [*(inputs + FC + loss for inputs in input_forms(1)),
                     DATA + FC + LABEL % "" + loss,
                     DATA + LABEL % "dim: 1" + flat + FC + loss.replace('m: "label', 'm: "flat')]:
            with self.subTest(text):
                self.assert_one_step(text, labels, lambda scores: (
                    np.exp(scores) / np.exp(scores).sum(1, keepdims=True) - np.eye(3)[labels]))
        self.write("net.prototxt", DATA + LABEL % "" + (LABEL % "").replace("label", "other") + FC
                   + loss + measure("SoftmaxWithLoss", "fc", "other"))
        self.imported("net.prototxt", status=2, texts=["both 'label' and 'other'"])

    def test_losses_of_targets_are_scaled_as_caffes(self):
        targets = np.random.default_rng(5).random([8, 3], np.float32)
        inputs = DATA + LABEL % "dim: 3" + FC
        squares = lambda scores: scores - targets  # noqa: E731
        entropy = lambda scores: 1 / (1 + np.exp(-scores)) - targets  # noqa: E731
        for text, factor, gradient in [
            *((form + FC + measure("EuclideanLoss", "fc", "label"), 1, squares)
              for form in input_forms(3)),
            (inputs + measure("EuclideanLoss", "label", "fc", "loss_weight: 0.25"), 0.25, squares),
            (inputs + measure(SIGMOID, "fc", "label", "loss_weight: 3")
             + measure("EuclideanLoss", "fc", "label", "loss_weight: 0"), 3, entropy),
            (inputs + measure(SIGMOID, "fc", "label", "loss_param { normalization: VALID }"),
             1 / 3, entropy),
        ]:
            with self.subTest(text):
                self.assert_one_step(text, targets, lambda x, f=factor, g=gradient: f * g(x))
        self.imported("net.prototxt", "--data", "x.npy", status=2, texts=["'label'", "--labels"])

    def test_a_loss_weight_changes_neither_the_reported_loss_nor_the_answers(self):
        targets = np.random.default_rng(5).random([8, 3], np.float32)
        x = RECORDS.reshape(8, 3)
        start = np.random.default_rng(4).standard_normal([3, 3])
        for weight in [0.25, 3, 0, -1]:
            with self.subTest(weight):
                loss = measure("EuclideanLoss", "fc", "label", f"loss_weight: {weight}")
                self.assert_one_step(DATA + LABEL % "dim: 3" + FC + loss, targets,
                                     lambda scores, w=weight: w * (scores - targets))
                self.assertAlmostEqual(self.metrics("net", "train")[0]["loss"],
                                       ((x @ start.T - targets) ** 2).sum() / 8, delta=1e-5)
                learnt = np.reshape(self.checkpoint("net")["fc.weight"], [3, 3])
                self.assert_agree(self.predict("net.conf", RECORDS), x @ learnt.T)

    def test_settings_of_how_caffe_runs_change_nothing(self):
        self.write("net.prototxt", NET)
        self.write("solver.prototxt", SOLVER)
        plain = self.imported("--solver", "solver.prototxt", *STRIPES)
        self.write("net.prototxt", "force_backward: true " + NET.replace(
            "kernel_size: 3", "engine: CUDNN, kernel_size: 3").replace(
            "batch_size: 8", 'source: "a" "type: B"; backend:\nLMDB batch_size: 8'))
        self.write("solver.prototxt", SOLVER + "solver_mode: GPU device_id: -1")
        self.assertEqual(self.imported("--solver", "solver.prototxt", *STRIPES), plain)

    def test_a_target_may_be_the_data_or_may_learn_too(self):
        x = RECORDS.reshape(8, 3)
        flat = 'layer { type: "Flatten" bottom: "data" top: "flat" }'
        self.assert_one_step(DATA + flat + FC + measure("EuclideanLoss", "fc", "flat"), [],
                             lambda scores: scores - x, options=())
        self.assert_one_step(DATA + FC + measure(SIGMOID, "fc", "data"), np.arange(8) % 3,
                             lambda scores: 1 / (1 + np.exp(-scores)) - x)
        tanh = 'layer { type: "TanH" bottom: "fc" top: "tanh" }'
        self.assert_one_step(DATA + FC + tanh + measure("EuclideanLoss", "fc", "tanh"), [],
                             lambda s: (s - np.tanh(s)) * np.tanh(s) ** 2, options=())

    def test_overwrite_spares_a_file_that_no_import_wrote(self):
        self.write("net.prototxt", DATA + FC)
        self.write("net.caffemodel", models.caffemodel({"fc": [np.ones([3, 3])]}))
        self.imported("net.prototxt")
        self.write("net.safetensors", "precious")
        self.imported("net.prototxt", "--weights", "net.caffemodel", status=2,
                      texts=["net.safetensors exists"])
        self.assertEqual((self.folder / "net.safetensors").read_text(), "precious")
        self.run_without_device("import", "net.prototxt", *STRIPES, "--output", "train-labels",
                                "--overwrite", status=2, texts=["being read"])

    def test_all_else_is_refused_by_name(self):
        for old, new, texts in [
            ('"LRN"', '"PReLU" prelu_param { }', ["net.prototxt:13: layer 'lrn'", "'PReLU'"]),
            ("num_output: 3", "num_output: 3 axis: 2", ["net.prototxt:15: layer 'fc'", "axis: 2"]),
            ('top: "loss"', "loss_param { ignore_label: 1 }", ["net.prototxt:16", "ignore_label"]),
            ('"msra"', '"bilinear"', ["layer 'conv'", "'bilinear'"]),
            ('bottom: "y"', 'bottom: "q"', ["layer 'sum'", "top 'q'"]),
            ('bottom: "fc"', 'bottom: "n"', ["layer 'loss'", "one label a sample"]),
            ("kernel_size: 3 w", "kernel_size: 30 w", ["net.prototxt, as a job: layer 'conv'"]),
            ('"LRN"', '"Pooling" pooling_param { kernel_size: 1 stride: 2 }', ["wholly outside"]),
        ]:
            with self.subTest(new):
                self.assertIn(old, NET)
                self.write("net.prototxt", NET.replace(old, new, 1))
                self.imported("net.prototxt", "--shape", "1x8x8", status=2, texts=texts)
                self.assertFalse((self.folder / "net.conf").exists())
        self.write("net.prototxt", NET)
        for setting in ['lr_policy: "sigmoid"', 'regularization_type: "L1"', 'type: "LARS"']:
            self.write("solver.prototxt", SOLVER + setting)
            self.imported("--solver", "solver.prototxt", status=2,
                          texts=["solver.prototxt", setting.split('"')[1]])

    def test_bad_weights_are_refused_and_missing_ones_reported(self):
        self.write("net.prototxt", NET)
        weights = models.random_weights(NET, [1, 8, 8])
        whole = models.caffemodel(weights)
        huge = models.field(7, models.field(1, models.varint(1 << 40))) + models.field(5, bytes(4))
        for content, text in [
            (whole[:-5], "cut short"),
            (b"\xa2\x06" + models.varint(2**31 - 100), "cut short"),
            (models.field(100, models.field(7, huge)), "but 1 value"),
            (b"\x89HDF\r\n", "HDF5"),
            (b"", "no weights"),
            (models.caffemodel({**weights, "fc": [np.ones([3, 5]), np.ones(3)]}), "needs 3x144"),
            (models.caffemodel({**weights, "fc": weights["fc"][:1]}), "1 blob there, and 2"),
            (models.caffemodel({**weights, "bn": [np.full(4, np.nan)] * 3}), "NaN"),
            (models.caffemodel({"other": [np.ones(1)]}), "for no layer"),
        ]:
            with self.subTest(text):
                self.write("net.caffemodel", content)
                self.imported("net.prototxt", "--weights", "net.caffemodel", "--shape", "1,8,8",
                              status=2, texts=["net.caffemodel", text])
                self.assertEqual({file.suffix for file in self.folder.glob("net.*")},
                                 {".prototxt", ".caffemodel"})
        del weights["fc"]
        self.write("net.caffemodel", models.caffemodel(weights))
        self.imported("net.prototxt", "--weights", "net.caffemodel", status=2, texts=["--shape"])
        self.imported("net.prototxt", "--weights", "net.caffemodel", *STRIPES, texts=["afresh: fc"])
        self.run_without_device("import", "net.prototxt", "--output", "net.conf", status=2,
                                texts=["--overwrite"])

    def test_a_name_stays_text(self):
        name = r"a\" } seed: 5 # $(1 + 1) \\ \303\251"
        self.write("net.prototxt", NET.replace('name: "fc"', f'name: "{name}"'))
        self.write("solver.prototxt", SOLVER)
        self.imported("--solver", "solver.prototxt", *STRIPES)
        self.write("net.conf", "let unused: 1\n" + (self.folder / "net.conf").read_text())
        self.succeed("train", "net.conf", "--steps", 1)
        self.assertIn('a" } seed: 5 # $(1 + 1) \\ é.weight', self.checkpoint("net"))


if __name__ == "__main__":
    unittest.main()
