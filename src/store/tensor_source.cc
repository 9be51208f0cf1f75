#include "store/tensor_source.h"

#include <xxhash.h>

#include <algorithm>
#include <bit>
#include <vector>

#include "base/arithmetic.h"
#include "base/cores.h"
#include "base/dtype.h"
#include "data/parallel.h"

namespace lionet {
namespace {

static_assert(std::endian::native == std::endian::little,
              "values are stored as they lie in memory");

constexpr int64_t kFloatsAtOnce = 1 << 17;  // They stay in a core's cache.

template <typename T>
void ReadAs(const File& file, uint64_t offset, std::span<float> values) {
  if constexpr (std::is_same_v<T, float>) {
    file.ReadAt(offset, std::as_writable_bytes(values));
  } else {
    std::vector<T> stored(values.size());
    file.ReadAt(offset, std::as_writable_bytes(std::span(stored)));
    ConvertNumbers<T, float>(stored.data(), stored.size(), values.data());
  }
}

struct NumberType {
  uint64_t bytes;
  void (*read)(const File& file, uint64_t offset, std::span<float> values);
};

template <typename T>
constexpr NumberType kType = {sizeof(T), ReadAs<T>};

const std::map<std::string, NumberType> kTypes = {
    {"F64", kType<double>},    {"F32", kType<float>},    {"F16", kType<Float16>},
    {"BF16", kType<Bfloat16>}, {"I64", kType<int64_t>},  {"I32", kType<int32_t>},
    {"I16", kType<int16_t>},   {"I8", kType<int8_t>},    {"U8", kType<uint8_t>},
    {"U16", kType<uint16_t>},  {"U32", kType<uint32_t>}, {"U64", kType<uint64_t>},
    {"BOOL", kType<uint8_t>}};

void ScanOne(FileTensor& tensor) {
  const std::unique_ptr<XXH3_state_t, decltype(&XXH3_freeState)> hash(XXH3_createState(),
                                                                      XXH3_freeState);
  XXH3_64bits_reset(hash.get());
  const int64_t size = ElementCount(tensor.shape);
  std::vector<float> buffer(std::min(size, kFloatsAtOnce));
  float zero = 0;  // x * 0 is NaN unless x is finite.
  for (int64_t first = 0; first < size; first += kFloatsAtOnce) {
    float* const values = buffer.data();
    const size_t count = std::min(size - first, kFloatsAtOnce);
    tensor.Read(first, {values, count});
    XXH3_64bits_update(hash.get(), values, count * sizeof(float));
#pragma omp simd reduction(+ : zero)
    for (size_t i = 0; i < count; ++i) zero += values[i] * 0;
  }
  tensor.checksum = XXH3_64bits_digest(hash.get());
  tensor.finite = zero == 0;
}

}  // namespace

void FileTensor::Read(int64_t first, std::span<float> values) const {
  const NumberType& number = kTypes.at(type);
  number.read(*file, offset + first * number.bytes, values);
}

void FileTensor::Write(int64_t first, std::span<const float> values) const {
  file->WriteAt(offset + first * sizeof(float), std::as_bytes(values));
}

void FileTensor::Fill(const std::function<void(int64_t, std::span<float>)>& read) const {
  const int64_t size = ElementCount(shape);
  ForEachInParallel(CeilDiv(size, kFloatsAtOnce), LoadingThreads(), [&](int64_t part) {
    const int64_t first = part * kFloatsAtOnce;
    std::vector<float> values(std::min(size - first, kFloatsAtOnce));
    read(first, values);
    Write(first, values);
  });
}

uint64_t ElementBytes(const std::string& type) {
  return kTypes.contains(type) ? kTypes.at(type).bytes : 0;
}

void Scan(FileTensors& tensors) {
  std::vector<FileTensor*> list;
  int64_t floats = 0;
  for (auto& [name, tensor] : tensors) {
    list.push_back(&tensor);
    floats += ElementCount(tensor.shape);
  }
  ForEachInParallel(std::ssize(list), std::min<int64_t>(LoadingThreads(), floats / kFloatsAtOnce),
                    [&](int64_t i) { ScanOne(*list[i]); });
}

int LoadingThreads() { return std::min(UsableCores(), 32); }

}  // namespace lionet
