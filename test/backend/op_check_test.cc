// The op table notices each kind of fault that it is there to find.
#include "backend/op_check.h"

#include <array>
#include <cmath>

#include "backend/op_proxy.h"
#include "runtime/devices.h"

namespace lionet {
namespace {

class OpCheckTest : public testing::Test {
 protected:
  // Expects a product that is run by `fault` to be reported with `text`.
  void ExpectReport(const FaultyKernel::Fault& fault, const std::string& text) {
    ProxyBackend faulty(*cpu_, [&](const Signature& signature) {
      return std::make_unique<FaultyKernel>(cpu_->Prepare(signature), fault);
    });
    const OpCase product = {
        "product", op::MatMul{}, {UniformInput({3, 50}, 1, 0, 1), UniformInput({50, 2}, 2, 0, 1)}};
    const testing::AssertionResult result = MatchesReference(faulty, product);
    EXPECT_FALSE(result);
    EXPECT_PRED_FORMAT2(testing::IsSubstring, text, result.message());
  }

  // Changes the float that lies `index` floats past the start of `buffer`.
  void Change(const Buffer& buffer, int64_t index, const std::function<float(float)>& change) {
    const Buffer cell = buffer.View(index * sizeof(float), sizeof(float));
    std::array<float, 1> value = {};
    cpu_->Download(cell, std::as_writable_bytes(std::span(value)));
    value[0] = change(value[0]);
    cpu_->Upload(std::as_bytes(std::span(value)), cell);
  }

 private:
  std::unique_ptr<Backend> cpu_ = OpenDevice(ChooseDevice("cpu").device, {});
};

float Zero(float /*value*/) { return 0; }

TEST_F(OpCheckTest, AnUnwrittenOutput) {
  ExpectReport([](Kernel&, const Arguments&) {}, "element 0 of output 0 was not written");
}

TEST_F(OpCheckTest, AWriteOutsideTheOutput) {
  for (const int index : {-1, 6}) {
    ExpectReport([&](Kernel&, const Arguments& on) { Change(on.outputs[0], index, Zero); },
                 "wrote to element " + std::to_string(index) + " of output 0");
  }
}

TEST_F(OpCheckTest, AChangedInput) {
  ExpectReport([&](Kernel&, const Arguments& on) { Change(on.inputs[1], 9, Zero); },
               "element 9 of input 1, which is read-only");
}

TEST_F(OpCheckTest, AnErrorInTheFifthDigit) {
  ExpectReport(
      [&](Kernel& real, const Arguments& on) {
        real.Enqueue(on);
        Change(on.outputs[0], 4, [](float y) { return y * 1.00001F; });
      },
      "output 0, element 4");
}

TEST_F(OpCheckTest, ALastBitThatDoesNotRepeat) {
  int runs = 0;
  ExpectReport(
      [&](Kernel& real, const Arguments& on) {
        real.Enqueue(on);
        if (++runs == 2) Change(on.outputs[0], 0, [](float y) { return std::nextafter(y, 0.0F); });
      },
      "second run:\n  the bits");
}

}  // namespace
}  // namespace lionet
