// A program that links liblionet: it trains a job on two workers, and prints the test's accuracy.
#include <lionet/run.h>

#include <iostream>

int main(int argc, char** argv) {
  if (argc < 2) {
    std::cerr << "usage: train JOB [PLUGIN...]\n";
    return 2;
  }
  try {
    const lionet::TrainResult result = lionet::Train(
        {.job = argv[1], .plugins = {argv + 2, argv + argc}, .workers = 2, .resume = true});
    if (result.signal != 0) return 128 + result.signal;
    std::cout << "checkpoint " << result.checkpoint << "\n";
    if (result.test) std::cout << "accuracy " << result.test->values.at("accuracy") << "\n";
    return 0;
  } catch (const lionet::Error& error) {
    std::cerr << "train: " << error.what() << "\n";
    return static_cast<int>(error.kind());
  }
}
