// A bottleneck widens h [R, C] to x = h W^T [R, F], and normalises that. Storing x, finding its
// moments and writing its gradient are a third of such a net's traffic. But x is linear in h, so
// all of them follow from matrices of C columns. Where h's rows have the mean m and covariance S:
//   mean = W m;  variance = the row sums of W S * W
// and with P = dy^T (h - m), a = gain scale and b = a gain dscale / R, each a column:
//   dscale = gain times the row sums of P * W
//   dW = a P - R b W S
//   dh = dy (a W) - (h - m) W^T (b W) - (a dshift / R)^T W
// Then x has one reader, which the convolution's own kernel can run, and dx is never made.
#include <map>
#include <numbers>
#include <optional>
#include <set>
#include <utility>

#include "graph/passes.h"
#include "graph/passes/editor.h"
#include "graph/pointwise.h"

namespace lionet {
namespace {

// The positions of a convolution, and of what norms.cc adds for a batch norm of its result.
struct Bottleneck {
  int conv = 0;
  int moments = 0;
  int norm = 0;
  int dscale = 0;
  int dshift = 0;
  std::set<int> conv_gradients;
};

// The two new products of R x C x C, and that of F x C x C in float32, must cost less than the
// passes over x that they save.
bool Pays(const Editor& graph, const Node& node, int64_t least) {
  const auto* conv = node.AsOp<op::Conv>();
  if (conv == nullptr || node.inputs.size() > 2 || !IsPointwise(*conv)) return false;
  const TensorType& x = graph.type(node.outputs[0]);
  const int64_t filters = x.shape.back();
  const int64_t channels = graph.type(node.inputs[0]).shape.back();
  const int64_t rows = x.elements() / filters;
  return x.elements() >= least && filters >= 3 * channels && rows >= kLongSum * filters &&
         8 * rows >= channels * channels;
}

// The last of the Maps from this one on, each of which is the first to read the one before.
int LastMap(const Editor& graph, int position) {
  for (;;) {
    const int next = graph.FirstReader(position);
    if (next == graph.end() || graph.node(next).AsMap() == nullptr) return position;
    position = next;
  }
}

// Nothing if any other node reads x or dx.
std::optional<Bottleneck> Find(const Editor& graph, int conv) {
  // The moments, the norm, and the first Map of each of its gradient's two passes.
  const std::set<int>& readers = graph.readers(graph.node(conv).outputs[0]);
  const std::vector at(readers.begin(), readers.end());
  if (at.size() != 4 || at[3] == graph.end()) return std::nullopt;
  const op::Map* norm = graph.node(at[1]).AsMap();
  if (graph.node(at[0]).AsOp<op::Moments>() == nullptr || norm == nullptr || !norm->is_batch_norm) {
    return std::nullopt;
  }
  const std::set<int>& of_mean = graph.readers(graph.node(at[0]).outputs[0]);
  if (!of_mean.contains(at[2]) || !of_mean.contains(at[3])) return std::nullopt;
  const std::set<int>& of_dx = graph.readers(graph.node(LastMap(graph, at[3])).outputs[0]);
  for (const int reader : of_dx) {
    if (reader == graph.end() || (graph.node(reader).AsOp<op::ConvGradWeight>() == nullptr &&
                                  graph.node(reader).AsOp<op::ConvGradInput>() == nullptr)) {
      return std::nullopt;
    }
  }
  const int dy_z = LastMap(graph, at[2]);
  const int dscale = graph.FirstReader(dy_z);
  const int dshift = *graph.readers(graph.node(dy_z).inputs[0]).upper_bound(dscale);
  return Bottleneck{conv, at[0], at[1], dscale, dshift, of_dx};
}

// The weights in bfloat16, as the convolution will see them, by Veltkamp's splitting. The terms of
// dW may nearly cancel, and then the rounding of W would be most of what is left.
Value Rounded(Value w) {
  const Value spread = w * (1 + 0x1p16F);
  return spread - (spread - w);
}

class Factorer {
 public:
  explicit Factorer(const Graph& graph) : old_(graph) {
    new_.types = graph.types;
    new_.outputs = graph.outputs;
  }

  Graph Run(int64_t least) {
    std::map<int, std::pair<Bottleneck, Forward>> waiting;  // By the position of dshift.
    std::set<int> replaced;
    for (int position = 0; position < old_.end(); ++position) {
      const Node& node = old_.node(position);
      if (const auto found = Pays(old_, node, least) ? Find(old_, position) : std::nullopt) {
        waiting.try_emplace(found->dshift, *found, AddForward(*found));
        replaced.insert({found->moments, found->dscale});
        replaced.insert(found->conv_gradients.begin(), found->conv_gradients.end());
      }
      if (!replaced.contains(position)) new_.nodes.push_back(node);
      if (const auto due = waiting.extract(position)) {
        AddBackward(due.mapped().first, due.mapped().second);
      }
    }
    return Prune(std::move(new_));
  }

 private:
  // What has a number for each filter is a column.
  struct Forward {
    Value h, w, total, ws, mean, gain;
  };

  Value Input(int position, int index) { return {new_, old_.node(position).inputs[index]}; }

  void Replace(int position, const std::vector<Value>& results) {
    const Node& node = old_.node(position);
    for (size_t i = 0; i < results.size(); ++i) {
      new_.nodes.push_back({node::View{}, {results[i].id()}, {node.outputs[i]}, node.scope});
    }
  }

  Forward AddForward(const Bottleneck& at) {
    new_.scope = old_.node(at.moments).scope;
    const Value h = AsRows(Input(at.conv, 0));
    const Value w = Rounded(AsRows(Input(at.conv, 1)));
    const float each = 1 / static_cast<float>(h.size(0));
    const Value total = Sum(h, 0);
    const Value squares = MatMul(h, h, {.transpose_a = true});
    // Spread first, so that the scaling is no kernel of its own.
    const auto m = [&](const Shape& from, const Shape& to) {
      return Broadcast(Reshape(total, from), to) * each;
    };
    const Shape& square = squares.shape();
    const Value covariance = squares * each - m({-1, 1}, square) * m({1, -1}, square);
    const Value ws = MatMul(w, covariance, {.exact = true});
    const Value mean = Sum(w * m({1, -1}, w.shape()), 1);
    const Value variance = Relu(Sum(ws * w, 1));
    const Value gain = 1 / Sqrt(variance + old_.node(at.moments).AsOp<op::Moments>()->epsilon);
    Replace(at.moments, {mean, variance, gain});
    return {h, w, total, ws, mean, gain};
  }

  void AddBackward(const Bottleneck& at, const Forward& forward) {
    const auto& [h, w, total, ws, mean, gain] = forward;
    new_.scope = old_.node(at.dshift).scope;
    const float each = 1 / static_cast<float>(h.size(0));
    const Value dy = Reshape(Input(at.dshift, 0), {h.size(0), -1});
    const Value dshift = Reshape({new_, old_.node(at.dshift).outputs[0]}, {-1, 1});
    const Value p = MatMul(dy, h, {.transpose_a = true}) - dshift * total * each;
    const Value dscale = Sum(p * w, 1) * gain;
    Replace(at.dscale, {dscale});
    const Value a = gain * Reshape(Input(at.norm, 1), {-1, 1});
    const Value b = a * gain * dscale * each;
    const Value offsets = b * mean - a * dshift * each;
    for (const int gradient : at.conv_gradients) {
      const Node& node = old_.node(gradient);
      new_.scope = node.scope;
      if (node.AsOp<op::ConvGradWeight>() != nullptr) {
        Replace(gradient, {a * p - b * ws * static_cast<float>(h.size(0))});
        continue;
      }
      const Value mixing = MatMul(w, -(b * w), {.transpose_a = true});
      const Value level = MatMul(offsets, w, {.transpose_a = true});
      const Value shared = MatMul(h, mixing, {.bias = Reshape(level, {-1})});
      // The shared terms are mostly under half a step of bfloat16, so that a sum with a number that
      // is rounded already would be rounded back to it. A factor takes that number off the steps.
      constexpr float kFactor = std::numbers::sqrt2_v<float>;
      const Value filters = Reshape(a * w * (1 / kFactor), Input(at.conv, 1).shape());
      const Value own =
          new_.AddOp(*node.As<Op>(), {Reshape(dy, Input(gradient, 0).shape()), filters})[0];
      Replace(gradient, {AsRows(own) * kFactor + shared});
    }
  }

  const Editor old_;
  Graph new_;
};

}  // namespace

Graph FactorBatchNorms(const Graph& graph, int64_t least) { return Factorer(graph).Run(least); }

}  // namespace lionet
