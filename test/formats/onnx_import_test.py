"""`lionet import net.onnx`: its job answers as ONNX Runtime does, trains, and exports again."""

import os
import shutil
import unittest

from peers import PeerTest, need

need(["onnx", "onnxruntime"], "LIONET_ONNX_PYTHON", "install them with pip")

import numpy as np  # noqa: E402
import onnx  # noqa: E402
import onnxruntime  # noqa: E402
from harness import largest_difference, read_checkpoint  # noqa: E402
from onnx import TensorProto, helper, numpy_helper  # noqa: E402


class Net:
    """A graph under construction: `net.Relu(x)` adds a node, and returns its output's name."""

    def __init__(self, opset=17):
        self.opset = opset
        self.nodes, self.stored, self.inputs = [], [], []
        self.random = np.random.default_rng(0)

    def input(self, name, shape, kind=TensorProto.FLOAT):
        self.inputs.append(helper.make_tensor_value_info(name, kind, shape))
        return name

    def weight(self, name, *shape, around=0):
        numbers = around + self.random.normal(size=shape) / np.sqrt(np.prod(shape[1:]) + 3)
        self.stored.append(numpy_helper.from_array(numbers.astype(np.float32), name))
        return name

    def __getattr__(self, op):
        def add(*inputs, **attributes):
            names = [x if isinstance(x, str) else self.constant(x) for x in inputs]
            output = f"{op.lower()}{len(self.nodes)}"
            self.nodes.append(helper.make_node(op, names, [output], f"/{output}", **attributes))
            return output
        return add

    def constant(self, value):
        array = np.asarray(value)
        array = array.astype(np.float32) if array.dtype == np.float64 else array
        return self.Constant(value=numpy_helper.from_array(array))

    def model(self, *outputs):
        ports = [helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in outputs]
        graph = helper.make_graph(self.nodes, "net", self.inputs, ports, self.stored)
        return helper.make_model(graph, ir_version=8,
                                 opset_imports=[helper.make_opsetid("", self.opset)])


def convnet(batch="batch", size=8):
    net = Net()
    x = net.input("input.1", [batch, 1, size, size])
    x = net.Conv(x, net.weight("conv.weight", 4, 1, 3, 3))
    x = net.BatchNormalization(x, net.weight("bn.weight", 4, around=1), net.weight("bn.bias", 4),
                               net.weight("bn.running_mean", 4),
                               net.weight("bn.running_var", 4, around=2))
    x = net.MaxPool(net.Relu(x), kernel_shape=[2, 2], strides=[2, 2])
    if isinstance(size, str):
        return net.model(x)
    x = net.Reshape(x, [-1 if isinstance(batch, str) else batch, 36])
    x = net.Gemm(x, net.weight("fc.weight", 5, 36), net.weight("fc.bias", 5), transB=1)
    return net.model(net.Softmax(x))


def encoder(batch="batch"):
    """A transformer's block as opset 11 spells it, with a mask and two outputs."""
    net = Net(11)
    ids = net.input("ids", [batch, 6], TensorProto.INT64)
    mask = net.input("mask", [batch, 6], TensorProto.INT64)
    x = net.Add(net.Gather(net.weight("words", 20, 8), ids), net.weight("places", 1, 6, 8))
    d = net.Sub(x, net.ReduceMean(x, axes=[-1]))
    z = net.Div(d, net.Sqrt(net.Add(net.ReduceMean(net.Pow(d, 2.0), axes=[-1]), 1e-5)))
    z = net.Add(net.Mul(z, net.weight("norm.weight", 8, around=1)), net.weight("norm.bias", 8))
    shape = net.Concat(net.Slice(net.Shape(x), [0], [2]), [2, 4], axis=0)

    def heads(name, order):
        y = net.Add(net.weight(f"{name}.bias", 8), net.MatMul(z, net.weight(name, 8, 8)))
        return net.Transpose(net.Reshape(y, shape), perm=order)

    scores = net.Div(net.MatMul(heads("q", [0, 2, 1, 3]), heads("k", [0, 2, 3, 1])), 2.0)
    hidden = net.Sub(1.0, net.Cast(net.Unsqueeze(mask, axes=[1, 2]), to=TensorProto.FLOAT))
    weights = net.Softmax(net.Add(scores, net.Mul(hidden, -3e38)), axis=3)
    y = net.Transpose(net.MatMul(weights, heads("v", [0, 2, 1, 3])), perm=[0, 2, 1, 3])
    x = net.Add(x, net.Reshape(y, net.Shape(x)))
    x = net.Mul(net.Mul(x, net.Add(net.Erf(net.Div(x, 2**0.5)), 1.0)), 0.5)
    return net.model(net.MatMul(net.Gather(x, 0, axis=1), net.weight("head", 8, 3)), x)


def recurrent(op, gates, batch="batch"):
    net = Net()
    x = net.Transpose(net.input("x", [batch, 5, 3]), perm=[1, 0, 2])
    extra = {"linear_before_reset": 1} if op == "GRU" else {}
    y = getattr(net, op)(x, net.weight("W", 2, 4 * gates, 3), net.weight("R", 2, 4 * gates, 4),
                         net.weight("B", 2, 8 * gates), hidden_size=4, direction="bidirectional",
                         **extra)
    return net.model(net.Flatten(net.Transpose(y, perm=[2, 0, 1, 3])))


def unet(batch="batch"):
    net = Net()
    x = net.Pad(net.input("x", [batch, 2, 6, 6]), [0, 0, 1, 1, 0, 0, 1, 1], mode="reflect")
    skip = net.Conv(x, net.weight("first", 4, 2, 3, 3))
    x = net.AveragePool(net.Sin(skip), kernel_shape=[2, 2], strides=[2, 2])
    x = net.InstanceNormalization(x, net.weight("scale", 4, around=1), net.weight("shift", 4))
    up = net.ConvTranspose(x, net.weight("up", 4, 2, 2, 2), net.weight("up.bias", 2),
                           strides=[2, 2])
    x = net.Concat(up, skip, net.Resize(x, "", [1.0, 1.0, 2.0, 2.0], mode="linear"), axis=1)
    x = net.Slice(x, [-1], [-99], [3], [-1])
    return net.model(net.Conv(x, net.weight("last", 2, 10, 1, 1)))


def warp(batch="batch"):
    """A spatial transformer. Its indices number the samples, so they grow with the batch."""
    net = Net(20)
    x = net.input("x", [batch, 2, 4, 4])
    turn = net.Atan(net.MatMul(net.Flatten(x), net.weight("turn", 32, 6)))
    grid = net.AffineGrid(net.Reshape(turn, [-1, 2, 3]), net.Shape(x))
    x = net.GridSample(net.Mul(x, net.weight("gain", 2, 1, 1, around=1)), grid, mode="cubic")
    x = net.Col2Im(net.Reshape(x, [0, 8, 4]), [4, 3], [2, 2], strides=[2, 1], pads=[1, 0, 0, 0])
    return net.model(net.Pow(net.Softplus(x), 0.75))


NETS = {"convnet": convnet, "encoder": encoder, "unet": unet, "warp": warp,
        "lstm": lambda batch="batch": recurrent("LSTM", 4, batch),
        "gru": lambda batch="batch": recurrent("GRU", 3, batch)}


def samples(model, count):
    random = np.random.default_rng(1)
    arrays = {}
    for port in model.graph.input:
        shape = [count] + [axis.dim_value or 10 for axis in port.type.tensor_type.shape.dim[1:]]
        arrays[port.name] = random.normal(size=shape).astype(np.float32)
    if "ids" in arrays:
        arrays = {"ids": random.integers(20, size=(count, 6)),
                  "mask": (np.arange(6) < np.arange(count)[:, None]).astype(np.int64)}
    return arrays


def answers(model, arrays):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, arrays)


class ImportTest(PeerTest):
    def bring(self, model, *options, **saving):
        onnx.save(model, self.folder / "net.onnx", **saving)
        return self.run_as_given("import", "net.onnx", "--output", "net.conf", "--overwrite",
                                 *options).stderr

    def predicted(self, arrays, *options, job="net.conf"):
        np.savez(self.folder / "arrays.npz", **arrays)
        self.succeed("predict", job, "--input", "arrays.npz", "--output", "answer.npy", *options)
        return np.load(self.folder / "answer.npy")

    def exported(self, arrays, job="net.conf"):
        self.run_as_given("export", job, "--output", "again.onnx")
        again = onnx.load(self.folder / "again.onnx")
        names = arrays if len(arrays) > 1 else ["input"]
        return answers(again, dict(zip(names, arrays.values(), strict=True)))[0]

    def refuse_import(self, *texts, model=None):
        if model:
            (self.folder / "net.onnx").write_bytes(model.SerializeToString())
        run = self.run_without_device("import", "net.onnx", "--output", "no.conf", status=2,
                                      texts=texts)
        self.assertFalse((self.folder / "no.conf").exists())
        return run.stderr

    def bring_stripes(self):
        return self.bring(convnet(1), "--data", "train-images", "--labels", "train-labels",
                          "--test-data", "test-images", "--test-labels", "test-labels")

    def test_any_batch_axis_predicts_and_exports_again(self):
        for name, make in NETS.items():
            arrays = samples(make(), 7)
            wanted = answers(make(), arrays)[0]
            for batch, rows in [("batch", 7), (1, 7), (3, 3)]:
                with self.subTest(net=name, batch=batch):
                    self.bring(make(batch))
                    self.assert_agree(self.predicted(arrays), wanted)
                    some = {key: array[:rows] for key, array in arrays.items()}
                    self.assert_agree(self.exported(some), wanted[:rows])

    def test_each_output_is_a_layer_and_ids_are_checked(self):
        model = encoder()
        arrays = samples(model, 4)
        self.bring(model)
        self.assert_agree(self.predicted(arrays, "--layer", model.graph.output[1].name),
                          answers(model, arrays)[1])
        np.savez(self.folder / "far.npz", ids=arrays["ids"] + 20, mask=arrays["mask"])
        self.refuse(["predict", "net.conf", "--input", "far.npz"], "record 1", "19")

    def test_an_output_keeps_its_batch_axis_when_another_has_that_size(self):
        x = np.arange(2 * 64 * 64, dtype=np.float32).reshape(64, 2, 64)
        for shape, make in [([64, "s0", 2], lambda net, x: net.Transpose(x, perm=[2, 0, 1])),
                            (["2*s0", 64], lambda net, x: net.Reshape(x, [-1, 64]))]:
            net = Net()
            model = net.model(make(net, net.input("x", ["s0", 2, 64])))
            output = model.graph.output[0]
            output.CopyFrom(helper.make_tensor_value_info(output.name, TensorProto.FLOAT, shape))
            self.bring(model)
            self.assertIn("batchsize: 64", (self.folder / "net.conf").read_text())
            np.testing.assert_array_equal(self.predicted({"x": x}),
                                          x if len(shape) == 2 else x.transpose(0, 2, 1))

    def test_bitwise_ops_and_half_spectra(self):
        net = Net(20)
        x = net.input("x", ["batch", 4], TensorProto.INT64)
        other = net.BitwiseAnd([-7, 12, 2**23 + 5, -2**24], [-2, 7, -1, -1])
        parts = [getattr(net, "Bitwise" + op)(x, other) for op in ["And", "Or", "Xor"]]
        model = net.model(net.Cast(net.Concat(*parts, axis=1), to=TensorProto.FLOAT))
        arrays = {"x": np.random.default_rng(0).integers(-2**24, 2**24, (9, 4))}
        self.bring(model)
        np.testing.assert_array_equal(self.predicted(arrays), answers(model, arrays)[0])

        net = Net(20)
        half = net.DFT(net.input("x", ["batch", 7, 3, 1]), 6, 1, onesided=1)
        model = net.model(net.DFT(net.Mul(half, [1.0, 0.5]), "", 1, onesided=1, inverse=1))
        arrays = samples(model, 2)
        spectrum = np.fft.rfft(arrays["x"], 6, 1)
        self.bring(model)
        self.assert_agree(self.predicted(arrays),
                          np.fft.irfft(spectrum - 0.5j * spectrum.imag, 6, 1))

    def test_a_comparison_with_a_fixed_bound_holds_at_the_bound_and_not_past_it(self):
        net = Net()
        x = net.input("x", ["batch", 3])
        flags = [getattr(net, op)(*pair) for op in ["GreaterOrEqual", "LessOrEqual"]
                 for bound in [0.0, 6.0, -0.1, np.inf, -np.inf]
                 for pair in [(x, bound), (bound, x)]]
        model = net.model(net.Cast(net.Concat(*flags, axis=1), to=TensorProto.FLOAT))
        near = [[np.nextafter(at, at - 1), at, np.nextafter(at, at + 1)]
                for at in np.float32([6, -0.1])]
        arrays = {"x": np.float32([*near, [-1e-30, 0, 1e-30], [-3e38, -0.0, 3e38]])}
        self.bring(model)
        np.testing.assert_array_equal(self.predicted(arrays), answers(model, arrays)[0])

    def test_transforms_and_integers_are_not_rounded_to_16_bits(self):
        spectral, counting = Net(20), Net(20)
        spectrum = spectral.DFT(spectral.input("x", ["batch", 7, 3, 1]), 6, 1, onesided=1)
        factors = (counting.input("x", ["batch", 4], TensorProto.INT64),
                   np.array([[1, 3], [257, 5], [1001, 7], [2, 999]]))
        counts = counting.Add(counting.MatMul(*factors),
                              counting.Einsum(*factors, equation="bi,ij->bj"))
        random = np.random.default_rng(0)
        for model, x in [
                (spectral.model(spectrum), random.normal(size=(2, 7, 3, 1)).astype(np.float32)),
                (counting.model(counting.Cast(counts, to=TensorProto.FLOAT)),
                 random.integers(0, 1000, (3, 4)))]:
            self.bring(model)
            self.assert_agree(self.predicted({"x": x}, "--precision", "bf16"),
                              answers(model, {"x": x})[0])

    def test_free_sizes_come_from_the_data(self):
        model = convnet(size="side")
        self.bring(model)
        self.assert_agree(self.predicted(samples(model, 2)), answers(model, samples(model, 2))[0])

    def test_a_step_of_sgd_follows_the_gradient(self):
        """The loss is a graph too, of a further output. Each weight moves in a random direction."""
        for name, make in NETS.items():
            with self.subTest(net=name):
                self.check_gradient(make(), make(1 if name != "unet" else "batch"))

    def check_gradient(self, model, trained):
        arrays = samples(model, 4)
        targets = np.random.default_rng(2).normal(size=answers(model, arrays)[0].shape)
        np.savez(self.folder / "data.npz", wanted=targets, **arrays)
        loss = Net()
        gap = loss.Sub(*(loss.input(x, ["batch", *targets.shape[1:]]) for x in ["y", "wanted"]))
        onnx.save(loss.model(loss.ReduceMean(loss.Mul(gap, gap), keepdims=0)),
                  self.folder / "loss.onnx")
        onnx.save(trained, self.folder / "net.onnx")
        inputs = "".join(f'layer {{ name: "{name}" type: kInput '
                         'store_conf { path: "data.npz" batchsize: 4 } }\n'
                         for name in [*arrays, "wanted"])
        self.job.write_text(f"""
            train_steps: 1 updater {{ type: kSGD learning_rate {{ type: kFixed base_lr: 1 }} }}
            neuralnet {{ {inputs}
              layer {{ name: "net" type: kOnnx srclayers: {list(arrays)}
                       onnx_conf {{ path: "net.onnx" }} }}
              layer {{ name: "y" type: kOnnxOutput
                       onnx_conf {{ output: "{trained.graph.output[0].name}" }} }}
              layer {{ type: kOnnxLoss srclayers: ["y", "wanted"]
                       onnx_conf {{ path: "loss.onnx" }} }}
            }}""")
        after = self.train("step", "--overwrite")
        for tensor in model.graph.initializer:
            before = numpy_helper.to_array(tensor)
            gradient = before - np.reshape(after[tensor.name], before.shape)
            if "running" in tensor.name:
                self.assertEqual(abs(gradient).max(), 0)
                continue
            direction = np.random.default_rng(3).normal(size=before.shape)
            losses = []
            for step in [1e-3, -1e-3, 0]:
                moved = (before + step * direction).astype(np.float32)
                tensor.CopyFrom(numpy_helper.from_array(moved, tensor.name))
                losses.append(np.mean((answers(model, arrays)[0] - targets)**2))
            slope = (losses[0] - losses[1]) / 2e-3
            self.assertAlmostEqual(np.sum(gradient * direction), slope, msg=tensor.name,
                                   delta=2e-4 + 0.01 * abs(slope))

    def test_a_loss_needs_no_targets(self):
        loss = Net()
        onnx.save(loss.model(loss.Abs(loss.input("y", ["batch", 1]))), self.folder / "loss.onnx")
        np.save(self.folder / "x.npy", np.float32([[1, 2], [3, 4]]))
        self.job.write_text("""
            train_steps: 1 updater { type: kSGD learning_rate { type: kFixed base_lr: 0.1 } }
            neuralnet {
              layer { type: kInput store_conf { path: "x.npy" batchsize: 2 } }
              layer { name: "fc" type: kInnerProduct
                      innerproduct_conf { num_output: 1 bias_term: false }
                      param { init { type: kConstant value: 1 } } }
              layer { type: kOnnxLoss onnx_conf { path: "loss.onnx" } }
            }""")
        np.testing.assert_allclose(self.train("step")["fc.weight"], [0.8, 0.7], 1e-6)

    def test_a_new_head_trains_and_the_workspace_needs_no_file(self):
        said = self.bring_stripes()
        self.assertIn("A new head of 3 outputs", said)
        self.assertIn("divides pixels by 255", said)
        self.succeed("train", "net.conf", "--steps", 150, "--set",
                     "updater { learning_rate { base_lr: 0.01 } }")
        self.assertGreater(self.metrics("net", "test")[-1]["accuracy"], 0.95)
        arrays = {"input.1": np.random.default_rng(0).uniform(0, 255, (5, 8, 8)).astype("f")}
        wanted = self.predicted(arrays)
        (self.folder / "net.onnx").unlink()
        shutil.move(self.folder / "net", self.folder / "moved")
        np.testing.assert_array_equal(self.predicted(arrays, job="moved"), wanted)
        self.assert_agree(self.exported(arrays, "moved"), wanted)

    def test_workers_and_a_resume_keep_the_bits_and_frozen_names_stay(self):
        self.bring_stripes()
        text = (self.folder / "net.conf").read_text()
        text = text.replace("onnx_conf", 'param { name: "conv.*" frozen: true } onnx_conf')
        self.job.write_text(text + "cluster { batch_shards: 2 } checkpoint_freq: 3")
        alone = self.train("alone", "--steps", 6)
        self.train("two", "--steps", 6, "--workers", 2)
        (self.folder / "two/checkpoint/step6.safetensors").unlink()
        self.assertEqual(largest_difference(self.train("two", "--steps", 6, "--resume"), alone), 0)
        for tensor in convnet().graph.initializer[:5]:
            stays = list(alone[tensor.name]) == list(numpy_helper.to_array(tensor).flat)
            self.assertEqual(stays, tensor.name == "conv.weight", tensor.name)
        self.edit_job("conv.*", "conv.wieght")
        self.refuse(["check", "job.conf"], "conv.wieght", "Did you mean 'conv.weight'")

    def test_batch_norm_trains_as_the_layer_does(self):
        self.bring_stripes()
        text = (self.folder / "net.conf").read_text()
        self.job.write_text(text)
        theirs = self.train("graph", "--steps", 4)
        first = text.index('  layer {\n    name: "net"')
        last = text.index('  layer { name: "new_head"')
        self.job.write_text(text[:first] + """
            layer { name: "conv" type: kConvolution
                    convolution_conf { num_filters: 4 bias_term: false } }
            layer { name: "bn" type: kBatchNorm } layer { type: kReLU }
            layer { name: "net" type: kMaxPool pooling_conf { kernel: 2 } }""" + text[last:])
        ours = self.train("layers", "--steps", 4)
        self.assertEqual(set(ours), set(theirs))
        for name in ours:
            np.testing.assert_allclose(ours[name], theirs[name], 1e-6 if "running" in name else 0)

    def test_merged_tensors_part_and_constants_do_not_train(self):
        net = Net()
        x = net.MatMul(net.input("x", ["batch", 3]), net.weight("first", 3, 3))
        net.nodes.append(helper.make_node("Identity", ["first"], ["second"]))
        net.stored.append(numpy_helper.from_array(np.float32([0, -np.inf, 0]), "mask"))
        model = net.model(net.Add(net.MatMul(x, "second"), "mask"))
        model.producer_name = "pytorch"
        self.assertIn("They are: first, second\n", self.bring(model))
        self.run_as_given("export", "net.conf", "--output", "weights.safetensors")
        self.assertEqual(set(read_checkpoint(self.folder / "weights.safetensors")),
                         {"first", "second"})

    def test_tensors_that_torch_export_has_merged_part(self):
        net = Net()
        x = net.input("x", ["batch", 3])
        net.weight("a.weight", 3)
        net.weight("a.bias", 3)
        for norm in "aba":
            x = net.LayerNormalization(x, "a.weight", "a.bias")
            net.nodes[-1].metadata_props.add(
                key="pkg.torch.onnx.fx_node",
                value=f"%norm : call(args = (%x, [3], %p_{norm}_weight, %p_{norm}_bias, 1e-05))")
        model = net.model(x)
        model.graph.metadata_props.add(
            key="pkg.torch.export.ExportedProgram.graph_signature",
            value="".join(f"p_{norm}_{role}: PARAMETER target='{norm}.{role}'\n"
                          for norm in "ab" for role in ["weight", "bias"]))
        self.assertIn("They are: a.weight, a.bias, b.weight, b.bias\n", self.bring(model))
        self.assert_agree(self.predicted(samples(model, 2)), answers(model, samples(model, 2))[0])

    def test_a_loop_is_unrolled_unless_the_data_ends_it(self):
        def looping(goes_on):
            body = Net()
            step = body.Cast(body.input("step", [], TensorProto.INT64), to=TensorProto.FLOAT)
            h = body.Add(body.MatMul("h", "w"), step)
            body.input("on", [], TensorProto.BOOL)
            body.input("h", None)
            graph = body.model(goes_on(body, h), h).graph
            graph.output[0].type.tensor_type.elem_type = TensorProto.BOOL
            net = Net()
            net.weight("w", 3, 3)
            for name, value in [("count", 4), ("yes", True)]:
                net.stored.append(numpy_helper.from_array(np.array(value), name))
            return net.model(net.Loop("count", "yes", net.input("x", ["batch", 3]), body=graph))

        model = looping(lambda body, _: body.Identity("on"))
        self.assertIn("They are: w\n", self.bring(model))
        self.assert_agree(self.predicted(samples(model, 2)), answers(model, samples(model, 2))[0])
        self.refuse_import("Loop", "steps depends on the data", model=looping(
            lambda body, h: body.Greater(body.ReduceMax(h, keepdims=0), 0.0)))

    def test_folded_batch_norm_is_named(self):
        self.assertNotIn("folded", self.bring(convnet()))
        net = Net()
        y = net.Conv(net.input("x", [1, 1, 4, 4]), net.weight("onnx::Conv_5", 2, 1, 3, 3),
                     net.weight("onnx::Conv_6", 2))
        self.assertIn("do_constant_folding=False", self.bring(net.model(y)))

    def test_functions_are_inlined(self):
        body = helper.make_node("LeakyRelu", ["a"], ["b"])
        body.attribute.add(name="alpha", ref_attr_name="slope", type=onnx.AttributeProto.FLOAT)
        net = Net()
        model = net.model(net.Leak(net.Leak(net.input("x", ["batch", 3]), slope=0.5, domain="own"),
                                   slope=0.25, domain="own"))
        model.functions.append(helper.make_function("own", "Leak", ["a"], ["b"], [body],
                                                    model.opset_import, ["slope"]))
        self.bring(model)
        self.assertEqual(self.predicted({"x": np.float32([[-8, 0, 8]])}).tolist(), [[-1, 0, 8]])
        model.functions[0].node[0].CopyFrom(helper.make_node("Leak", ["a"], ["b"], domain="own"))
        self.refuse_import("functions are past the limit", model=model)

    def test_all_nodes_that_cannot_run_are_listed_at_once(self):
        net = Net()
        x = net.input("x", ["batch", 4])
        first = net.Det(x)
        places = net.NonZero(net.Relu(first))
        shaped = net.Reshape(x, net.Cast(net.ReduceMax(x, axes=[1], keepdims=0), to=7))
        last = net.Mystery(net.Concat(places, shaped, net.Det(x), axis=0), domain="own")
        text = self.refuse_import("net.onnx", "Det '/det0', '/det6'", "NonZero '/nonzero2'",
                                  "Reshape '/reshape5'", "depends on the data", "own.Mystery",
                                  model=net.model(last))
        self.assertNotIn("Relu", text)

    def test_external_data_stays_inside_the_folder(self):
        arrays = samples(convnet(), 2)
        self.bring(convnet(), save_as_external_data=True, location="net.data", size_threshold=0)
        self.assert_agree(self.predicted(arrays), answers(convnet(), arrays)[0])
        model = onnx.load(self.folder / "net.onnx", load_external_data=False)
        outer, self.folder = self.folder, self.folder / "inner"
        self.folder.mkdir()
        (self.folder / "link").symlink_to("../net.data")
        (self.folder / "up").symlink_to("..")
        os.mkfifo(self.folder / "pipe")
        (self.folder / "short").write_bytes(bytes(100))
        places = {"../net.data": "outside", str(outer / "net.data"): "outside", "link": "outside",
                  "up/net.data": "outside", "pipe": "no file", "absent": "not beside",
                  "short": "cut short"}
        for location, cause in places.items():
            with self.subTest(location=location):
                model.graph.initializer[0].external_data[0].value = location
                self.refuse_import("conv.weight", cause, model=model)

    def test_no_length_is_trusted(self):
        model = convnet()
        whole = model.SerializeToString()
        endless = b"\x08\x08\x3a\xff\xff\xff\xff\x07"
        for content in [b"", whole[:len(whole) // 2], whole[:-30], endless]:
            (self.folder / "net.onnx").write_bytes(content)
            self.refuse_import("net.onnx", "damaged")
        model.graph.initializer[0].dims[0] = 2**30
        self.refuse_import("conv.weight", "144 bytes", model=model)
        (self.folder / "net.onnx").write_text("version https://git-lfs.github.com/spec/v1\n")
        self.refuse_import("git lfs pull")


if __name__ == "__main__":
    unittest.main()
