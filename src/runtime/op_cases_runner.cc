#include "runtime/op_cases_runner.h"

#include <algorithm>
#include <bit>
#include <span>

#include "base/arithmetic.h"
#include "base/fail.h"

namespace lionet {
namespace {

constexpr uint64_t kWord = sizeof(uint32_t);
constexpr uint64_t kGuardBytes = 4 * kAlignment;
// A NaN that no arithmetic makes, and as an integer far outside any table.
constexpr uint32_t kPoison = 0x7FC5A5A5;

uint32_t Encode(double value, DType dtype) {
  return dtype == DType::kInt32 ? std::bit_cast<uint32_t>(static_cast<int32_t>(value))
                                : std::bit_cast<uint32_t>(static_cast<float>(value));
}

double Decode(uint32_t word, DType dtype) {
  if (dtype == DType::kInt32) return std::bit_cast<int32_t>(word);
  return std::bit_cast<float>(word);
}

ptrdiff_t Words(uint64_t bytes) { return static_cast<ptrdiff_t>(CeilDiv(bytes, kWord)); }

}  // namespace

CaseRunner::CaseRunner(Backend& backend, const OpCase& op_case)
    : backend_(backend),
      title_(op_case.Title()),
      signature_(op_case.MakeSignature()),
      kernel_(backend.Prepare(signature_)) {
  for (const HostTensor& input : op_case.MakeInputs()) {
    AddRegion(fmt::format("input {}", regions_.size()), op_case.offset, input.type.bytes(), false);
    Region& region = regions_.back();
    std::ranges::transform(input.values, region.initial.begin() + Words(region.view.offset),
                           [&](double value) { return Encode(value, input.type.dtype); });
    arguments_.inputs.push_back(region.view);
  }
  for (int i = 0; i < std::ssize(signature_.outputs); ++i) {
    size_t region = regions_.size();
    if (op_case.in_place.contains(i)) {
      region = op_case.in_place.at(i);
      regions_[region].writable = true;
    } else {
      AddRegion(fmt::format("output {}", i), op_case.offset, signature_.outputs[i].bytes(), true);
    }
    output_regions_.push_back(region);
    arguments_.outputs.push_back(regions_[region].view);
  }
  if (kernel_->scratch_bytes() > 0) {
    AddRegion("the scratch", 0, kernel_->scratch_bytes(), true);
    arguments_.scratch = regions_.back().view;
  }
}

std::vector<HostTensor> CaseRunner::Run(Launch launch) {
  std::function<void()> work = [this] { kernel_->Enqueue(arguments_); };
  if (launch == Launch::kCaptured) work = backend_.Capture(work);
  for (const Region& region : regions_) {
    backend_.Upload(std::as_bytes(std::span(region.initial)), region.memory.buffer());
  }
  work();

  std::vector<std::vector<uint32_t>> contents;
  contents.reserve(regions_.size());
  for (const Region& region : regions_) contents.push_back(ReadAndCheck(region));
  std::vector<HostTensor> outputs;
  for (size_t i = 0; i < output_regions_.size(); ++i) {
    HostTensor& output = outputs.emplace_back(HostTensor{signature_.outputs[i], {}});
    for (const uint32_t word : contents[output_regions_[i]]) {
      if (word == kPoison) {
        throw RunFailed(
            "{}: element {} of output {} was not written, or comes from memory that is "
            "no input",
            title_, output.values.size(), i);
      }
      output.values.push_back(Decode(word, output.type.dtype));
    }
  }
  return outputs;
}

void CaseRunner::AddRegion(const std::string& name, uint64_t offset, uint64_t bytes,
                           bool writable) {
  const ptrdiff_t words = Words(kGuardBytes + offset + bytes + kGuardBytes);
  const Allocation memory = backend_.Allocate(words * kWord);
  regions_.push_back({name, memory, memory.buffer().View(kGuardBytes + offset, bytes),
                      std::vector<uint32_t>(words, kPoison), writable});
}

std::vector<uint32_t> CaseRunner::ReadAndCheck(const Region& region) {
  std::vector<uint32_t> words(region.initial.size());
  backend_.Download(region.memory.buffer(), std::as_writable_bytes(std::span(words)));
  const ptrdiff_t begin = Words(region.view.offset);
  const ptrdiff_t end = begin + Words(region.view.size);
  for (ptrdiff_t i = 0; i < std::ssize(words); ++i) {
    const bool inside = i >= begin && i < end;
    if (words[i] != region.initial[i] && !(inside && region.writable)) {
      throw RunFailed("{}: the kernel wrote to element {} of {}, which {}", title_, i - begin,
                      region.name, inside ? "is read-only" : fmt::format("has {}", end - begin));
    }
  }
  return {words.begin() + begin, words.begin() + end};
}

}  // namespace lionet
