// The op table and the Backend contract, on every back end that is present.
// A test of the table is named <target>_<tiny|large>_<op>, so that a filter can choose by each:
//   --gtest_filter='OpTable*/opencl_tiny_*'
#include <gtest/gtest.h>

#include <algorithm>
#include <iostream>
#include <numeric>
#include <set>

#include "backend/op_check.h"
#include "backend/op_reference.h"
#include "base/fail.h"
#include "runtime/devices.h"

namespace lionet {
namespace {

struct Target {
  std::string name;
  std::string kind;
  Precision precision = Precision::kFp32;
  bool deterministic = false;
};

// Some of the table's cases, on one target.
struct Selection {
  Target target;
  bool tiny = false;
  std::string op = {};

  std::string Name() const {
    return op.empty() ? target.name : target.name + (tiny ? "_tiny_" : "_large_") + op;
  }
  bool operator==(const Selection& other) const { return Name() == other.Name(); }
  friend void PrintTo(const Selection& selection, std::ostream* out) { *out << selection.Name(); }
};

std::vector<Selection> Devices() {
  std::vector<Selection> devices;
  for (const std::string& kind : DeviceKinds()) devices.push_back({{kind, kind}});
  return devices;
}

std::vector<Selection> Selections() {
  std::vector<Selection> selections;
  const auto add = [&](const Target& target, bool products_only) {
    for (const OpCase& op_case : OpCases()) {
      if (products_only && Flops(op_case.op, op_case.MakeSignature().inputs) == 0) continue;
      const Selection selection = {target, op_case.tiny, std::string(OpName(op_case.op))};
      if (std::ranges::count(selections, selection) == 0) selections.push_back(selection);
    }
  };
  for (const Selection& device : Devices()) add(device.target, false);
  add({"cuda_tf32", "cuda", Precision::kTf32}, true);
  add({"cuda_deterministic", "cuda", Precision::kFp32, true}, true);
  return selections;
}

class DeviceTest : public testing::TestWithParam<Selection> {
 protected:
  void SetUp() override {
    const Target& target = GetParam().target;
    DeviceInfo device;
    try {
      device = ChooseDevice(target.kind).device;
    } catch (const Error& error) {
      GTEST_SKIP() << error.what();
    }
    std::cout << "on " << Describe(device) << "\n";
    backend_ = OpenDevice(device, {target.precision, target.deterministic, 2, ""});
  }

  Backend& backend() { return *backend_; }

  void Write(const std::vector<float>& values, Buffer to) {
    backend_->Upload(std::as_bytes(std::span(values)), to);
  }
  std::vector<float> Read(Buffer from) {
    std::vector<float> values(from.size / sizeof(float));
    backend_->Download(from, std::as_writable_bytes(std::span(values)));
    return values;
  }

 private:
  std::unique_ptr<Backend> backend_;
};

std::string NameOf(const testing::TestParamInfo<Selection>& info) { return info.param.Name(); }

class OpTableTest : public DeviceTest {};

TEST_P(OpTableTest, MatchesFloat64) {
  const auto& [target, tiny, op] = GetParam();
  for (const OpCase& op_case : OpCases()) {
    if (op_case.tiny != tiny || OpName(op_case.op) != op) continue;
    // Only NVIDIA's libraries have kernels that do not repeat.
    const bool library =
        target.kind == "cuda" && Flops(op_case.op, op_case.MakeSignature().inputs) > 0;
    EXPECT_TRUE(
        MatchesReference(backend(), op_case, {target.precision, target.deterministic || !library}));
  }
}

INSTANTIATE_TEST_SUITE_P(OpTable, OpTableTest, testing::ValuesIn(Selections()), NameOf);

class BackendTest : public DeviceTest {};

TEST_P(BackendTest, TransfersAndCopiesTouchOnlyTheirViews) {
  const Allocation memory = backend().Allocate(32);
  const Buffer all = memory.buffer();
  Write({0, 1, 2, 3, 4, 5, 6, 7}, all);
  Write({-1, -2}, all.View(4, 8));
  backend().Copy(all.View(4, 12), all.View(16, 12));
  EXPECT_EQ(Read(all), (std::vector<float>{0, -1, -2, 3, -1, -2, 3, 7}));
  EXPECT_EQ(Read(all.View(20, 8)), (std::vector<float>{-2, 3}));
}

TEST_P(BackendTest, AnUploadsSourceMayBeReusedAtOnce) {
  constexpr uint64_t kCount = 3000;
  const Allocation memory = backend().Allocate((kCount + 1) * sizeof(float));
  const Buffer slot = memory.buffer().View(kCount * sizeof(float), sizeof(float));
  std::vector<float> source = {0};
  std::vector<float> expected;
  for (uint64_t i = 0; i < kCount; ++i, ++source[0]) {
    Write(source, slot);
    backend().Copy(slot, memory.buffer().View(i * sizeof(float), sizeof(float)));
    expected.push_back(source[0]);
  }
  EXPECT_EQ(Read(memory.buffer().View(0, slot.offset)), expected);
}

TEST_P(BackendTest, LargeTransfersArriveWhole) {
  std::vector<float> values(10'000'019);
  std::iota(values.begin(), values.end(), 0.0F);
  const Allocation memory = backend().Allocate((values.size() + 1) * sizeof(float));
  const Buffer view = memory.buffer().View(sizeof(float), values.size() * sizeof(float));
  Write(values, view);
  EXPECT_TRUE(Read(view) == values);
}

TEST_P(BackendTest, CapturingRunsNothingAndEachReplayRunsAll) {
  const Allocation memory = backend().Allocate(12);
  const Buffer all = memory.buffer();
  const auto sum = backend().Prepare({op::Sum{}, {{{1, 2, 1}}}, {{{1, 1}}}, 4});
  const Allocation scratch = backend().Allocate(sum->scratch_bytes() + 1);
  Write({1, 2, 0}, all);
  // A step of Fibonacci's: (a, b, c) -> (b, a + b, a + b).
  const auto replay = backend().Capture([&] {
    sum->Enqueue({{all.View(0, 8)}, {all.View(8, 4)}, scratch.buffer()});
    backend().Copy(all.View(4, 4), all.View(0, 4));
    backend().Copy(all.View(8, 4), all.View(4, 4));
  });
  EXPECT_EQ(Read(all), (std::vector<float>{1, 2, 0}));
  for (int i = 0; i < 3; ++i) replay();
  backend().Finish();
  EXPECT_EQ(Read(all), (std::vector<float>{5, 8, 8}));
  Write({10, 20, 0}, all);
  replay();
  EXPECT_EQ(Read(all), (std::vector<float>{20, 30, 30}));
}

TEST_P(BackendTest, AnImpossibleAllocationIsAnErrorThatLeavesTheDeviceUsable) {
  EXPECT_THROW(backend().Allocate(uint64_t{1} << 60), Error);
  const Allocation memory = backend().Allocate(4);
  Write({7}, memory.buffer());
  EXPECT_EQ(Read(memory.buffer()), std::vector<float>{7});
}

INSTANTIATE_TEST_SUITE_P(Contract, BackendTest, testing::ValuesIn(Devices()), NameOf);

TEST(OpCasesTest, TheTinyCasesCoverEveryOpOperatorAndPoolingMode) {
  std::set<size_t> ops;
  std::set<Operator> operators;
  std::set<std::pair<size_t, PoolMode>> modes;
  for (const OpCase& op_case : OpCases()) {
    if (!op_case.tiny) continue;
    const Op& op = op_case.op;
    ops.insert(op.index());
    if (const auto* map = std::get_if<op::Map>(&op)) {
      for (const Instruction& step : map->expression.code) operators.insert(step.op);
    }
    if (const auto* pool = std::get_if<op::Pool>(&op)) modes.emplace(op.index(), pool->mode);
    if (const auto* grad = std::get_if<op::PoolGrad>(&op))
      modes.emplace(op.index(), grad->pool.mode);
  }
  EXPECT_EQ(ops.size(), std::variant_size_v<Op>);
  EXPECT_EQ(operators.size(), static_cast<size_t>(Operator::kSelect) + 1);
  EXPECT_EQ(modes.size(), 2 * (static_cast<size_t>(PoolMode::kAverageWithPadding) + 1));
}

TEST(OpCasesTest, TitlesAreUnique) {
  std::set<std::string> titles;
  for (const OpCase& op_case : OpCases())
    EXPECT_TRUE(titles.insert(op_case.Title()).second) << op_case.Title();
}

// Expects `gradients` to be those of the sum of dy times the forward op's first output.
void ExpectGradients(const Op& forward, std::vector<HostTensor> inputs, const HostTensor& dy,
                     const std::vector<std::vector<Estimate>>& gradients) {
  constexpr double kStep = 1e-5;
  const auto objective = [&] {
    const std::vector<Estimate> y = Reference(forward, inputs)[0];
    return std::inner_product(y.begin(), y.end(), dy.values.begin(), 0.0, std::plus(),
                              [](const Estimate& a, double b) { return a.value * b; });
  };
  for (size_t input = 0; input < gradients.size(); ++input) {
    for (size_t i = 0; i < gradients[input].size(); ++i) {
      double& value = inputs[input].values[i];
      value += kStep;
      const double above = objective();
      value -= 2 * kStep;
      const double below = objective();
      value += kStep;
      EXPECT_NEAR(gradients[input][i].value, (above - below) / (2 * kStep), 1e-6)
          << OpName(forward) << ", input " << input << ", element " << i;
    }
  }
}

// The reference's other gradients share their terms with the forward op.
TEST(OpReferenceTest, TheGradientsOfLrnAndAttentionMatchFiniteDifferences) {
  for (const OpCase& op_case : OpCases()) {
    if (!op_case.tiny) continue;
    const std::vector<HostTensor> in = op_case.MakeInputs();
    if (const auto* grad = std::get_if<op::LrnGrad>(&op_case.op)) {
      ExpectGradients(grad->lrn, {in[1]}, in[0], Reference(*grad, in));
    }
    if (const auto* grad = std::get_if<op::AttentionGrad>(&op_case.op)) {
      ExpectGradients(grad->attention, {in.begin() + 3, in.end()}, in[0], Reference(*grad, in));
    }
  }
}

}  // namespace
}  // namespace lionet
