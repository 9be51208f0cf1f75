// Devices for tests.
#pragma once

#include <gtest/gtest.h>

#include <string>

#include "lionet/error.h"
#include "runtime/device.h"
#include "runtime/devices.h"

namespace lionet {

inline Device OpenTestDevice(const std::string& kind = "cpu") {
  return Device(OpenDevice(ChooseDevice(kind).device, {}));
}

// A test that runs once for each kind of device, GetParam(), and is skipped where there is none:
//   INSTANTIATE_TEST_SUITE_P(Devices, MyTest, testing::ValuesIn(DeviceKinds()), MyTest::Name);
class EachDeviceTest : public testing::TestWithParam<std::string> {
 public:
  static std::string Name(const testing::TestParamInfo<std::string>& info) { return info.param; }

 protected:
  void SetUp() override {
    try {
      ChooseDevice(GetParam());
    } catch (const Error& error) {
      GTEST_SKIP() << error.what();
    }
  }
};

}  // namespace lionet
