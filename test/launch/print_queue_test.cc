#include "launch/print_queue.h"

#include <fcntl.h>
#include <gtest/gtest.h>
#include <unistd.h>

#include <array>
#include <string>
#include <utility>

namespace lionet {
namespace {

// A pipe of one page, which is full.
class PrintQueueTest : public testing::Test {
 protected:
  PrintQueueTest() {
    EXPECT_EQ(pipe(ends_.data()), 0);
    const std::string filling(fcntl(writer(), F_SETPIPE_SZ, 1), '.');
    EXPECT_EQ(write(writer(), filling.data(), filling.size()), std::ssize(filling));
  }
  ~PrintQueueTest() override {
    for (const int end : ends_) close(end);
  }

  int writer() const { return ends_[1]; }
  void CloseReader() { close(std::exchange(ends_[0], -1)); }
  // Without the filling.
  std::string ReadUntil(const std::string& last) const {
    std::string text;
    for (char letter = 0; !text.ends_with(last) && read(ends_[0], &letter, 1) == 1;) {
      if (letter != '.') text += letter;
    }
    return text;
  }

 private:
  std::array<int, 2> ends_{};
};

TEST_F(PrintQueueTest, ALateReaderGetsEveryLineInOrder) {
  PrintQueue queue(writer());
  std::string all;
  for (int line = 0; line < 3000; ++line) {
    all += std::to_string(line) + "\n";
    queue.Add(std::to_string(line) + "\n");
  }
  queue.Flush(0);
  EXPECT_FALSE(queue.empty());
  EXPECT_EQ(ReadUntil("2999\n"), all);
  queue.Flush(60);
  EXPECT_TRUE(queue.empty());
}

TEST_F(PrintQueueTest, PastItsLimitTheLastLinesAreKept) {
  PrintQueue queue(writer(), 10);
  for (const char* line : {"zero\n", "one\n", "two\n", "three\n", "end\n"}) queue.Add(line);
  EXPECT_TRUE(ReadUntil("end\n").ends_with("nobody read them in time\nthree\nend\n"));
  queue.Flush(60);
}

TEST_F(PrintQueueTest, AClosedPipeRaisesNoSignal) {
  PrintQueue queue(writer());
  CloseReader();
  queue.Add("line\n");
  queue.Flush(60);
  EXPECT_TRUE(queue.empty());
}

}  // namespace
}  // namespace lionet
