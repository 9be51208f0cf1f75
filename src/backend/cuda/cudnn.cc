// The only file that includes cudnn-frontend, which is slow to compile.
#include "backend/cuda/cudnn.h"

#define CUDNN_FRONTEND_SKIP_JSON_LIB
#include <cudnn_frontend.h>

#include <algorithm>
#include <unordered_map>
#include <utility>

#include "backend/cuda/status.h"

namespace lionet::cuda {
namespace {

namespace fe = cudnn_frontend;
using Tensor = std::shared_ptr<fe::graph::Tensor_attributes>;

// A tensor's id in a graph is this, or for an input this plus 1 plus its index.
constexpr int64_t kOutputId = 1;
// Engines that ask for more are not worth their memory.
constexpr int64_t kMaxWorkspace = int64_t{1} << 30;

void CheckCudnn(cudnnStatus_t status, std::string_view action) {
  if (status == CUDNN_STATUS_SUCCESS) return;
  throw RunFailed("cuDNN could not {}: {}", action, cudnnGetErrorString(status));
}

// cuDNN has 2 or 3 spatial axes, so a single one gets another, of this value, before it.
Shape Spatial(Shape values, int64_t neutral) {
  if (values.size() == 1) values.insert(values.begin(), neutral);
  return values;
}

// cuDNN names the axes N, C, S... whatever their order in memory, which the strides give.
void Describe(fe::graph::Tensor_attributes& tensor, const Shape& shape, int64_t id,
              uint64_t alignment) {
  Shape sizes = Spatial({shape.begin() + 1, shape.end() - 1}, 1);
  sizes.insert(sizes.begin(), {shape.front(), shape.back()});
  Shape strides(sizes.size(), 1);
  int64_t stride = shape.back();
  for (size_t axis = sizes.size() - 1; axis >= 2; --axis) {
    strides[axis] = stride;
    stride *= sizes[axis];
  }
  strides[0] = stride;
  tensor.set_dim(sizes).set_stride(strides).set_uid(id);
  tensor.set_alignment(static_cast<int64_t>(std::min<uint64_t>(alignment, 16)));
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

std::shared_ptr<fe::graph::Graph> MakeGraph(const Signature& signature) {
  auto graph = std::make_shared<fe::graph::Graph>();
  graph->set_io_data_type(fe::DataType_t::FLOAT)
      .set_intermediate_data_type(fe::DataType_t::FLOAT)
      .set_compute_data_type(fe::DataType_t::FLOAT);
  const Shape& output_shape = signature.outputs[0].shape;
  std::vector<Tensor> in;
  for (const TensorType& type : signature.inputs) {
    Shape shape = type.shape;
    shape.insert(shape.begin(), output_shape.size() - shape.size(), 1);  // For a bias.
    fe::graph::Tensor_attributes tensor;
    Describe(tensor, shape, kOutputId + 1 + std::ssize(in), signature.alignment);
    in.push_back(graph->tensor(tensor));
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
  Describe(output->set_output(true), output_shape, kOutputId, signature.alignment);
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
  CudnnKernel(cudnnHandle_t handle, std::shared_ptr<fe::graph::Graph> graph, int64_t plan)
      : handle_(handle), graph_(std::move(graph)), plan_(plan) {}

  void Enqueue(const Arguments& arguments) override {
    std::unordered_map<int64_t, void*> addresses = {{kOutputId, Address(arguments.outputs[0])}};
    int64_t id = kOutputId;
    for (const Buffer& input : arguments.inputs) addresses[++id] = Address(input);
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
  std::shared_ptr<fe::graph::Graph> graph_;
  int64_t plan_;
};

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

  const std::shared_ptr<fe::graph::Graph> graph = MakeGraph(signature);
  if (graph->validate().is_bad() || graph->build_operation_graph(handle_.get()).is_bad() ||
      graph->create_execution_plans({fe::HeurMode_t::A, fe::HeurMode_t::FALLBACK}).is_bad()) {
    return {};
  }
  // An engine that is compiled at run time would be compiled again by every process.
  graph->deselect_numeric_notes(BarredNotes(options_, window))
      .deselect_behavior_notes({fe::BehaviorNote_t::RUNTIME_COMPILATION})
      .deselect_workspace_greater_than(kMaxWorkspace);
  if (options_.precision == Precision::kFp32 &&
      std::holds_alternative<op::ConvGradWeight>(signature.op)) {
    graph->deselect_engines({"eng17"});  // It loses up to three digits, and has no note to say so.
  }
  std::vector<Candidate> candidates;
  for (int64_t plan = 0; plan < graph->get_execution_plan_count(); ++plan) {
    candidates.emplace_back([handle = handle_.get(), graph, plan]() -> std::unique_ptr<Kernel> {
      if (graph->build_plan_at_index(plan).is_bad()) return nullptr;
      return std::make_unique<CudnnKernel>(handle, graph, plan);
    });
  }
  return candidates;
}

std::string Cudnn::Version() {
  const size_t version = cudnnGetVersion();
  return fmt::format("{}.{}.{}", version / 10000, version / 100 % 100, version % 100);
}

}  // namespace lionet::cuda
