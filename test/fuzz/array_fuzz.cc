// IDX, .npy and .npz files, as records and as their own labels.
// Instruments: src/data/array/array_file.cc src/data/array/arrays.cc src/data/stored_bytes.cc
// Instruments: src/data/array/npz.cc
#include "data/array/array_file.h"
#include "data/npz_bytes.h"
#include "fuzz/read_all.h"

namespace lionet {

std::vector<std::string> FuzzSeeds() {
  using namespace std::string_literals;
  const std::string npy = NpyHeader({2, 1}) + std::string(8, '\0');
  return {NpzBytes({{"x", npy}}, false),
          NpzBytes({{"data", npy}, {"labels", npy}}, true),
          "\0\0\x08\2\0\0\0\2\0\0\0\3abcdef"s,
          "\0\0\x0D\1\0\0\0\2\0\0\0\0\x3F\x80\0\0"s,
          NpyHeader({1, 5, 1, 2}) + std::string(40, '\0'),
          "\x93NUMPY\1\0\x34\0{'descr':'|u1','fortran_order':True,'shape':(2,3),}\nabcdef"s};
}

void Fuzz(std::string_view bytes) {
  LayerProto layer;
  layer.set_name("data");
  InferAndRead("npy", bytes, layer);
  layer.mutable_store_conf()->set_label_path("data");
  InferAndRead("idx", bytes, layer);
}

}  // namespace lionet
