#include "backend/kernels/chain_cases.h"

#include <cmath>
#include <limits>

#include "base/dtype.h"
#include "graph/differentiate.h"
#include "graph/graph_runner.h"

namespace lionet {
namespace {

class Net {
 public:
  Value Input(const Shape& shape) {
    inputs_.push_back(graph_.AddInput({shape}, {blocks_++, 0}).id());
    return {graph_, inputs_.back()};
  }
  Value Dense(Value x, int64_t width) {
    const Value weights = Input({width, x.size(1)});
    return MatMul(x, weights, {.transpose_b = true, .bias = Input({width})});
  }
  Value ConvNorm(Value x, int64_t filters, int64_t size, int64_t stride, int64_t groups) {
    const Window window = {
        {size, size}, {stride, stride}, {size / 2, size / 2}, {size / 2, size / 2}, {1, 1}};
    const Value y =
        Convolve(x, Input({filters, size, size, x.size(3) / groups}), {}, window, groups);
    const Value scale = Input({filters});
    return BatchNorm(y, scale, Input({filters}), 1e-5F).output;
  }

  Graph Train(Value scores) {
    const Value labels = graph_.AddInput({{scores.size(0)}, DType::kInt32}, {blocks_++, 0});
    const Value loss = SoftmaxCrossEntropy(scores, labels).loss;
    graph_.AddOutput(InTopK(scores, labels, 1), {blocks_++, 0});
    graph_.AddOutput(loss, {blocks_++, 0});
    for (const auto& gradient : Differentiate(graph_, {{loss.id()}}, inputs_)) {
      graph_.AddOutput(gradient.value(), {blocks_++, 0});
    }
    return graph_;
  }

 private:
  Graph graph_;
  int blocks_ = 0;
  std::vector<ValueId> inputs_;
};

// A block of MobileNet's kind, whose channels are gated by their means.
Graph InvertedResidual(int64_t samples) {
  Net net;
  Value x = Silu(net.ConvNorm(net.Input({samples, 11, 9, 24}), 72, 1, 1, 1));
  x = Silu(net.ConvNorm(x, 72, 3, 2, 72));
  x = x * Reshape(Sigmoid(Sum(Reshape(x, {samples, -1, 72}), 1)), {samples, 1, 1, 72});
  x = Tanh(net.ConvNorm(x, 16, 1, 1, 1));
  return net.Train(Reshape(net.ConvNorm(x, 40, 3, 2, 1), {-1, 40}));
}

Graph Perceptrons(int64_t samples) {
  Net net;
  Value x = net.Input({37 * samples, 88});
  x = x + Tanh(net.Dense(x, 88));
  const Value scale = net.Input({88});
  const Value wide = Gelu(net.Dense(LayerNorm(x, scale, net.Input({88}), 1e-5F), 392));
  x = x + net.Dense(Tanh(net.Dense(wide, 504)), 88);  // Deep and wide enough for any tile.
  const Value normal = RmsNorm(x * net.Input({1, 88}), scale, 1e-5F);
  return net.Train(net.Dense(Softmax(net.Dense(normal, 49) * 0.3F), 10));
}

// Tests are not optimised, and a GPU's tensors are large. So the numbers repeat, after a prime
// count of them, and lie in strings, which the library fills and copies.
std::string RandomBytes(const TensorType& type, uint64_t seed) {
  const int64_t count = std::min<int64_t>(type.elements(), 8191);
  const bool are_labels = type.dtype == DType::kInt32;
  std::string bytes(TensorType{{count}, type.dtype}.bytes(), 0);
  Encode<float>(UniformFloats(count, seed, are_labels ? 0 : -1, are_labels ? 10 : 1), type.dtype,
                bytes.data());
  while (bytes.size() < type.bytes()) bytes += bytes;
  bytes.resize(type.bytes());
  return bytes;
}

// The norm of the difference, over that of `expected`.
double RelativeError(Backend& backend, Buffer actual, Buffer expected, const TensorType& type) {
  const auto read = [&](Buffer from) {
    std::string bytes(type.bytes(), 0);
    backend.Download(from, std::as_writable_bytes(std::span(bytes)));
    std::vector<float> numbers(type.elements());
    Decode<float>(bytes.data(), type.dtype, numbers);
    return numbers;
  };
  const std::vector<float> got = read(actual);
  const std::vector<float> wanted = read(expected);
  double error = 0;
  double norm = std::numeric_limits<double>::min();
  for (const float *a = got.data(), *b = wanted.data(), *last = a + got.size(); a != last;
       ++a, ++b) {
    error += (double{*a} - *b) * (double{*a} - *b);
    norm += double{*b} * *b;
  }
  return std::sqrt(error / norm);
}

}  // namespace

std::vector<Chain> ChainCases(Precision precision, int64_t samples) {
  std::vector<Chain> chains;
  for (const Graph& net : {InvertedResidual(samples), Perceptrons(samples)}) {
    const Graph graph = Lower(net, precision);
    const auto signature = [&](int position) {
      const Node& node = graph.nodes[position];
      return Signature{*node.As<Op>(), graph.Types(node.inputs), graph.Types(node.outputs)};
    };
    for (const Link& link : FindLinks(graph)) {
      chains.push_back(ChainMaker(graph)(link, signature(link.first), signature(link.second)));
    }
  }
  return chains;
}

std::string NameOf(const Chain& chain) {
  return fmt::format("{}+{}", OpName(chain.first.op), OpName(chain.second.op));
}

void ExpectToMatchItsOps(Backend& backend, const Chain& chain, Kernel& fused) {
  SCOPED_TRACE(NameOf(chain) + " by " + fused.implementation());
  std::vector<Allocation> memory;
  const auto upload = [&](const std::string& bytes) {
    const Buffer buffer =
        memory.emplace_back(backend.Allocate(bytes.size() + 1)).buffer().View(0, bytes.size());
    if (!bytes.empty()) backend.Upload(std::as_bytes(std::span(bytes)), buffer);
    return buffer;
  };
  const auto nans = [&](uint64_t bytes) { return upload(std::string(bytes, '\xff')); };
  const auto arguments = [&](const Signature& signature, const Kernel& kernel) {
    Arguments made = {{}, {}, nans(kernel.scratch_bytes())};
    for (const TensorType& type : signature.inputs) {
      made.inputs.push_back(upload(RandomBytes(type, memory.size())));
    }
    for (const TensorType& type : signature.outputs) made.outputs.push_back(nans(type.bytes()));
    return made;
  };
  const auto first = backend.Prepare(chain.first);
  const auto second = backend.Prepare(chain.second);
  Arguments apart = arguments(chain.first, *first);
  Arguments after = arguments(chain.second, *second);
  const Signature whole = chain.Whole();
  Arguments together = arguments(whole, fused);
  for (const auto& [input, theirs] : chain.shared) after.inputs[input] = apart.inputs[theirs];
  together.inputs = apart.inputs;
  together.inputs.insert(together.inputs.end(), after.inputs.begin(), after.inputs.end());
  for (const auto& [input, result] : chain.results) {
    after.inputs[input] = apart.outputs[result];
    together.inputs[apart.inputs.size() + input] = together.outputs[result];
  }
  first->Enqueue(apart);
  second->Enqueue(after);
  fused.Enqueue(together);

  // A kernel may or may not round what it hands on, by up to 2^-9, and what it stores is rounded.
  const bool is_narrow = std::ranges::any_of(chain.first.outputs, IsNarrow, &TensorType::dtype) ||
                         std::ranges::any_of(chain.second.outputs, IsNarrow, &TensorType::dtype);
  const double tolerance = is_narrow ? 0x1p-7 : 1e-5;
  apart.outputs.insert(apart.outputs.end(), after.outputs.begin(), after.outputs.end());
  for (int i = 0; i < std::ssize(whole.outputs); ++i) {
    if (i < std::ssize(chain.first.outputs) && !chain.kept.contains(i)) continue;
    EXPECT_LE(RelativeError(backend, together.outputs[i], apart.outputs[i], whole.outputs[i]),
              tolerance)
        << "output " << i;
  }
}

}  // namespace lionet
