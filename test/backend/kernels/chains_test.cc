// The shared kernels that run two ops at once, on each device that has them.
#include <gmock/gmock.h>

#include <set>

#include "backend/kernels/chain_cases.h"
#include "support/devices.h"

namespace lionet {
namespace {

class FusedChainTest : public EachDeviceTest {
 protected:
  // The names of the chains that the device fuses.
  static std::set<std::string> Check(Precision precision, bool deterministic) {
    const DeviceInfo device = ChooseDevice(GetParam()).device;
    const auto backend = OpenDevice(device, {precision, deterministic, 1, ""});
    const std::vector<Chain> chains = ChainCases(precision, device.is_gpu ? 300 : 3);
    const std::vector<std::unique_ptr<Kernel>> kernels = backend->Fuse(chains);
    std::set<std::string> names;
    for (size_t i = 0; i < chains.size(); ++i) {
      if (kernels[i] == nullptr) continue;
      ExpectToMatchItsOps(*backend, chains[i], *kernels[i]);
      names.insert(NameOf(chains[i]));
    }
    return names;
  }
};

TEST_P(FusedChainTest, EachMatchesItsOps) {
  const std::set<std::string> untimed = {"LayerNormGrad+Map", "Map+LayerNorm", "Map+Softmax",
                                         "Map+Sum", "SoftmaxLoss+LabelRank"};
  EXPECT_THAT(Check(Precision::kFp32, false), testing::IsSupersetOf(untimed));
  const std::set<std::string> narrow = Check(Precision::kBf16, false);
  EXPECT_THAT(narrow, testing::IsSupersetOf(untimed));
  if (GetParam() == "cuda") return;
  EXPECT_THAT(narrow, testing::IsSupersetOf({"Conv+Moments", "ConvGradInput+Map"}));
}

TEST_P(FusedChainTest, TheSameBitsRuleThemOut) {
  EXPECT_THAT(Check(Precision::kFp32, true), testing::IsEmpty());
}

INSTANTIATE_TEST_SUITE_P(Devices, FusedChainTest, testing::Values("cuda", "opencl"),
                         FusedChainTest::Name);

}  // namespace
}  // namespace lionet
