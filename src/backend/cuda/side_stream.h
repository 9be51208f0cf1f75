// A stream for transfers that run beside the kernels of the main one.
#pragma once

#include "backend/cuda/status.h"

namespace lionet::cuda {

using Stream = Owned<cudaStream_t, cudaStreamDestroy>;

inline Stream MakeStream() {
  cudaStream_t stream = nullptr;
  Check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "create a stream");
  return Stream(stream);
}

class SideStream {
 public:
  explicit SideStream(cudaStream_t main) : main_(main) {}

  cudaStream_t get() const { return side_.get(); }
  // The side stream, whose next work comes after all that the main one has so far.
  cudaStream_t Fork() { return Order(main_, side_.get()); }
  // The reverse.
  void Join() { Order(side_.get(), main_); }

 private:
  cudaStream_t Order(cudaStream_t before, cudaStream_t after) {
    Check(cudaEventRecord(mark_.get(), before), "mark a stream");
    Check(cudaStreamWaitEvent(after, mark_.get(), 0), "order two streams");
    return after;
  }

  cudaStream_t main_;
  Stream side_ = MakeStream();
  Event mark_ = MakeEvent(cudaEventDisableTiming);
};

}  // namespace lionet::cuda
