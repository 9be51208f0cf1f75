// ONNX's own node tests, from Debian's libonnx-testdata. They also give docs/onnx-ops.md:
//   LIONET_ONNX_TABLE=docs/onnx-ops.md lionet_test --gtest_filter='OnnxNodes.*'
#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <sstream>

#include "base/text.h"
#include "graph/graph_runner.h"
#include "graph/passes.h"
#include "net/onnx/replay.h"

namespace lionet::onnx {
namespace {

namespace fs = std::filesystem;

const fs::path kCases = "/usr/share/libonnx-testdata/data/node";

template <typename Proto>
Proto Parsed(const fs::path& path) {
  Proto proto;
  std::ifstream file(path, std::ios::binary);
  EXPECT_TRUE(proto.ParseFromIstream(&file)) << path;
  return proto;
}

// How the inputs are given. Those that an op needs as constants are always so.
enum class Way {
  kComputed,
  kFolded,
  // As the second of two groups, with the axes in reverse order in memory. Weights are shared.
  kGrouped,
};

class Case {
 public:
  explicit Case(fs::path folder)
      : folder_(std::move(folder)), model_(Parsed<ModelProto>(folder_ / "model.onnx")) {}

  std::string op() const {
    return model_.graph().node_size() == 1 ? OpOf(model_.graph().node(0)) : "Several ops";
  }

  // Why Lionet does not claim it, or "".
  std::string Unclaimed() const {
    const Names known = KnownOps();
    for (const NodeProto& node : model_.graph().node()) {
      if (std::ranges::count(known, OpOf(node)) == 0) return "another op";
    }
    for (const auto* ports : {&model_.graph().input(), &model_.graph().output()}) {
      for (const ValueInfoProto& port : *ports) {
        if (!port.type().has_tensor_type()) return "a sequence or an optional";
        if (port.type().tensor_type().elem_type() == 8) return "strings";
      }
    }
    const std::string name = folder_.filename();
    const bool draws =
        name.starts_with("test_bernoulli") ||
        (name.starts_with("test_training_dropout") && name.find("zero") == std::string::npos);
    return draws ? "NumPy's random numbers" : "";
  }

  // What is wrong with the outputs, or "". Throws if the case is refused.
  std::string Run(Way way) const {
    Graph graph;
    Floats2d blocks;
    NamedArrays given;
    std::map<std::string, std::string> uses = UsesOf(model_.graph());
    for (int i = 0; i < model_.graph().input_size(); ++i) {
      const std::string& name = model_.graph().input(i).name();
      Array x = Stored("input", i, model_.graph().input(i));
      if (way != Way::kFolded && x.elements() > 0 && uses[name].find('c') == std::string::npos) {
        const bool is_weight = i > 0 && uses[name].find_first_of("wfs") != std::string::npos;
        x = Computed(x, way == Way::kGrouped, is_weight ? 1 : GroupsOf(way), graph, blocks);
      }
      given.emplace(name, x);
    }
    Context context{.graph = graph, .opset = OpsetOf(model_), .groups = GroupsOf(way)};
    context.training = folder_.filename().string().find("training") != std::string::npos;
    const Arrays outputs = Replay(context, model_.graph(), given, OutputNames(model_.graph()));
    const size_t first = blocks.size();
    for (const Array& y : outputs) {
      const int block = static_cast<int>(blocks.size());
      blocks.emplace_back();
      if (!y.is_constant()) graph.AddOutput(Dense(graph, y, {-1}), {block, 0});
    }
    if (!graph.outputs.empty()) blocks = RunGraph(FuseMaps(graph), blocks);
    for (int i = 0; i < std::ssize(outputs); ++i) {
      const Array& y = outputs[i];
      const std::vector<float>& block = blocks[first + i];
      const Array wanted = Stored("output", i, model_.graph().output(i));
      if (y.shape() != wanted.shape()) return "the shape is " + ToString(y.shape());
      const std::string fault =
          Compare(y.is_constant() ? NumbersOf(y) : Numbers(block.end() - y.elements(), block.end()),
                  wanted);
      if (!fault.empty()) return fmt::format("output {}: {}", i, fault);
    }
    return "";
  }

 private:
  static int64_t GroupsOf(Way way) { return way == Way::kGrouped ? 2 : 1; }

  // NumPy has no bfloat16, so the files call that uint16.
  Array Stored(const char* kind, int index, const ValueInfoProto& port) const {
    const Type type = TypeOf(port.type().tensor_type().elem_type());
    auto tensor =
        Parsed<TensorProto>(folder_ / fmt::format("test_data_set_0/{}_{}.pb", kind, index));
    if (type == Type::kBfloat16) tensor.set_data_type(static_cast<int>(type));
    return ArrayOf(tensor);
  }

  static Array Computed(const Array& x, bool reversed, int64_t groups, Graph& graph,
                        Floats2d& blocks) {
    Axes order = AxesFrom(0, x.rank());
    if (reversed) std::ranges::reverse(order);
    const Array lying = Transpose(x, order);
    std::vector<float>& block = blocks.emplace_back((groups - 1) * x.elements());
    for (const double number : NumbersOf(lying)) block.push_back(static_cast<float>(number));
    const Value value =
        graph.AddInput({{std::ssize(block)}}, {static_cast<int>(blocks.size()) - 1});
    return Transpose({x.type, lying.shape(), value, groups}, order);
  }

  // Within the tolerances of ONNX's own runner, which are wider for bfloat16.
  static std::string Compare(const Numbers& got, const Array& wanted) {
    const Numbers numbers = NumbersOf(wanted);
    const double relative = wanted.type == Type::kBfloat16 ? 0x1p-6 : 1e-3;
    for (size_t i = 0; i < got.size(); ++i) {
      if (got[i] == numbers[i] || (std::isnan(got[i]) && std::isnan(numbers[i]))) continue;
      if (IsFloat(wanted.type) && std::isfinite(numbers[i]) &&
          std::abs(got[i] - numbers[i]) <= 1e-7 + relative * std::abs(numbers[i])) {
        continue;
      }
      return fmt::format("element {} is {}, and not {}", i, got[i], numbers[i]);
    }
    return "";
  }

  fs::path folder_;
  ModelProto model_;
};

struct Tally {
  int passes = 0;
  int refusals = 0;
  int failures = 0;
  std::set<std::string> reasons;
};

std::string Table(std::map<std::string, Tally> tallies) {
  Tally all;
  for (const auto& [op, tally] : tallies) {
    all.passes += tally.passes;
    all.refusals += tally.refusals;
    all.failures += tally.failures;
  }
  Names ops = KnownOps();
  ops.emplace_back("Several ops");
  std::string rows;
  for (const std::string& op : ops) {
    const Tally tally = tallies[op];
    rows += fmt::format("| {} | {} | {} | {} | {} |\n", op, tally.passes, tally.refusals,
                        tally.failures, Join({tally.reasons.begin(), tally.reasons.end()}));
    tallies.erase(op);
  }
  std::string others;
  size_t line_start = 0;
  for (const auto& [op, tally] : tallies) {
    if (others.size() - line_start > 90) line_start = (others += ",\n").size();
    others += fmt::format("{}{} ({})", others.size() == line_start ? "" : ", ", op, tally.refusals);
  }
  return fmt::format(
      "# ONNX ops\n\n"
      "These are the ops of [an imported graph](onnx.md). `test/net/onnx_nodes_test.cc` writes\n"
      "this page from ONNX 1.12's node tests, of which **{} pass, {} are refused and {} fail**.\n"
      "Each runs three times on the CPU: on computed inputs, on constants, and on transposed\n"
      "inputs with a batch axis added. An op with no counts has no test of its own there.\n\n"
      "| Op | Passes | Refusals | Failures | The refused tests need |\n|---|---|---|---|---|\n{}\n"
      "The other refusals are of ops that Lionet lacks:\n{}.\n",
      all.passes, all.refusals, all.failures, rows, others);
}

TEST(OnnxNodes, AllThatAreClaimedPassAndTheOthersAreRefused) {
  if (!fs::exists(kCases)) GTEST_SKIP() << "install libonnx-testdata";
  std::map<std::string, Tally> tallies;
  for (const fs::directory_entry& entry : fs::directory_iterator(kCases)) {
    const Case one(entry.path());
    const std::string unclaimed = one.Unclaimed();
    bool is_sound = true;
    for (const Way way : {Way::kComputed, Way::kFolded, Way::kGrouped}) {
      std::string fault;
      try {
        fault = one.Run(way);
        if (!unclaimed.empty()) fault = "it is not refused";
      } catch (const Error& error) {
        if (unclaimed.empty()) fault = error.what();
      }
      EXPECT_EQ(fault, "") << entry.path().filename() << ", way " << static_cast<int>(way);
      is_sound &= fault.empty();
    }
    Tally& tally = tallies[one.op()];
    ++(!is_sound ? tally.failures : unclaimed.empty() ? tally.passes : tally.refusals);
    if (!unclaimed.empty()) tally.reasons.insert(unclaimed);
  }
  const std::string table = Table(tallies);
  if (const char* path = std::getenv("LIONET_ONNX_TABLE")) std::ofstream(path) << table;
  // Other releases of the package have other tests.
  const char* sources = std::getenv("SOURCE_DIR");
  if (sources == nullptr || fs::exists(kCases / "test_center_crop_pad_crop")) return;
  std::ostringstream page;
  page << std::ifstream(fs::path(sources) / "docs/onnx-ops.md").rdbuf();
  EXPECT_EQ(page.str(), table);
}

}  // namespace
}  // namespace lionet::onnx
