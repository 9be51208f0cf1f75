// What a program promises a back end that fuses chains.
#include "runtime/chain.h"

#include <gtest/gtest.h>

#include <set>

#include "backend/op_proxy.h"
#include "graph/graph_runner.h"

namespace lionet {
namespace {

// It takes every liberty of a chain's kernel: it spoils all that it may write before it reads
// anything, and keeps to itself the results that nothing else reads.
class RashKernel : public Kernel {
 public:
  RashKernel(Backend& cpu, const Chain& chain)
      : cpu_(cpu),
        chain_(chain),
        first_(cpu.Prepare(chain.first)),
        second_(cpu.Prepare(chain.second)) {}

  void Enqueue(const Arguments& arguments) override {
    const auto& [inputs, outputs, scratch] = arguments;
    const auto their_inputs = inputs.begin() + std::ssize(chain_.first.inputs);
    const auto their_outputs = outputs.begin() + std::ssize(chain_.first.outputs);
    for (const Buffer& output : outputs)
      cpu_.Upload(std::vector(output.size, std::byte{0xFF}), output);
    Arguments first = {{inputs.begin(), their_inputs}, {outputs.begin(), their_outputs}, scratch};
    Arguments second = {{their_inputs, inputs.end()}, {their_outputs, outputs.end()}, scratch};
    std::vector<Allocation> hidden;
    for (int i = 0; Buffer & result : first.outputs) {
      if (!chain_.kept.contains(i++))
        result = hidden.emplace_back(cpu_.Allocate(result.size)).buffer();
    }
    for (const auto& [input, result] : chain_.results) second.inputs[input] = first.outputs[result];
    for (const auto& [input, theirs] : chain_.shared) second.inputs[input] = first.inputs[theirs];
    first_->Enqueue(first);
    second_->Enqueue(second);
  }
  uint64_t scratch_bytes() const override {
    return std::max(first_->scratch_bytes(), second_->scratch_bytes());
  }
  std::string implementation() const override { return "rash"; }

 private:
  Backend& cpu_;
  Chain chain_;
  std::unique_ptr<Kernel> first_;
  std::unique_ptr<Kernel> second_;
};

class RashBackend : public ProxyBackend {
 public:
  RashBackend(Backend& cpu, bool fuses)
      : ProxyBackend(cpu, std::bind_front(&Backend::Prepare, &cpu)), cpu_(cpu), fuses_(fuses) {}

  std::vector<std::unique_ptr<Kernel>> Fuse(const std::vector<Chain>& chains) override {
    std::vector<std::unique_ptr<Kernel>> kernels(chains.size());
    for (size_t i = 0; fuses_ && i < chains.size(); ++i) {
      kernels[i] = std::make_unique<RashKernel>(cpu_, chains[i]);
    }
    return kernels;
  }

 private:
  Backend& cpu_;
  bool fuses_;
};

TEST(ChainTest, FusingEveryChainOfARandomGraphChangesNoBit) {
  const Device cpu = OpenTestDevice();
  std::set<std::string> ops;
  for (uint64_t seed = 0; seed < 200; ++seed) {
    const Graph graph = RandomGraph(seed);
    const auto run = [&](bool fuses) {
      Floats2d contents = RandomGraphInputs(seed);
      contents.resize(contents.size() + graph.outputs.size(), contents[0]);
      Device device(std::make_shared<RashBackend>(cpu.backend(), fuses));
      const Blocks blocks = UploadBlocks(device, contents);
      Program program(device, graph);
      program.Enqueue(blocks);
      for (size_t i = 0; i < blocks.size(); ++i) contents[i] = device.Read(blocks[i]);
      if (fuses && seed < 20) {
        for (const KernelTime& kernel : program.Profile(blocks)) ops.insert(kernel.op);
      }
      return contents;
    };
    ASSERT_EQ(run(true), run(false)) << seed;
  }
  for (const char* op : {"MatMul+Map", "Map+Sum", "LayerNormGrad+Map"})
    EXPECT_TRUE(ops.contains(op)) << op;
}

}  // namespace
}  // namespace lionet
