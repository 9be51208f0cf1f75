"""A job that cannot mean what it says is refused, and its healthy neighbours are not."""

import random
import struct
import unittest
import zlib

from harness import JobTest, write_idx

UPDATER = "updater { type: kSGD learning_rate { type: kFixed } }"
SOFTMAX_LOSS = "type: kSoftmaxLoss"
NEXT_TOKEN = ["name: 'text' type: kCharRNN unroll_len: 4 "
              "char_rnn_conf { path: 'text' unroll_len: 4 batchsize: 2 }",
              "name: 'next' type: kRNNLabel unroll_len: 4",
              "name: 'in' type: kEmbedding unroll_len: 4 "
              "embedding_conf { vocab_size: 8 feature_dim: 6 }"]


def source(name, settings, more=""):
    return f"name: '{name}' type: kInput {more} store_conf {{ batchsize: 4 {settings} }}"


def dense(name, outputs, more=""):
    return (f"name: '{name}' type: kInnerProduct {more} "
            f"innerproduct_conf {{ num_output: {outputs} }}")


def squares(prediction, target, more=""):
    return f"type: kEuclideanLoss srclayers: ['{prediction}', '{target}'] {more}"


def gather(name, of, index):
    return f"name: '{name}' type: kGather srclayers: '{of}' gather_conf {{ index: {index} }}"


def joined(*names):
    return f"name: 'both' type: kConcate srclayers: {list(names)} concate_conf {{ concate_dim: 1 }}"


TABLE = source("data", "path: 'd.csv' label_column: 'kind'")
CLASSIFIER = [dense("scores", 2), SOFTMAX_LOSS]
X, Y = source("x", "path: 'x.idx'"), source("y", "path: 'y.idx'")
SEGMENTER = ["name: 'out' type: kConvolution convolution_conf { num_filters: 1 kernel: 1 }",
             "type: kSigmoidLoss srclayers: ['out', 'mask']"]


class RulesTest(JobTest):
    def setUp(self):
        super().setUp()
        draw = random.Random(1)
        self.write("d.csv", "a,b,kind\n" + "".join(
            f"{draw.random():.3f},{draw.random():.3f},{i % 2}\n" for i in range(20)))
        self.write("text", "abcdefgh" * 8)
        for name in "xy":
            write_idx(self.folder / f"{name}.idx", [20, 4], [draw.randrange(9) for _ in range(80)])

    def write(self, name, text):
        (self.folder / name).write_text(text)

    def pictures(self, *names):
        """White PNG files of 4x4 pixels."""
        def chunk(body):
            return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))

        for name in names:
            (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
            (self.folder / f"{name}.png").write_bytes(
                b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR" + struct.pack(">IIB4x", 4, 4, 8))
                + chunk(b"IDAT" + zlib.compress(b"\0\xff\xff\xff\xff" * 4)) + chunk(b"IEND"))

    def net(self, layers, top=""):
        body = "".join(f"layer {{ {layer} }}\n" for layer in layers)
        self.job.write_text(f"train_steps: 1 {UPDATER} {top}\nneuralnet {{\n{body}}}")

    def passes(self, layers, top=""):
        self.net(layers, top)
        self.assertNotIn("Warning", self.succeed("check", "job.conf").stderr)

    def breaks(self, allowance, layers, *texts, top=""):
        """The job is refused, and passes with the `allow` that the message names."""
        self.net(layers, top)
        self.refuse(["check", "job.conf"], "job.conf:", f"`allow: {allowance}`", *texts)
        self.passes(layers, f"{top} allow: {allowance}")


class Commands(RulesTest):
    def test_train_and_test_refuse_too_and_a_stored_run_goes_on_with_its_allowance(self):
        self.edit_job('layer { name: "loss" type: kSoftmaxLoss srclayers: ["scores", "data"] }',
                      "layer { type: kSoftmax } layer { type: kSoftmaxLoss }")
        self.refuse(["train", "job.conf"], "kSoftmaxTwice")
        self.assertFalse((self.folder / "stripes").exists())
        allow = ["--set", "allow: kSoftmaxTwice"]
        self.train("stripes", "--steps", 2, *allow)
        self.succeed("test", "job.conf", *allow)
        self.train("stripes", "--steps", 3, "--resume", *allow)
        self.assertEqual(self.checkpoint_steps("stripes")[-1], 3)

    def test_a_clip_needs_two_bounds(self):
        def check(bounds):
            return ["check", "job.conf", "--set", f"updater {{ {bounds} }}"]

        self.refuse(check("clip_high: 5"), "every negative gradient", "`clip_low: -5`")
        self.refuse(check("clip_low: -5"), "every positive gradient", "`clip_high: inf`")
        self.refuse(check("clip_low: 5 clip_high: 5"), "clips nothing")
        for low in ["-5", "-inf", "0"]:
            self.succeed(*check(f"clip_high: 5 clip_low: {low}"))

    def test_the_bare_accuracy_is_that_of_the_last_loss(self):
        self.edit_job('layer { name: "scores"', """
            layer { name: "side" type: kInnerProduct innerproduct_conf { num_output: 3 } }
            layer { name: "aside" type: kSoftmaxLoss } layer { name: "scores" """)
        self.edit_job('layer { name: "loss"', """
            layer { name: "top" type: kAccuracy argsort_conf { topk: 3 } }
            layer { name: "same" type: kAccuracy } layer { name: "loss" """)
        self.train("run")
        line = self.metrics("run", "test")[-1]
        self.assertEqual(line["accuracy"], line["accuracy/same"])
        self.assertEqual(line["accuracy/top"], 1)
        self.assertIn("accuracy/aside", line)


class Layers(RulesTest):
    def test_a_norm_of_one_value(self):
        def net(*middle):
            return [TABLE, dense("h", 4), *middle, *CLASSIFIER]

        norm = "name: 'bn' type: kBatchNorm"
        for cluster in ["batch_shards: 4", "batch_shards: 3", "nworkers_per_group: 4"]:
            self.breaks("kNormOfOneValue", net(norm), "'bn'", "one value",
                        top=f"cluster {{ {cluster} }}")
        rows = "cluster { batch_shards: 4 }"
        self.passes(net(norm), "cluster { batch_shards: 2 }")
        self.passes(net(norm + " frozen: true"), rows)
        self.passes(net("type: kReshape reshape_conf { shape: [1, 2, 2] }", norm), rows)
        pixel = "type: kReshape reshape_conf { shape: [4, 1, 1] }"
        self.breaks("kNormOfOneValue", net(pixel, norm), "'bn'", top=rows)
        self.breaks("kNormOfOneValue", net(pixel, "type: kLayerNorm"), "`axis`", "4x1x1")

    def test_probabilities_are_no_scores(self):
        head = [TABLE, dense("scores", 2)]
        for between in [[], ["type: kDropout", "type: kSplit"],
                        ["type: kReshape reshape_conf { shape: [1, 2] }",
                         "type: kTranspose transpose_conf { order: [2, 1] }"],
                        ["type: kReshape reshape_conf { shape: [1, 1, 2] }",
                         "type: kResize resize_conf { scale: 2 }",
                         "type: kAvgPool pooling_conf { global: true }",
                         "name: 'mean' type: kSplit", joined("mean", "mean")],
                        ["type: kAdd srclayers: ['p', 'p'] eltwise_conf { coeff: [0.5, 0.5] }"]]:
            self.breaks("kSoftmaxTwice", [*head, "name: 'p' type: kSoftmax", *between,
                                          SOFTMAX_LOSS], "layer 'p'")
        for sigmoid in ["kSigmoid", "kActivation activation_conf { type: SIGMOID }"]:
            self.breaks("kSoftmaxTwice", [*head, f"type: {sigmoid}", "type: kSigmoidLoss"],
                        "its sigmoid")
        self.passes([*head, "type: kSoftmax", dense("again", 2), SOFTMAX_LOSS])
        self.passes([*head, SOFTMAX_LOSS, "type: kSoftmax", "type: kAccuracy"])
        self.passes([*head, "type: kSiLU", SOFTMAX_LOSS])
        self.passes([*head, "name: 'gate' type: kSigmoid", "type: kEltwise srclayers: "
                     "['gate', 'scores'] eltwise_conf { operation: PROD }", SOFTMAX_LOSS])

    def test_an_unused_input(self):
        self.breaks("kUnusedInput", [X, Y, dense("fit", 4), squares("fit", "y")], "layer 'x'")
        self.breaks("kUnusedInput", [X, "type: kReLU", Y, dense("fit", 4), squares("fit", "y")])
        self.passes([Y, X, dense("fit", 4), squares("fit", "y")])


class Leaks(RulesTest):
    def test_a_prediction_that_reads_its_target(self):
        fit = [dense("fit", 4), squares("fit", "y")]
        self.breaks("kReadsTarget", [X, Y, joined("x", "y"), *fit], "'fit'", "'y'")
        self.breaks("kReadsTarget", [Y, X, dense("h", 4), "type: kAdd srclayers: ['h', 'y']", *fit])
        self.breaks("kReadsTarget", [X, gather("y", "x", 2), dense("fit", 1, "srclayers: 'x'"),
                                     squares("fit", "y")])
        self.passes([X, gather("y", "x", 2), gather("rest", "x", [0, 1, 3]), dense("fit", 1),
                     squares("fit", "y")])

    def test_autoencoders_and_teachers_may(self):
        fit = [dense("fit", 4), squares("fit", "y")]
        self.passes([Y, "type: kDropout", *fit])
        self.passes([Y, source("again", "path: 'y.idx'"), *fit])
        self.passes([X, Y, "type: kAdd srclayers: ['x', 'y']", *fit])
        self.passes([X, Y, joined("x", "y"), *fit, dense("other", 4), squares("other", "x")])
        self.passes([X, Y, dense("teacher", 4, "frozen: true"), joined("x", "y"), dense("fit", 4),
                     squares("fit", "teacher")])

    def test_teacher_forcing_reads_only_earlier_steps(self):
        def net(shift):
            return [X, "name: 'given' type: kGather unroll_len: 4",
                    Y, "name: 'wanted' type: kGather unroll_len: 4",
                    joined("given", "wanted") + f" unroll_len: 4 shift: [0, {shift}]",
                    dense("fit", 1, "unroll_len: 4"), squares("fit", "wanted", "unroll_len: 4")]

        self.passes(net(1))
        self.breaks("kReadsTarget", net(0))

    def test_a_column_that_one_input_predicts_and_another_reads(self):
        def net(answer, features, loss):
            return [source("y", f"path: './d.csv' {answer}"),
                    source("x", f"path: 'd.csv' {features}"), dense("fit", 1),
                    f"type: {loss} srclayers: ['fit', 'y']"]

        for answer, loss in [("label_column: 'kind'", "kSigmoidLoss"),
                             ("target_column: 'kind'", "kEuclideanLoss"),
                             ("column: 'kind'", "kEuclideanLoss")]:
            self.breaks("kReadsTarget", net(answer, "ignore_column: 'a'", loss), "column 'kind'")
            self.passes(net(answer, "ignore_column: 'kind'", loss))

    def test_a_step_that_sees_the_next_token(self):
        def net(*middle):
            return [*NEXT_TOKEN, *middle, dense("scores", 8, "unroll_len: 4"),
                    SOFTMAX_LOSS + " unroll_len: 4"]

        def attention(causal, steps):
            return (f"name: 'it' type: kAttention unroll_len: {steps} "
                    f"attention_conf {{ num_heads: 1 causal: {causal} }}")

        stack = "type: kStack unroll_conn_type: kUnrollOneToAll"
        unstack = "type: kGather unroll_len: 4"
        for middle in [[attention("false", 4)], [stack, attention("false", 1), unstack]]:
            self.breaks("kNonCausal", net(*middle), "layer 'it'", "`causal: true`")
        for middle in ["type: kAdd unroll_conn_type: kUnrollOneToAll",
                       "type: kReLU unroll_conn_type: kUnrollFirstToLast",
                       "type: kReLU srclayers: 'text'",
                       "type: kOneHot srclayers: 'next' onehot_conf { vocab_size: 8 }"]:
            self.breaks("kNonCausal", net(f"name: 'it' unroll_len: 4 {middle}"), "layer 'it'")
        self.passes(net(attention("true", 4)))
        self.passes(net(stack, attention("true", 1), unstack))
        self.passes(net("type: kOneHot srclayers: 'next' shift: 1 unroll_len: 4 "
                        "onehot_conf { vocab_size: 8 }"))


class Targets(RulesTest):
    def folder_of(self, name, *classes):
        self.pictures(*(f"{name}/{kind}/{i}" for kind in classes for i in range(2)))
        return [source("data", f"path: '{name}' shape: [1, 4, 4]"), dense("scores", 3),
                SOFTMAX_LOSS]

    def test_one_class(self):
        self.write("one.csv", "a,kind\n" + "".join(f"{i},cat\n" for i in range(8)))
        self.write("numbers.csv", "1,5\n1,6\n")
        write_idx(self.folder / "labels.idx", [20], [0] * 20)
        table = "path: 'one.csv' label_column: 'kind'"
        for settings, name in [(table, "cat"), (table + " class_name: ['dog', 'cat']", "cat"),
                               ("path: 'numbers.csv'", "1"),
                               ("path: 'x.idx' label_path: 'labels.idx'", "0")]:
            self.breaks("kOneClass", [source("data", settings), *CLASSIFIER], f"class, '{name}'")
        self.breaks("kOneClass", self.folder_of("high", "photos/cat", "photos/dog"), "'photos'")
        self.passes([source("data", "path: 'numbers.csv'"), dense("fit", 1),
                     squares("fit", "data")])

    def test_splits_are_no_classes(self):
        for i, names in enumerate([["Training", "Testing"], ["train", "dev", "extra"],
                                   ["seg_train", "seg_test"], ["train2017", "val2017"],
                                   ["images", "masks"]]):
            self.breaks("kSplitsAsClasses", self.folder_of(f"split{i}", *names), f"'{names[0]}'")
        for i, names in enumerate([["bus", "train"], ["bullet_train", "test_tube"],
                                   ["mask", "no_mask"], ["valid", "invalid"]]):
            self.passes(self.folder_of(f"classes{i}", *names))

    def test_sigmoid_targets_lie_from_0_to_1(self):
        def table(last):
            self.write("t.csv", "a,y\n1,0\n2,1\n3,0.5\n4," + last)
            return [source("data", "path: 't.csv' target_column: 'y'"), dense("fit", 1),
                    "type: kSigmoidLoss"]

        def masks(settings):
            return [source("mask", f"path: 'masks' shape: [1, 4, 4] {settings}"),
                    source("data", "path: 'images' shape: [1, 4, 4]"), *SEGMENTER]

        self.breaks("kTargetsOutOfRange", table("-1"), "gives -1", "t.csv:5")
        self.passes(table("0.25"))
        self.pictures("images/a", "masks/a")
        self.breaks("kTargetsOutOfRange", masks(""), "gives 255", "masks/a.png", "std_value")
        self.passes(masks("std_value: 255"))


class Pairing(RulesTest):
    def segmenter(self, image="", mask="", between=(), folder=""):
        return [source("mask", f"path: '{folder}masks' shape: [1, 4, 4] std_value: 255 {mask}"),
                source("data", f"path: '{folder}images' shape: [1, 4, 4] {image}"), *between,
                *SEGMENTER]

    def test_inputs_agree_in_order_and_length(self):
        def net(x, y):
            return [source("y", y), source("x", f"path: 'x.idx' {x}"), dense("fit", 4),
                    squares("fit", "y")]

        for x, y, text in [("shuffle: true", "shuffle: false", "`shuffle`"),
                           ("random_skip: 3", "", "`random_skip`"),
                           ("hold_out: 0.2", "hold_out: 0.4", "`hold_out`")]:
            self.breaks("kUnpairedInputs", net(x, f"path: 'y.idx' {y}"), text)
        write_idx(self.folder / "short.idx", [19, 4], [0] * 76)
        self.breaks("kUnpairedInputs", net("", "path: 'short.idx'"), "19 and 20 records")
        self.passes([source("y", "path: 'short.idx'"), dense("fit", 4), squares("fit", "y"),
                     X, dense("other", 4), squares("other", "x")])

    def test_folders_pair_by_name(self):
        for i, (images, masks, paired) in enumerate([
                ("a b c", "a b c", True), ("img_007 img_008", "7_mask 8_mask", True),
                ("21_training 22_training", "21_manual1 22_manual1", True),
                ("cat cow", "mask_cat mask_cow", True), ("01 02 10", "m1 m2 m10", False),
                ("a b c", "a b d", False), ("img10 img11", "m20 m21", False)]):
            self.pictures(*(f"{i}/images/{name}" for name in images.split()),
                          *(f"{i}/masks/{name}" for name in masks.split()))
            net = self.segmenter(folder=f"{i}/")
            self.passes(net) if paired else self.breaks("kUnpairedInputs", net, "their names")

    def test_masks_move_with_their_images(self):
        self.pictures("images/a", "images/b", "masks/a", "masks/b")
        for image, mask, text in [("flip: true", "", "`flip`"),
                                  ("", "min_crop_area: 0.5", "`min_crop_area`"),
                                  ("random_crop: true resize: 6", "random_crop: true", "`resize`")]:
            self.breaks("kUnpairedInputs", self.segmenter(image, mask), text)
        both = "flip: true random_crop: true resize: 6"
        self.passes(self.segmenter(both, both))

        def preprocess(settings):
            return f"name: 'moved' type: kImagePreprocess rgbimage_conf {{ {settings} }}"

        for settings in ["mirror: true", "pad: 1"]:
            self.breaks("kUnpairedInputs", self.segmenter(between=[preprocess(settings)]),
                        "'moved'")
        self.passes(self.segmenter(between=[preprocess("scale: 2 erase_ratio: 0.5")]))
        self.passes([*self.segmenter()[:2], joined("data", "mask"), preprocess("mirror: true"),
                     gather("wanted", "moved", 1), gather("image", "moved", 0), SEGMENTER[0],
                     "type: kSigmoidLoss srclayers: ['out', 'wanted']"])


class Evaluation(RulesTest):
    @staticmethod
    def phases(train, test, *between, path="path: 'd.csv' label_column: 'kind'"):
        return [source("data", f"{path} {train}", "include: kTrain"),
                source("data", f"{path} {test}", "include: kTest"), *between, *CLASSIFIER]

    def test_a_test_is_scaled_as_training_is(self):
        def net(train, test, *between):
            write_idx(self.folder / "labels.idx", [20], [0, 1] * 10)
            return self.phases(train, test, *between,
                               path="path: 'x.idx' label_path: 'labels.idx' shape: [2, 1, 2]")

        def scale(phase, factor):
            return f"type: kImagePreprocess include: {phase} rgbimage_conf {{ scale: {factor} }}"

        for train, test, text in [("std_value: 255", "", "`std_value`"),
                                  ("", "mean_value: 3", "`mean_value`"),
                                  ("channel_std: [1, 2]", "channel_std: [2, 1]", "`channel_std`"),
                                  ("mean_file: 'x.idx'", "mean_file: 'y.idx'", "`mean_file`")]:
            self.breaks("kOtherScaling", net(train, test), text)
        self.breaks("kOtherScaling", net("", "", scale("kTrain", 0.5)), "`scale`")
        self.breaks("kOtherScaling", self.phases("", "standardize: false"), "`standardize`")
        self.passes(net("std_value: 4", "", scale("kTest", 0.25)))
        self.passes(net("mean_value: 2", "channel_mean: [2, 2]"))
        self.passes(net("mean_file: 'x.idx'", "mean_file: './x.idx'"))

    def test_a_table_is_not_judged_by_plain_numbers_nor_the_reverse(self):
        self.write("n.csv", "kind,a,b\n0,1,2\n1,3,5\n")
        for train, test in [("label_column: 'kind'", ""), ("", "label_column: 'kind'")]:
            self.net(self.phases(train, test, path="path: 'n.csv'"))
            self.refuse(["check", "job.conf"], "as they are", "label_column")
            self.passes(self.phases(*(text and text + " standardize: false"
                                      for text in (train, test)), path="path: 'n.csv'"))

    def test_held_out_records_are_read_and_no_others(self):
        self.breaks("kTestOnTraining", self.phases("", "hold_out: 0.2"), "training reads too")
        self.breaks("kTestOnTraining", self.phases("hold_out: 0.2", "hold_out: 0.5",
                                                   source("data", "path: 'd.csv' label_column: "
                                                          "'kind' hold_out: 0.2", "include: kVal")))
        self.net(self.phases("hold_out: 0.2", ""))
        self.refuse(["check", "job.conf"], "training reads too")
        self.net([source("data", "path: 'd.csv' label_column: 'kind' hold_out: 0.2",
                         "include: kTrain"), *CLASSIFIER])
        self.refuse(["check", "job.conf"], "holds records out", "include: kVal")
        self.passes(self.phases("hold_out: 0.2", "hold_out: 0.2"))
        self.passes(self.phases("", ""))


class Messages(RulesTest):
    def test_a_layer_that_does_not_fit_names_itself_and_its_setting(self):
        image = source("data", "path: 'train-images' label_path: 'train-labels' shape: [4, 2, 8]")

        def window(kind, settings):
            block = "pooling_conf {" if "Pool" in kind else "convolution_conf { num_filters: 2"
            return f"type: {kind} {block} {settings} }}"

        for layer, *texts in [
                (window("kConvolution", "kernel: 5 pad: 1"), "`kernel` of 5x5", "4x2x8", "`pad`"),
                (window("kConvolution", "kernel: 2 dilation: 3"), "`dilation: 3`"),
                (window("kMaxPool", "kernel: 4 round_up: true"), "`kernel` of 4x4", "2x8 maps"),
                (window("kAvgPool", "kernel: 2 pad: 2"), "`pad` of 2x2", "below its `kernel`"),
                (window("kTransposedConvolution", "output_pad: 1"), "`output_pad: 1`", "`stride`"),
                (window("kTransposedConvolution", "pad: 2"), "`pad` of 2x2", "4x2x8"),
                ("type: kResize resize_conf { scale: 0.25 }", "`scale`", "0x2", "4x2x8"),
                ("type: kArgSort argsort_conf { topk: 65 }", "`topk: 65`", "64 scores"),
                ("type: kBatchNorm bm_conf { dimensions: 1 }", "`dimensions`", "4x2x8"),
                ("type: kConcate srclayers: ['data', 'data']", "`concate_dim: 1`", "8 rows"),
                ("type: kSlice slice_conf { num_slices: 2 }", "`slice_dim: 1`", "2 rows")]:
            self.net([image, f"name: 'it' {layer}", dense("scores", 3), SOFTMAX_LOSS])
            self.refuse(["check", "job.conf"], "job.conf:4: layer 'it'", *texts)
        self.net([image, window("kConvolution", "kernel: 1"), "name: 'it' type: kImagePreprocess "
                  "rgbimage_conf { mirror: true }", dense("scores", 3), SOFTMAX_LOSS])
        self.refuse(["check", "job.conf"], "job.conf:5: layer 'it'", "`mirror`")

    def test_a_guess_at_a_field_is_a_likely_one(self):
        self.net([TABLE, *CLASSIFIER], "steps: 5")
        self.assertNotIn("'step'", self.refuse(["check", "job.conf"], "mean 'train_steps'"))


if __name__ == "__main__":
    unittest.main()
