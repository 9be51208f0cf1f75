// Named tensors that stay in their files, in the files' own types, and are read a range at a time.
// Ranges are read with pread and not through a mapping: it makes the same one copy, takes none of
// the process's memory, and reports a file that is cut short as an error in place of SIGBUS.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <span>
#include <string>

#include "lionet/shape.h"
#include "store/file.h"

namespace lionet {

struct FileTensor {
  Shape shape;
  std::string type = "F32";  // As safetensors names it.
  std::shared_ptr<const File> file{};
  uint64_t offset = 0;
  // What Scan has found, of the values as float32.
  uint64_t checksum = 0;  // 64-bit XXH3.
  bool finite = true;

  // The elements from `first` on, as float32.
  void Read(int64_t first, std::span<float> values) const;
  // These two are for a float32 tensor of a file that is being written. Fill takes all its values
  // from `read`, a range at a time.
  void Write(int64_t first, std::span<const float> values) const;
  void Fill(const std::function<void(int64_t first, std::span<float> values)>& read) const;
};

using FileTensors = std::map<std::string, FileTensor>;
using Metadata = std::map<std::string, std::string>;

struct TensorSource {
  FileTensors tensors;
  Metadata metadata;
};

// The size of one element; 0 for a type that Lionet cannot read.
uint64_t ElementBytes(const std::string& type);

// Reads every tensor once, several at a time, and sets its `checksum` and `finite`.
void Scan(FileTensors& tensors);

// How many threads read, convert or initialise tensors side by side.
int LoadingThreads();

}  // namespace lionet
