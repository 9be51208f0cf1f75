// What the CUDA and OpenCL back ends share in calling their drivers.
#pragma once

#include <memory>
#include <type_traits>

namespace lionet::kernels {

// Under --enable-debug, so that an error names the kernel that caused it.
#ifdef LIONET_DEBUG
inline constexpr bool kSyncAfterEachKernel = true;
#else
inline constexpr bool kSyncAfterEachKernel = false;
#endif

template <auto Destroy>
struct Destroyer {
  void operator()(auto* handle) const { Destroy(handle); }
};

template <typename Handle, auto Destroy>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, Destroyer<Destroy>>;

}  // namespace lionet::kernels
