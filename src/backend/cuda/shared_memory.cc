#include "backend/cuda/shared_memory.h"

#include <fcntl.h>

#include "backend/cuda/driver_api.h"
#include "base/arithmetic.h"

namespace lionet::cuda {
namespace {

#define LIONET_DRIVER(name) FindInDriver<decltype(name)>(#name)
struct Driver {
  static const Driver& Get() {
    static const Driver kDriver;
    return kDriver;
  }

  decltype(&cuMemGetAllocationGranularity) granularity =
      LIONET_DRIVER(cuMemGetAllocationGranularity);
  decltype(&cuMemCreate) create = LIONET_DRIVER(cuMemCreate);
  decltype(&cuMemRelease) release = LIONET_DRIVER(cuMemRelease);
  decltype(&cuMemExportToShareableHandle) to_handle = LIONET_DRIVER(cuMemExportToShareableHandle);
  decltype(&cuMemImportFromShareableHandle) from_handle =
      LIONET_DRIVER(cuMemImportFromShareableHandle);
  decltype(&cuMemAddressReserve) reserve = LIONET_DRIVER(cuMemAddressReserve);
  decltype(&cuMemAddressFree) unreserve = LIONET_DRIVER(cuMemAddressFree);
  decltype(&cuMemMap) map = LIONET_DRIVER(cuMemMap);
  decltype(&cuMemUnmap) unmap = LIONET_DRIVER(cuMemUnmap);
  decltype(&cuMemSetAccess) set_access = LIONET_DRIVER(cuMemSetAccess);
};
#undef LIONET_DRIVER

constexpr CUmemAllocationHandleType kHandleType = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;

CUmemAllocationProp MemoryOn(int device) {
  CUmemAllocationProp memory{};
  memory.type = CU_MEM_ALLOCATION_TYPE_PINNED;
  memory.requestedHandleTypes = kHandleType;
  memory.location = {CU_MEM_LOCATION_TYPE_DEVICE, device};
  return memory;
}

size_t InWholePages(int device, uint64_t bytes) {
  const CUmemAllocationProp memory = MemoryOn(device);
  size_t page = 0;
  Check(Driver::Get().granularity(&page, &memory, CU_MEM_ALLOC_GRANULARITY_MINIMUM),
        "tell the size of its pages");
  return RoundUp<size_t>(bytes, page);
}

// Memory that has no address yet. A mapping keeps it after this has gone.
struct Pages {
  Pages() = default;
  Pages(const Pages&) = delete;
  Pages& operator=(const Pages&) = delete;
  ~Pages() {
    if (handle != 0) Driver::Get().release(handle);
  }

  Allocation Map(int device, uint64_t bytes, CUmemAccess_flags access) const {
    const Driver& driver = Driver::Get();
    const size_t size = InWholePages(device, bytes);
    CUdeviceptr address = 0;
    Check(driver.reserve(&address, size, 0, 0, 0), "reserve addresses");
    // NOLINTNEXTLINE(performance-no-int-to-ptr): the driver's addresses are integers.
    std::shared_ptr<void> mapping(reinterpret_cast<void*>(address), [=, &driver](void* /*start*/) {
      cudaSetDevice(device);
      cudaDeviceSynchronize();  // Unlike cudaFree, unmapping waits for nothing.
      driver.unmap(address, size);
      driver.unreserve(address, size);
    });
    Check(driver.map(address, size, 0, handle, 0), "map shared memory");
    const CUmemAccessDesc leave{MemoryOn(device).location, access};
    Check(driver.set_access(address, size, &leave, 1), "let this GPU reach the other");
    return {std::move(mapping), bytes};
  }

  CUmemGenericAllocationHandle handle = 0;
};

}  // namespace

std::optional<SharedAllocation> AllocateShared(int device, uint64_t bytes) try {
  const CUmemAllocationProp memory = MemoryOn(device);
  Pages pages;
  Check(Driver::Get().create(&pages.handle, InWholePages(device, bytes), &memory, 0), "allocate");
  int number = -1;
  Check(Driver::Get().to_handle(&number, pages.handle, kHandleType, 0), "export memory");
  Descriptor descriptor(number);
  fcntl(number, F_SETFD, FD_CLOEXEC);
  return SharedAllocation{pages.Map(device, bytes, CU_MEM_ACCESS_FLAGS_PROT_READWRITE),
                          std::move(descriptor)};
} catch (const Error&) {
  return std::nullopt;
}

Allocation MapShared(int device, const Descriptor& memory, uint64_t bytes) {
  Pages pages;
  // NOLINTNEXTLINE(performance-no-int-to-ptr): the driver takes a descriptor as a pointer.
  void* const number = reinterpret_cast<void*>(static_cast<intptr_t>(memory.get()));
  Check(Driver::Get().from_handle(&pages.handle, number, kHandleType), "import the memory");
  return pages.Map(device, bytes, CU_MEM_ACCESS_FLAGS_PROT_READ);
}

}  // namespace lionet::cuda
