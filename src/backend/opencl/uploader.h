// Sends bytes to the device, in the order of its queue, without waiting for the work before them.
#pragma once

#include <cstddef>
#include <deque>
#include <span>

#include "backend/opencl/device.h"

namespace lionet::opencl {

// The bytes wait their turn in a ring of host memory that the driver has pinned. The host waits
// only when it is a whole ring ahead of the device, or when the ring grows.
class Uploader {
 public:
  // All three outlive the uploader.
  Uploader(cl_context context, cl_command_queue queue, const Device& device);
  ~Uploader();
  Uploader(const Uploader&) = delete;
  Uploader& operator=(const Uploader&) = delete;

  void Upload(std::span<const std::byte> from, cl_mem to, size_t offset);

 private:
  // A transfer that may not have finished, and where its bytes start in the ring.
  struct Transfer {
    size_t start;
    Event done;
  };

  void Resize(size_t capacity);
  void Unmap();
  // Returns the start of `bytes` of the ring that no transfer needs.
  size_t Reserve(size_t bytes);

  cl_context context_;
  cl_command_queue queue_;
  size_t largest_capacity_;
  Memory memory_;
  std::span<std::byte> ring_;
  size_t next_ = 0;
  std::deque<Transfer> transfers_;
};

}  // namespace lionet::opencl
