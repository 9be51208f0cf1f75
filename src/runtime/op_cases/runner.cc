#include "runtime/op_cases/runner.h"

#include <algorithm>
#include <span>
#include <utility>

#include "base/arithmetic.h"
#include "base/dtype.h"
#include "base/fail.h"

namespace lionet {
namespace {

// Memory is handled in the 16 bits of the narrowest element.
constexpr uint64_t kWord = sizeof(uint16_t);
constexpr uint64_t kGuardBytes = 4 * kAlignment;
// Alone or twice over, a NaN that no arithmetic makes, and as an integer far outside any table.
constexpr uint16_t kPoison = 0x7FC5;

ptrdiff_t Words(uint64_t bytes) { return static_cast<ptrdiff_t>(CeilDiv(bytes, kWord)); }

}  // namespace

CaseRunner::CaseRunner(Backend& backend, const OpCase& op_case, Signature signature)
    : backend_(backend),
      title_(op_case.Title()),
      signature_(std::move(signature)),
      kernel_(backend.Prepare(signature_)) {
  for (const HostTensor& input : op_case.MakeInputs()) {
    const TensorType& type = signature_.inputs[regions_.size()];
    AddRegion(fmt::format("input {}", regions_.size()), op_case.offset, type, false);
    Region& region = regions_.back();
    Encode<double>(input.values, type.dtype, &region.initial[Words(region.view.offset)]);
    arguments_.inputs.push_back(region.view);
  }
  for (int i = 0; i < std::ssize(signature_.outputs); ++i) {
    size_t region = regions_.size();
    if (op_case.in_place.contains(i)) {
      region = op_case.in_place.at(i);
      regions_[region].writable = true;
    } else {
      AddRegion(fmt::format("output {}", i), op_case.offset, signature_.outputs[i], true);
    }
    output_regions_.push_back(region);
    arguments_.outputs.push_back(regions_[region].view);
  }
  if (kernel_->scratch_bytes() > 0) {
    const auto floats = static_cast<int64_t>(CeilDiv(kernel_->scratch_bytes(), sizeof(float)));
    AddRegion("the scratch", 0, {{floats}}, true);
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

  std::vector<std::vector<uint16_t>> contents;
  contents.reserve(regions_.size());
  for (const Region& region : regions_) contents.push_back(ReadAndCheck(region));
  std::vector<HostTensor> outputs;
  for (size_t i = 0; i < output_regions_.size(); ++i) {
    HostTensor& output = outputs.emplace_back(HostTensor{signature_.outputs[i], {}});
    const std::span<const uint16_t> words = contents[output_regions_[i]];
    const ptrdiff_t size = Words(regions_[output_regions_[i]].element_bytes);
    for (ptrdiff_t at = 0; at < std::ssize(words); at += size) {
      const std::span<const uint16_t> element = words.subspan(at, size);
      if (std::ranges::count(element, kPoison) == size) {
        throw RunFailed(
            "{}: element {} of output {} was not written, or comes from memory that is "
            "no input",
            title_, at / size, i);
      }
    }
    output.values.resize(output.type.elements());
    Decode<double>(words.data(), output.type.dtype, output.values);
  }
  return outputs;
}

void CaseRunner::AddRegion(const std::string& name, uint64_t offset, const TensorType& type,
                           bool writable) {
  const ptrdiff_t words = Words(kGuardBytes + offset + type.bytes() + kGuardBytes);
  const Allocation memory = backend_.Allocate(words * kWord);
  regions_.push_back({name, memory, memory.buffer().View(kGuardBytes + offset, type.bytes()),
                      std::max(kWord, type.bytes() / type.elements()),
                      std::vector<uint16_t>(words, kPoison), writable});
}

std::vector<uint16_t> CaseRunner::ReadAndCheck(const Region& region) {
  std::vector<uint16_t> words(region.initial.size());
  backend_.Download(region.memory.buffer(), std::as_writable_bytes(std::span(words)));
  const ptrdiff_t size = Words(region.element_bytes);
  const ptrdiff_t begin = Words(region.view.offset);
  const ptrdiff_t end = begin + Words(region.view.size);
  const auto require_unchanged = [&](ptrdiff_t from, ptrdiff_t to, const std::string& which) {
    const auto last = words.begin() + to;
    const auto changed =
        std::mismatch(words.begin() + from, last, region.initial.begin() + from).first;
    if (changed == last) return;
    throw RunFailed("{}: the kernel wrote to element {} of {}, which {}", title_,
                    (changed - words.begin()) / size - begin / size, region.name, which);
  };
  const std::string extent = fmt::format("has {}", (end - begin) / size);
  require_unchanged(0, begin, extent);
  if (!region.writable) require_unchanged(begin, end, "is read-only");
  require_unchanged(end, std::ssize(words), extent);
  return {words.begin() + begin, words.begin() + end};
}

}  // namespace lionet
