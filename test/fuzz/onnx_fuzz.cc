// An .onnx file, from its bytes to the ops of Lionet's graph.
// Instruments: src/store/onnx_file.cc src/net/onnx/functions.cc src/net/onnx/model.cc
// Instruments: src/net/onnx/arithmetic.cc src/net/onnx/layout.cc src/net/onnx/movement.cc
// Instruments: src/net/onnx/call.cc src/net/onnx/replay.cc src/net/onnx/ops_attention.cc
// Instruments: src/net/onnx/ops_elementwise.cc src/net/onnx/ops_image.cc src/net/onnx/ops_index.cc
// Instruments: src/net/onnx/ops_norm.cc src/net/onnx/ops_recurrent.cc src/net/onnx/ops_reduce.cc
// Instruments: src/net/onnx/ops_resize.cc src/net/onnx/ops_shape.cc src/net/onnx/ops_product.cc
// Instruments: src/store/onnx_wire.cc src/store/onnx_torch.cc src/net/onnx/ops_grid.cc
#include <google/protobuf/text_format.h>

#include <algorithm>
#include <fstream>
#include <sstream>

#include "fuzz/fuzz.h"
#include "graph/graph.h"
#include "net/onnx/replay.h"
#include "store/onnx_file.h"

namespace lionet {
namespace {

namespace fs = std::filesystem;

constexpr const char* kSeed = R"(
  ir_version: 8 opset_import { version: 17 }
  graph {
    node { input: "w" output: "tied" op_type: "Identity" }
    node { input: ["x", "tied"] output: "y" op_type: "Twice" domain: "own" }
    node { input: ["y", "b"] output: "z" op_type: "Add" }
    initializer { name: "w" dims: 2 data_type: 1 float_data: [1, 2] }
    initializer { name: "b" dims: 2 data_type: 1 data_location: EXTERNAL
                  external_data { key: "location" value: "net.onnx" }
                  external_data { key: "offset" value: "4" } }
    input { name: "x" type { tensor_type { elem_type: 1 shape { dim { dim_value: 2 } } } } }
    output { name: "z" }
  }
  functions { name: "Twice" domain: "own" input: ["a", "b"] output: "c"
              node { input: ["a", "b"] output: "c" op_type: "Mul" } })";

// One of ONNX's node tests, with all inputs but the first as initialisers.
std::string WithInitializers(const fs::path& folder) {
  onnx::ModelProto model;
  std::ifstream file(folder / "model.onnx", std::ios::binary);
  model.ParseFromIstream(&file);
  for (int i = 1; i < model.graph().input_size(); ++i) {
    std::ifstream input(folder / ("test_data_set_0/input_" + std::to_string(i) + ".pb"));
    model.mutable_graph()->add_initializer()->ParseFromIstream(&input);
  }
  return model.SerializeAsString();
}

}  // namespace

std::vector<std::string> FuzzSeeds() {
  onnx::ModelProto model;
  google::protobuf::TextFormat::ParseFromString(kSeed, &model);
  std::vector<std::string> seeds = {model.SerializeAsString()};
  std::error_code absent;
  for (const auto& test : fs::directory_iterator("/usr/share/libonnx-testdata/data/node", absent)) {
    if (std::string seed = WithInitializers(test.path()); seed.size() < 2000) seeds.push_back(seed);
  }
  return seeds;
}

void Fuzz(std::string_view bytes) {
  const OnnxFile file(FuzzFile("net.onnx", bytes));
  file.Weights();
  const onnx::ModelProto model = onnx::Unpack(Pack(file.WithConstants({})));
  Graph graph;
  onnx::NamedArrays given;
  for (const onnx::Port& port : onnx::Signature(model.graph()).inputs) {
    Shape shape = port.shape.value_or(Shape());
    std::ranges::replace(shape, -1, 2);
    given.emplace(port.name, onnx::Array(port.type, shape, graph.AddInput({shape}, {})));
  }
  onnx::Context context{.graph = graph, .opset = OpsetOf(model)};
  Replay(context, model.graph(), given, OutputNames(model.graph()));
}

}  // namespace lionet
