// Every plan of a chain, of which timing may pick any. Compiling them needs no GPU.
#include <glog/logging.h>
#include <gmock/gmock.h>

#include <set>

#include "backend/cuda/backend.h"
#include "backend/kernels/chain_cases.h"
#include "runtime/devices.h"

namespace lionet::cuda {
namespace {

constexpr kernels::DeviceLimits kHopper = {1024, 49152, 132, true, 90};

TEST(CudaChainTest, HopperHasAKernelForEachKind) {
  std::set<std::string> entries;
  std::set<std::string> implementations;
  for (const Chain& chain : ChainCases(Precision::kBf16, 300)) {
    for (const kernels::Plan& plan : MakePlans(chain, kHopper)) {
      implementations.insert(plan.implementation);
      const kernels::Launch& launch = plan.launches[0];
      if (!entries.insert(NameOf(chain) + " " + launch.entry).second) continue;
      EXPECT_NO_THROW(Compiler(90, "").Compile(launch)) << NameOf(chain);
    }
  }
  EXPECT_THAT(entries, testing::IsSupersetOf(
                           {"MatMul+Map tensor_product", "Conv+Moments tensor_product",
                            "ConvGradInput+Map tensor_product", "Conv+Moments depthwise_tiles"}));
  EXPECT_THAT(implementations, testing::Contains("tensor product 128x256 width 8"));
}

TEST(CudaChainTest, EveryPlanMatchesItsOps) {
  DeviceInfo device;
  try {
    device = ChooseDevice("cuda").device;
  } catch (const Error& error) {
    GTEST_SKIP() << error.what();
  }
  for (const auto& [precision, samples] : {std::pair(device.fastest, 350), {Precision::kFp16, 3}}) {
    const auto backend = OpenDevice(device, {precision, true, 1, ""});
    SharedKernels& shared = dynamic_cast<CudaBackend&>(*backend).shared();
    const std::vector<Chain> chains = ChainCases(precision, samples);
    std::vector<kernels::Plan> plans;
    std::vector<Signature> ops;
    for (const Chain& chain : chains) {
      std::ranges::move(MakePlans(chain, shared.limits()), std::back_inserter(plans));
      ops.insert(ops.end(), {chain.first, chain.second});
    }
    shared.Anticipate(plans);
    backend->Anticipate(ops);
    for (const Chain& chain : chains) {
      for (const kernels::Plan& plan : MakePlans(chain, shared.limits())) {
        VLOG(1) << NameOf(chain) << " by " << plan.implementation;
        ExpectToMatchItsOps(*backend, chain, *shared.Prepare(plan));
      }
    }
  }
}

}  // namespace
}  // namespace lionet::cuda
