#include "backend/cpu/memory.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include <cstdlib>
#include <memory>

#include "base/fail.h"
#include "base/text.h"

namespace lionet::cpu {
namespace {

constexpr uint64_t kHugePage = 2 << 20;

Error Refused(uint64_t bytes) {
  return RunFailed("out of memory: the system refused {}; try a smaller batch", FormatBytes(bytes));
}

// A product strides through many pages at once, so large blocks ask for huge ones. The system
// zeroes each when it is first touched, so nothing need pass over them before the first step.
Allocation MapHugePages(uint64_t bytes) {
  const size_t mapped = bytes + kHugePage;
  void* start = mmap(nullptr, mapped, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (start == MAP_FAILED) throw Refused(bytes);
  void* block = start;
  size_t room = mapped;
  std::align(kHugePage, bytes, block, room);
  madvise(block, bytes, MADV_HUGEPAGE);
  return {std::shared_ptr<void>(block, [=](void*) { munmap(start, mapped); }), bytes, true};
}

Allocation MapFile(const Descriptor& memory, uint64_t bytes, int protection) {
  void* start = mmap(nullptr, bytes, protection, MAP_SHARED, memory.get(), 0);
  if (start == MAP_FAILED) throw Refused(bytes);
  madvise(start, bytes, MADV_HUGEPAGE);
  return {std::shared_ptr<void>(start, [=](void*) { munmap(start, bytes); }), bytes, true};
}

}  // namespace

Allocation Allocate(uint64_t bytes) {
  if (bytes >= kHugePage) return MapHugePages(bytes);
  void* block = nullptr;
  if (posix_memalign(&block, kAlignment, bytes) != 0) throw Refused(bytes);
  return {std::shared_ptr<void>(block, std::free), bytes};
}

// The file has no name, so it takes nothing of /dev/shm, which containers keep small. Without
// permissions it cannot be opened through /proc either.
std::optional<SharedAllocation> AllocateShared(uint64_t bytes) {
  rlimit largest_file{};
  getrlimit(RLIMIT_FSIZE, &largest_file);
  Descriptor memory(memfd_create("lionet", MFD_CLOEXEC | MFD_ALLOW_SEALING));
  if (!memory || bytes > largest_file.rlim_cur || fchmod(memory.get(), 0) != 0 ||
      ftruncate(memory.get(), static_cast<off_t>(bytes)) != 0) {
    return std::nullopt;
  }
  fcntl(memory.get(), F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW);
  Allocation allocation = MapFile(memory, bytes, PROT_READ | PROT_WRITE);
  return SharedAllocation{std::move(allocation), std::move(memory)};
}

Allocation Map(const Descriptor& memory, uint64_t bytes) {
  struct stat file {};
  if (fstat(memory.get(), &file) != 0 || static_cast<uint64_t>(file.st_size) != bytes) {
    throw RunFailed("it is not of the size that its owner says");
  }
  return MapFile(memory, bytes, PROT_READ);
}

}  // namespace lionet::cpu
