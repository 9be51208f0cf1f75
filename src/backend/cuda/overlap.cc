#include "backend/cuda/overlap.h"

#include <algorithm>
#include <utility>

#include "backend/cuda/status.h"

namespace lionet::cuda {
namespace {

// Work on more than this fills the device alone. Waiting across branches would then only cost time.
constexpr uint64_t kLargeBytes = uint64_t{48} << 20;

bool Meet(const std::vector<Buffer>& some, const std::vector<Buffer>& others) {
  const auto overlap = [](const Buffer& a, const Buffer& b) {
    return a.handle == b.handle && a.offset < b.offset + b.size && b.offset < a.offset + a.size;
  };
  return std::ranges::find_first_of(some, others, overlap) != some.end();
}

uint64_t Bytes(const std::vector<Buffer>& buffers) {
  uint64_t bytes = 0;
  for (const Buffer& buffer : buffers) bytes += buffer.size;
  return bytes;
}

std::vector<cudaGraphNode_t> LastNodes(cudaStream_t stream) {
  cudaStreamCaptureStatus status{};
  const cudaGraphNode_t* nodes = nullptr;
  size_t count = 0;
#if CUDART_VERSION >= 13000
  const cudaGraphEdgeData* edges = nullptr;
  Check(cudaStreamGetCaptureInfo(stream, &status, nullptr, nullptr, &nodes, &edges, &count),
        "inspect a graph");
#else
  Check(cudaStreamGetCaptureInfo(stream, &status, nullptr, nullptr, &nodes, &count),
        "inspect a graph");
#endif
  return {nodes, nodes + count};
}

}  // namespace

void Overlap::Add(const Arguments& touched, const std::function<void()>& enqueue) {
  Piece piece = {touched.inputs, touched.outputs, {}, {}};
  if (touched.scratch.size > 0) piece.written.push_back(touched.scratch);
  const bool is_large = Bytes(piece.read) + Bytes(piece.written) > kLargeBytes;
  if (is_large || pieces_.size() == kMostPieces) Join();
  std::vector<cudaGraphNode_t> before;
  for (size_t i = pieces_.size(); i-- > 0;) {
    const Piece& other = pieces_[i];
    if (piece.follows[i] ||
        !(Meet(piece.read, other.written) || Meet(piece.written, other.written) ||
          Meet(piece.written, other.read))) {
      continue;
    }
    (piece.follows |= other.follows).set(i);
    before.insert(before.end(), other.nodes.begin(), other.nodes.end());
  }
  WaitFor(piece.follows.any() ? before : joined_);
  enqueue();
  piece.nodes = LastNodes(stream_);
  pieces_.push_back(std::move(piece));
  if (is_large) Join();
}

void Overlap::Join() {
  if (pieces_.empty()) return;
  std::bitset<kMostPieces> followed;
  joined_.clear();
  for (size_t i = pieces_.size(); i-- > 0; followed |= pieces_[i].follows) {
    if (!followed[i])
      joined_.insert(joined_.end(), pieces_[i].nodes.begin(), pieces_[i].nodes.end());
  }
  pieces_.clear();
  WaitFor(joined_);
}

void Overlap::WaitFor(std::vector<cudaGraphNode_t> nodes) const {
  // Work that adds no node has those of the work before it.
  std::ranges::sort(nodes);
  nodes.erase(std::unique(nodes.begin(), nodes.end()), nodes.end());
  constexpr auto kSet = cudaStreamSetCaptureDependencies;
#if CUDART_VERSION >= 13000
  Check(cudaStreamUpdateCaptureDependencies(stream_, nodes.data(), nullptr, nodes.size(), kSet),
        "order a graph");
#else
  Check(cudaStreamUpdateCaptureDependencies(stream_, nodes.data(), nodes.size(), kSet),
        "order a graph");
#endif
}

}  // namespace lionet::cuda
