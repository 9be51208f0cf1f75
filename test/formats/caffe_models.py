"""Caffe nets as text, and random weights for any of them as a .caffemodel."""

import math
import re

import numpy as np


def parse(text):
    """Protobuf text as a dictionary, with a list of values for each field."""
    stack = [{}]
    pattern = r'(\w+)\s*:?\s*\{|(\w+)\s*:\s*("[^"]*"|[^\s}]+)|\}'
    for block, field, value in re.findall(pattern, re.sub("#.*", "", text)):
        if block:
            stack[-1].setdefault(block, []).append(inner := {})
            stack.append(inner)
        elif field:
            values = stack[-1].setdefault(field, [])
            values.append(int(value) if value.isdigit() else value.strip('"'))
        else:
            stack.pop()
    return stack[0]


def one(block, field, default=None):
    return block.get(field, [default])[0]


def window(settings, name, default):
    both = one(settings, "kernel_size" if name == "kernel" else name, default)
    return [one(settings, f"{name}_{axis}", both) for axis in "hw"]


def slide(kind, settings, sizes):
    if one(settings, "global_pooling"):
        return [1, 1]
    axes = zip(sizes, window(settings, "kernel", 0), window(settings, "stride", 1),
               window(settings, "pad", 0), strict=True)
    if kind == "Deconvolution":
        return [(size - 1) * stride + kernel - 2 * pad for size, kernel, stride, pad in axes]
    dilation = one(settings, "dilation", 1)
    rounded = math.ceil if kind == "Pooling" else math.floor
    return [min(rounded((size + 2 * pad - dilation * (kernel - 1) - 1) / stride) + 1,
                math.ceil((size + pad) / stride) if kind == "Pooling" else math.inf)
            for size, kernel, stride, pad in axes]


def random_weights(text, sample):
    """By layer, for a net whose input "data" has samples of that shape."""
    draw = np.random.default_rng(1)
    shapes = {"data": list(sample)}
    weights = {}
    for layer in parse(text)["layer"]:
        kind, name = one(layer, "type"), one(layer, "name")
        if "bottom" not in layer:
            continue
        shape = shapes[one(layer, "bottom")]
        channels = shape[0]
        settings = next((layer[key][0] for key in layer if key.endswith("_param")), {})
        outputs, groups = one(settings, "num_output"), one(settings, "group", 1)
        if outputs:
            kernel = window(settings, "kernel", 0)
            sizes = {"Convolution": [outputs, channels // groups, *kernel],
                     "Deconvolution": [channels, outputs // groups, *kernel],
                     "InnerProduct": [outputs, math.prod(shape)]}[kind]
            matrix = draw.standard_normal(sizes, np.float32) * math.sqrt(1.5 / math.prod(sizes[1:]))
            biased = one(settings, "bias_term") != "false"
            weights[name] = [matrix, *[draw.normal(0, 0.1, outputs)] * biased]
            shape = [outputs, *([] if kind == "InnerProduct" else slide(kind, settings, shape[1:]))]
        elif kind == "Pooling":
            shape = [channels, *slide(kind, settings, shape[1:])]
        elif kind == "Concat":
            shape = [sum(shapes[bottom][0] for bottom in layer["bottom"]), *shape[1:]]
        elif kind == "BatchNorm":
            weights[name] = [7 * draw.normal(0, 0.1, channels), 7 * draw.uniform(1, 2, channels),
                             np.array([7])]
        elif kind == "Scale" and len(layer["bottom"]) == 1:
            biased = one(settings, "bias_term") == "true"
            weights[name] = [draw.uniform(0.5, 1.5, channels),
                             *[draw.normal(0, 0.1, channels)] * biased]
        for top in layer.get("top", []):
            shapes[top] = shape
    return weights


def varint(number):
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def field(number, body):
    return varint(number << 3 | 2) + varint(len(body)) + body


def blob(array, old=False):
    if old:
        sizes = [1] * (4 - array.ndim) + list(array.shape)
        shape = b"".join(varint(axis + 1 << 3) + varint(size) for axis, size in enumerate(sizes))
    else:
        shape = field(7, field(1, b"".join(map(varint, array.shape))))
    return shape + field(5, array.astype("<f4").tobytes())


def caffemodel(weights, old=False):
    layer, name_field, blobs = (2, 4, 6) if old else (100, 1, 7)
    return b"".join(field(layer, field(name_field, name.encode())
                          + b"".join(field(blobs, blob(array, old)) for array in arrays))
                    for name, arrays in weights.items())


def deployed(text, sample):
    """A training net as OpenCV reads it: with an Input, and ending in a Softmax."""
    layers = [layer for layer in re.findall(r"(?ms)^layer {.*?^}", text)
              if not re.search('"Data"|"Accuracy"', layer)]
    body = "\n".join(layers).replace("SoftmaxWithLoss", "Softmax").replace('bottom: "label"', "")
    return Net(sample).text + body


class Net:
    """Writes a net layer by layer. Each method returns its top."""

    def __init__(self, sample):
        self.sample = sample
        dims = " ".join(f"dim: {size}" for size in [2, *sample])
        self.text = ('layer { name: "data" type: "Input" top: "data" '
                     f"input_param {{ shape {{ {dims} }} }} }}\n")

    def add(self, kind, bottoms, settings="", in_place=False):
        bottoms = [bottoms] if isinstance(bottoms, str) else bottoms
        name = f"{kind.lower()}/{self.text.count(chr(10))}"
        top = bottoms[0] if in_place else name
        reads = " ".join(f'bottom: "{bottom}"' for bottom in bottoms)
        self.text += f'layer {{ name: "{name}" type: "{kind}" {reads} top: "{top}" {settings} }}\n'
        return top

    def conv(self, x, filters, kernel, stride=1, group=1, norm=False, relu=True):
        x = self.add("Convolution", x, f"convolution_param {{ num_output: {filters} "
                     f"kernel_size: {kernel} stride: {stride} pad: {kernel // 2} group: {group} "
                     f"bias_term: {str(not norm).lower()} }}")
        if norm:
            self.add("BatchNorm", x, "batch_norm_param { use_global_stats: true }", in_place=True)
            self.add("Scale", x, "scale_param { bias_term: true }", in_place=True)
        return self.add("ReLU", x, in_place=True) if relu else x

    def pool(self, x, method="MAX", settings="kernel_size: 3 stride: 2"):
        return self.add("Pooling", x, f"pooling_param {{ pool: {method} {settings} }}")

    def classify(self, x, classes):
        self.add("Softmax", self.add("InnerProduct", x,
                                     f"inner_product_param {{ num_output: {classes} }}"))
        return self


def googlenet(full):
    net = Net([3, 224, 224] if full else [3, 32, 32])
    thin = 1 if full else 16
    lrn = "lrn_param { local_size: 5 alpha: 0.1 beta: 0.75 }"
    x = net.add("LRN", net.pool(net.conv("data", 64 // thin, 7, 2)), lrn)
    x = net.add("LRN", net.conv(net.conv(x, 64 // thin, 1), 192 // thin, 3), lrn)
    stages = [[(64, 96, 128, 16, 32, 32), (128, 128, 192, 32, 96, 64)],
              [(192, 96, 208, 16, 48, 64), (160, 112, 224, 24, 64, 64), (128, 128, 256, 24, 64, 64),
               (112, 144, 288, 32, 64, 64), (256, 160, 320, 32, 128, 128)],
              [(256, 160, 320, 32, 128, 128), (384, 192, 384, 48, 128, 128)]]
    for stage in stages if full else [stages[0][:1]]:
        x = net.pool(x)
        for a, b, c, d, e, f in ([width // thin for width in module] for module in stage):
            x = net.add("Concat", [net.conv(x, a, 1), net.conv(net.conv(x, b, 1), c, 3),
                                   net.conv(net.conv(x, d, 1), e, 5),
                                   net.conv(net.pool(x, settings="kernel_size: 3 pad: 1"), f, 1)])
    x = net.pool(x, "AVE", f"kernel_size: {7 if full else 4}")
    return net.classify(net.add("Dropout", x, in_place=True), 1000 if full else 5)


def resnet(full):
    net = Net([3, 224, 224] if full else [3, 18, 18])
    width = 64 if full else 2
    x = net.pool(net.conv("data", width, 7, 2, norm=True))
    for stage, blocks in enumerate([3, 4, 6, 3] if full else [2, 1]):
        for block in range(blocks):
            inner, stride = width << stage, 2 if stage > 0 and block == 0 else 1
            short = x if block else net.conv(x, 4 * inner, 1, stride, norm=True, relu=False)
            y = net.conv(net.conv(x, inner, 1, stride, norm=True), inner, 3, norm=True)
            x = net.add("Eltwise", [short, net.conv(y, 4 * inner, 1, norm=True, relu=False)])
            net.add("ReLU", x, in_place=True)
    return net.classify(net.pool(x, "AVE", "global_pooling: true"), 1000 if full else 5)


def mobilenet(full):
    net = Net([3, 224, 224] if full else [3, 12, 12])
    width = 32 if full else 4
    x = net.conv("data", width, 3, 2, norm=True)
    for stride, growth in ([(1, 2), (2, 2), (1, 1), (2, 2), (1, 1), (2, 2), *[(1, 1)] * 5, (2, 2),
                            (1, 1)] if full else [(1, 2), (2, 2)]):
        x = net.conv(net.conv(x, width, 3, stride, width, norm=True), width * growth, 1, norm=True)
        width *= growth
    net.add("Softmax", net.conv(net.pool(x, "AVE", "global_pooling: true"), 1000 if full else 5, 1,
                                relu=False))
    return net


def oddities(_):
    """The settings that those nets leave out."""
    net = Net([4, 10, 9])
    x = net.add("Convolution", "data", "convolution_param { num_output: 6 group: 2 kernel_h: 2 "
                "kernel_w: 3 pad_h: 1 pad_w: 2 stride_h: 1 stride_w: 1 dilation: 2 }")
    x = net.add("LRN", x, "lrn_param { local_size: 3 alpha: 2 norm_region: WITHIN_CHANNEL }")
    x = net.pool(x, "AVE", "kernel_size: 3 stride: 2 pad: 1")
    plain = net.add("BatchNorm", x, "batch_norm_param { eps: 0.1 }")
    scaled = net.add("Scale", plain)
    x = net.add("Eltwise", [plain, scaled], "eltwise_param { coeff: 0.5 coeff: -2 }")
    x = net.add("Eltwise", [x, net.add("TanH", scaled)], "eltwise_param { operation: MAX }")
    x = net.add("ReLU", x, "relu_param { negative_slope: 0.2 }", in_place=True)
    gate = net.add("Sigmoid", net.add("Flatten", net.pool(x, "MAX", "global_pooling: true")))
    x = net.add("Scale", [x, gate], "scale_param { axis: 0 }")
    x = net.add("Deconvolution", x,
                "convolution_param { num_output: 2 kernel_size: 3 stride: 2 pad: 1 }")
    return net.classify(net.pool(x, "MAX", "kernel_size: 2 stride: 2 pad: 1"), 5)
