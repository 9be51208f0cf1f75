// The only file that includes cudnn-frontend, which is slow to compile.
#include "backend/cuda/cudnn.h"

#define CUDNN_FRONTEND_SKIP_JSON_LIB
#include <cudnn_frontend.h>
#include <glog/logging.h>

#include <algorithm>
#include <unordered_map>
#include <utility>

#include "backend/cuda/status.h"
#include "backend/kernels/attention.h"
#include "graph/attention.h"

namespace lionet::cuda {
namespace {

namespace fe = cudnn_frontend;
using Tensor = std::shared_ptr<fe::graph::Tensor_attributes>;

using Role = kernels::Operand::Role;

// Engines that ask for more are not worth their memory.
constexpr int64_t kMaxWorkspace = int64_t{1} << 30;

void CheckCudnn(cudnnStatus_t status, std::string_view action) {
  if (status == CUDNN_STATUS_SUCCESS) return;
  throw RunFailed("cuDNN could not {}: {}", action, cudnnGetErrorString(status));
}

fe::DataType_t ElementType(DType dtype) {
  if (dtype == DType::kBfloat16) return fe::DataType_t::BFLOAT16;
  return dtype == DType::kFloat16 ? fe::DataType_t::HALF : fe::DataType_t::FLOAT;
}

// A graph, and where its tensors lie among a kernel's arguments.
class BoundGraph : public fe::graph::Graph {
 public:
  explicit BoundGraph(const Signature& signature)
      : alignment_(static_cast<int64_t>(std::min<uint64_t>(signature.alignment, 16))) {
    set_io_data_type(ElementType(signature.inputs[0].dtype))
        .set_intermediate_data_type(fe::DataType_t::FLOAT)
        .set_compute_data_type(fe::DataType_t::FLOAT);
  }

  Tensor Input(fe::graph::Tensor_attributes layout, int index, uint64_t offset = 0) {
    Bind(layout, {Role::kInput, index, offset});
    return tensor(layout);
  }

  void Output(const Tensor& result, const fe::graph::Tensor_attributes& layout, int index,
              uint64_t offset = 0) {
    result->set_output(true).set_dim(layout.get_dim()).set_stride(layout.get_stride());
    Bind(*result, {Role::kOutput, index, offset});
  }

  std::unordered_map<int64_t, void*> Addresses(const Arguments& arguments) const {
    std::unordered_map<int64_t, void*> addresses;
    int64_t id = 0;
    for (const kernels::Operand& operand : operands_)
      addresses[++id] = Address(operand.In(arguments));
    return addresses;
  }

 private:
  void Bind(fe::graph::Tensor_attributes& attributes, const kernels::Operand& operand) {
    operands_.push_back(operand);
    attributes.set_uid(std::ssize(operands_));
    attributes.set_alignment(alignment_);
  }

  int64_t alignment_;
  std::vector<kernels::Operand> operands_;  // By id, from 1.
};

fe::graph::Tensor_attributes Layout(const Shape& sizes, const Shape& strides) {
  return fe::graph::Tensor_attributes().set_dim(sizes).set_stride(strides);
}

// cuDNN has 2 or 3 spatial axes, so a single one gets another, of this value, before it.
Shape Spatial(Shape values, int64_t neutral) {
  if (values.size() == 1) values.insert(values.begin(), neutral);
  return values;
}

// cuDNN names the axes N, C, S... whatever their order in memory, which the strides give.
fe::graph::Tensor_attributes ImageLayout(const Shape& shape) {
  Shape sizes = Spatial({shape.begin() + 1, shape.end() - 1}, 1);
  sizes.insert(sizes.begin(), {shape.front(), shape.back()});
  Shape strides(sizes.size(), 1);
  int64_t stride = shape.back();
  for (size_t axis = sizes.size() - 1; axis >= 2; --axis) {
    strides[axis] = stride;
    stride *= sizes[axis];
  }
  strides[0] = stride;
  return Layout(sizes, strides);
}

// cuDNN infers the groups from the channels of the image and of the filters.
template <typename Attributes>
Attributes Geometry(const op::Conv& conv) {
  return Attributes()
      .set_pre_padding(Spatial(conv.window.pad, 0))
      .set_post_padding(Spatial(conv.window.pad_end, 0))
      .set_stride(Spatial(conv.window.stride, 1))
      .set_dilation(Spatial(conv.window.dilation, 1));
}

std::shared_ptr<BoundGraph> ConvolutionGraph(const Signature& signature) {
  auto graph = std::make_shared<BoundGraph>(signature);
  const Shape& output_shape = signature.outputs[0].shape;
  std::vector<Tensor> in;
  for (const TensorType& type : signature.inputs) {
    Shape shape = type.shape;
    shape.insert(shape.begin(), output_shape.size() - shape.size(), 1);  // For a bias.
    in.push_back(graph->Input(ImageLayout(shape), static_cast<int>(in.size())));
  }

  const op::Conv& conv = *ConvolutionOf(signature.op);
  Tensor output;
  if (std::holds_alternative<op::Conv>(signature.op)) {
    output = graph->conv_fprop(in[0], in[1], Geometry<fe::graph::Conv_fprop_attributes>(conv));
  } else if (std::holds_alternative<op::ConvGradInput>(signature.op)) {
    output = graph->conv_dgrad(in[0], in[1], Geometry<fe::graph::Conv_dgrad_attributes>(conv));
  } else {
    output = graph->conv_wgrad(in[0], in[1], Geometry<fe::graph::Conv_wgrad_attributes>(conv));
  }
  if (in.size() == 3) {
    output = graph->pointwise(output, in[2],
                              fe::graph::Pointwise_attributes().set_mode(fe::PointwiseMode_t::ADD));
  }
  graph->Output(output, ImageLayout(output_shape), 0);
  return graph;
}

// The scale, the masks and the dropout. The inputs after v are an AttentionSetup's.
template <typename Attributes>
Attributes AttentionSettings(const AttentionLayout& at, BoundGraph& graph) {
  const op::Attention& attention = at.settings;
  const auto numbers = [&](int index, int64_t count, fe::DataType_t type) {
    return graph.Input(Layout({count, 1, 1, 1}, {1, 1, 1, 1}).set_data_type(type),
                       at.v.input + 1 + index);
  };
  Attributes settings;
  settings.set_name("attention").set_attn_scale(attention.scale).set_causal_mask(attention.causal);
  // The band is the keys j with i - left < j <= i + right.
  if (const auto window = static_cast<int>(attention.window); window > 0) {
    settings.set_diagonal_band_left_bound(window);
    if (!attention.causal) settings.set_diagonal_band_right_bound(window - 1);
  }
  if (attention.has_lengths) {
    settings.set_padding_mask(true);
    settings.set_seq_len_q(numbers(0, at.sequences, fe::DataType_t::INT32));
    settings.set_seq_len_kv(numbers(1, at.sequences, fe::DataType_t::INT32));
  }
  if (attention.has_segments) {
    const int64_t pitch = kernels::BiasPitch(at.k.steps);
    settings.set_bias(graph.Input(Layout({at.sequences, 1, at.q.steps, at.k.steps},
                                         {at.q.steps * pitch, at.q.steps * pitch, pitch, 1}),
                                  at.v.input + 5));
  }
  if (attention.dropout > 0) {
    const Tensor seed = numbers(2, 1, fe::DataType_t::INT64);
    settings.set_dropout(attention.dropout, seed, numbers(3, 1, fe::DataType_t::INT64));
  }
  return settings;
}

// cuDNN names the axes N, H, T, D, and reads and writes each tensor where it lies.
std::shared_ptr<BoundGraph> AttentionGraph(const Signature& signature, bool deterministic) {
  auto graph = std::make_shared<BoundGraph>(signature);
  const AttentionLayout at(signature.op, signature.inputs);
  const auto layout = [&](const AttentionLayout::Part& part) {
    return Layout({at.sequences, part.heads, part.steps, at.depth},
                  {part.sequence_stride, part.head_stride, part.step_stride, 1});
  };
  const auto input = [&](const AttentionLayout::Part& part) {
    return graph->Input(layout(part), part.input, part.start * sizeof(uint16_t));
  };
  const auto log_sum =
      Layout({at.sequences, at.q.heads, at.q.steps, 1}, {at.q.heads * at.q.steps, at.q.steps, 1, 1})
          .set_data_type(fe::DataType_t::FLOAT);
  const Tensor q = input(at.q);
  const Tensor k = input(at.k);
  const Tensor v = input(at.v);

  if (std::holds_alternative<op::Attention>(signature.op)) {
    auto settings = AttentionSettings<fe::graph::SDPA_attributes>(at, *graph);
    const auto results = graph->sdpa(q, k, v, settings.set_generate_stats(true));
    graph->Output(results[0], layout(at.y), 0);
    graph->Output(results[1], log_sum, 1);
    results[1]->set_data_type(fe::DataType_t::FLOAT);
    return graph;
  }
  const Tensor dy = graph->Input(layout(at.y), at.y.gradient);
  const Tensor y = input(at.y);
  const Tensor statistics = graph->Input(log_sum, 2);
  // The usual gradient adds up dq with atomics. The other keeps the scores' gradient in its
  // workspace instead.
  auto settings = AttentionSettings<fe::graph::SDPA_backward_attributes>(at, *graph);
  const auto [dq, dk, dv] = graph->sdpa_backward(
      q, k, v, y, dy, statistics, settings.set_deterministic_algorithm(deterministic));
  for (const auto& [gradient, part] : {std::pair(dq, at.q), {dk, at.k}, {dv, at.v}}) {
    graph->Output(gradient, layout(part), part.gradient, part.start * sizeof(uint16_t));
  }
  return graph;
}

std::vector<fe::NumericalNote_t> BarredNotes(const BackendOptions& options, const Window& window) {
  using enum fe::NumericalNote_t;
  std::vector<fe::NumericalNote_t> notes = {DOWN_CONVERT_INPUTS, REDUCED_PRECISION_REDUCTION};
  if (options.precision == Precision::kFp32) {
    // Tensor cores round float32 to TF32. Winograd's transforms for 5x5 filters lose as many
    // digits.
    notes.push_back(TENSOR_CORE);
    notes.push_back(std::ranges::max(window.size) > 3 ? WINOGRAD : WINOGRAD_TILE_13x13);
  }
  if (options.deterministic) notes.push_back(NONDETERMINISTIC);
  return notes;
}

class CudnnKernel : public Kernel {
 public:
  CudnnKernel(cudnnHandle_t handle, std::shared_ptr<BoundGraph> graph, int64_t plan)
      : handle_(handle), graph_(std::move(graph)), plan_(plan) {}

  void Enqueue(const Arguments& arguments) override {
    std::unordered_map<int64_t, void*> addresses = graph_->Addresses(arguments);
    void* workspace = scratch_bytes() > 0 ? Address(arguments.scratch) : nullptr;
    auto status = graph_->execute_plan_at_index(handle_, addresses, workspace, plan_);
    if (status.is_bad()) throw RunFailed("{} failed: {}", implementation(), status.get_message());
  }

  uint64_t scratch_bytes() const override {
    return graph_->get_workspace_size_plan_at_index(plan_);
  }

  std::string implementation() const override {
    std::string name;
    return graph_->get_plan_name_at_index(plan_, name).is_good() ? "cuDNN " + name : "cuDNN";
  }

 private:
  cudnnHandle_t handle_;
  std::shared_ptr<BoundGraph> graph_;
  int64_t plan_;
};

// GLOG_v=1 shows why cuDNN refuses.
bool Accepted(fe::error_t status) {
  VLOG_IF(1, status.is_bad()) << "cuDNN refuses: " << status.get_message();
  return status.is_good();
}

bool ListEngines(BoundGraph& graph, cudnnHandle_t handle) {
  return Accepted(graph.validate()) && Accepted(graph.build_operation_graph(handle)) &&
         Accepted(graph.create_execution_plans({fe::HeurMode_t::A, fe::HeurMode_t::FALLBACK}));
}

std::vector<Candidate> EachEngine(const std::shared_ptr<BoundGraph>& graph, cudnnHandle_t handle) {
  std::vector<Candidate> candidates;
  candidates.reserve(graph->get_execution_plan_count());
  for (int64_t plan = 0; plan < graph->get_execution_plan_count(); ++plan) {
    candidates.emplace_back([handle, graph, plan]() -> std::unique_ptr<Kernel> {
      if (!Accepted(graph->build_plan_at_index(plan))) return nullptr;
      return std::make_unique<CudnnKernel>(handle, graph, plan);
    });
  }
  return candidates;
}

}  // namespace

Cudnn::Cudnn(cudaStream_t stream, BackendOptions options) : options_(std::move(options)) {
  cudnnHandle_t handle = nullptr;
  CheckCudnn(cudnnCreate(&handle), "start");
  handle_.reset(handle, cudnnDestroy);
  CheckCudnn(cudnnSetStream(handle, stream), "take a stream");
}

std::vector<Candidate> Cudnn::Candidates(const Signature& signature) const {
  // Some engines of cuDNN 9.19 accept unequal padding and then give a wrong weight gradient.
  const Window& window = ConvolutionOf(signature.op)->window;
  if (window.pad != window.pad_end) return {};

  const std::shared_ptr<BoundGraph> graph = ConvolutionGraph(signature);
  if (!ListEngines(*graph, handle_.get())) return {};
  // An engine that is compiled at run time would be compiled again by every process.
  graph->deselect_numeric_notes(BarredNotes(options_, window))
      .deselect_behavior_notes({fe::BehaviorNote_t::RUNTIME_COMPILATION})
      .deselect_workspace_greater_than(kMaxWorkspace);
  if (options_.precision != Precision::kTf32 &&
      std::holds_alternative<op::ConvGradWeight>(signature.op)) {
    graph->deselect_engines({"eng17"});  // It loses up to three digits, and has no note to say so.
  }
  return EachEngine(graph, handle_.get());
}

std::vector<Candidate> Cudnn::AttentionCandidates(const Signature& signature) const {
  const std::shared_ptr<BoundGraph> graph = AttentionGraph(signature, options_.deterministic);
  if (!ListEngines(*graph, handle_.get())) return {};
  return EachEngine(graph, handle_.get());
}

std::string Cudnn::Version() {
  const size_t version = cudnnGetVersion();
  return fmt::format("{}.{}.{}", version / 10000, version / 100 % 100, version % 100);
}

}  // namespace lionet::cuda
