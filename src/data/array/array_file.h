// Files that hold one array of numbers, gzipped or not. The first axis counts the records.
//
// IDX is two zero bytes, the element type, the number of axes, a 32-bit size for each axis, and the
// elements in row-major order, all big-endian. NumPy's .npy is "\x93NUMPY", a version, the length
// of a header, that header as a Python dictionary, and the elements.
#pragma once

#include <cstdint>
#include <span>
#include <string>

#include "data/input_stream.h"
#include "data/stored_bytes.h"
#include "lionet/shape.h"

namespace lionet {

struct NumberType {
  double Number(const uint8_t* stored) const {
    double number = 0;
    to_doubles(stored, {&number, 1});
    return number;
  }

  size_t bytes;
  bool is_float;
  void (*to_floats)(const uint8_t*, std::span<float>);
  void (*to_doubles)(const uint8_t*, std::span<double>);
};

// By NumPy's name, such as "<u2" or ">f4". Null if there is none.
const NumberType* FindNumberType(const std::string& name);

// Whether it ends as a .npy or a .npz does.
bool IsNumpyName(const std::filesystem::path& path);

struct ArrayHeader {
  const NumberType* type = nullptr;
  int64_t records = 0;
  Shape record;  // The sizes after the first, unchecked.
  bool is_npy = false;
  bool column_major = false;

  // In floating point, since a damaged header's product may overflow any integer.
  double RecordSize() const;
};

// Takes either format. `expected`, such as "an IDX", is for the message if it is neither. If the
// file is a .npz, `file` becomes the stream of its array of that `name`, or of its only one.
ArrayHeader ReadArrayHeader(InputStream& file, const char* expected, const std::string& name = "");

// The elements that follow the header, in row-major order. Throws unless they are as many as it
// says. More than `held` bytes stay on disk.
StoredBytes ReadArrayBody(InputStream& file, const ArrayHeader& header,
                          uint64_t held = kSmallDataBytes);

// What a .npy file starts with. `type` is NumPy's name of its elements.
std::string NpyHeader(const Shape& shape, const std::string& type = "<f4");

}  // namespace lionet
