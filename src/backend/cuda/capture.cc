#include "backend/cuda/capture.h"

#include <algorithm>

namespace lionet::cuda {
namespace {

bool Overlap(const std::vector<Buffer>& some, const std::vector<Buffer>& others) {
  return std::ranges::find_first_of(some, others, [](const Buffer& a, const Buffer& b) {
           return a.handle == b.handle && a.offset < b.offset + b.size &&
                  b.offset < a.offset + a.size;
         }) != some.end();
}

// The next work that is recorded follows these nodes and no others.
void SetPredecessors(cudaStream_t stream, std::vector<cudaGraphNode_t> nodes) {
  constexpr unsigned kReplace = cudaStreamSetCaptureDependencies;
#if CUDART_VERSION >= 13000
  const auto status =
      cudaStreamUpdateCaptureDependencies(stream, nodes.data(), nullptr, nodes.size(), kReplace);
#else
  const auto status =
      cudaStreamUpdateCaptureDependencies(stream, nodes.data(), nodes.size(), kReplace);
#endif
  Check(status, "branch a graph");
}

std::vector<cudaGraphNode_t> Predecessors(cudaStream_t stream) {
  cudaStreamCaptureStatus state = cudaStreamCaptureStatusNone;
  const cudaGraphNode_t* nodes = nullptr;
  size_t count = 0;
#if CUDART_VERSION >= 13000
  const auto status =
      cudaStreamGetCaptureInfo(stream, &state, nullptr, nullptr, &nodes, nullptr, &count);
#else
  const auto status = cudaStreamGetCaptureInfo(stream, &state, nullptr, nullptr, &nodes, &count);
#endif
  Check(status, "inspect a graph");
  return {nodes, nodes + count};
}

}  // namespace

std::vector<size_t> Dependencies::Add(const Footprint& footprint) {
  std::vector<size_t> direct;
  std::vector<bool> ancestors(footprints_.size());
  for (size_t i = footprints_.size(); i-- > 0;) {
    const Footprint& earlier = footprints_[i];
    if (ancestors[i] ||
        !(Overlap(earlier.writes, footprint.reads) || Overlap(earlier.writes, footprint.writes) ||
          Overlap(earlier.reads, footprint.writes))) {
      continue;
    }
    direct.push_back(i);
    ancestors[i] = true;
    for (size_t k = 0; k < i; ++k) ancestors[k] = ancestors[k] || ancestors_[i][k];
  }
  footprints_.push_back(footprint);
  ancestors_.push_back(std::move(ancestors));
  return direct;
}

Recording::Recording(cudaStream_t stream) : stream_(stream) {
  Check(cudaStreamBeginCapture(stream, cudaStreamCaptureModeThreadLocal), "begin a graph");
}

// An exception is on its way if the recording is still open, so no further error is reported.
Recording::~Recording() {
  if (!open_) return;
  cudaGraph_t graph = nullptr;
  if (cudaStreamEndCapture(stream_, &graph) == cudaSuccess) cudaGraphDestroy(graph);
  cudaGetLastError();
}

void Recording::Branch(const Footprint& footprint, const std::function<void()>& enqueue) {
  std::vector<cudaGraphNode_t> nodes;
  for (const size_t earlier : dependencies_.Add(footprint)) {
    nodes.insert(nodes.end(), last_nodes_[earlier].begin(), last_nodes_[earlier].end());
  }
  SetPredecessors(stream_, nodes);
  enqueue();
  last_nodes_.push_back(Predecessors(stream_));
}

Graph Recording::Finish() {
  open_ = false;
  cudaGraph_t recorded = nullptr;
  Check(cudaStreamEndCapture(stream_, &recorded), "end a graph");
  const Owned<cudaGraph_t, cudaGraphDestroy> owner(recorded);
  cudaGraphExec_t graph = nullptr;
  Check(cudaGraphInstantiateWithFlags(&graph, recorded, 0), "instantiate a graph");
  return Graph(graph);
}

}  // namespace lionet::cuda
