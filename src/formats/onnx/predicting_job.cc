// A job that gives a graph its inputs as they are, and has a layer for each of its outputs.
#include <algorithm>
#include <bit>

#include "base/arithmetic.h"
#include "base/fail.h"
#include "base/text.h"
#include "formats/imported_job.h"
#include "formats/onnx/draft.h"
#include "job/excerpt.h"

namespace lionet::onnx {
namespace {

bool IsFixed(const Port& port) {
  return port.shape && std::ranges::count(port.SampleShape(), -1) == 0;
}

// An input without data. Its free sizes are `guess` or, if that is 0, left for the data to tell.
std::string BareInputs(const Draft& draft, int64_t guess) {
  constexpr int64_t kValuesAtOnce = 1 << 21;
  int64_t values = 0;
  for (const Port& port : draft.signature().inputs) {
    values += IsFixed(port) ? ElementCount(port.SampleShape()) : kValuesAtOnce / 8;
  }
  const int64_t batch = std::bit_floor(std::clamp<uint64_t>(kValuesAtOnce / values, 1, 64));
  std::string text;
  for (const Port& port : draft.signature().inputs) {
    Shape shape = port.SampleShape();
    std::ranges::replace(shape, -1, guess);
    StoreProto store;
    if (IsFixed(port) || guess > 0) SetShape(shape, store);
    std::string sizes = ToString({store.shape().begin(), store.shape().end()});
    for (size_t at = 0; (at = sizes.find('x')) != std::string::npos;) sizes.replace(at, 1, ", ");
    text += fmt::format("  layer {{ name: {} type: kInput store_conf {{ {}batchsize: {} }} }}\n",
                        Quoted(port.name), store.shape().empty() ? "" : "shape: [" + sizes + "] ",
                        RoundUp(batch, draft.signature().batch.value_or(1)));
  }
  return text;
}

// Returns a size for the inputs' free axes with which the net can be built.
int64_t WorkingGuess(Draft& draft) {
  const bool is_fixed = std::ranges::all_of(draft.signature().inputs, IsFixed);
  std::optional<Error> first;
  for (const int64_t guess : {32, 224, 256, 8}) {
    try {
      draft.Build(draft.JobWith(BareInputs(draft, guess) + draft.NetLayer(draft.InputNames())));
      return guess;
    } catch (const Error& error) {
      if (is_fixed) throw;
      if (!first) first = error;
    }
  }
  throw BadInput("{}. The free sizes of its inputs were taken to be 32; --shape gives others",
                 first.value().what());
}

}  // namespace

std::string PredictingJob(Draft& draft) {
  if (!draft.options().data.Files().empty() || draft.options().data.label_column) {
    throw BadInput("--test-data, --labels and --label-column need --data");
  }
  const int64_t guess = WorkingGuess(draft);
  const std::string net = draft.NetLayer(draft.InputNames());
  std::string outputs;
  for (const Port& port : draft.signature().outputs) {
    if (draft.signature().outputs.size() == 1) break;
    const std::string layer = fmt::format(
        "  layer {{ name: {} type: kOnnxOutput srclayers: {} onnx_conf {{ output: {} }} }}\n",
        Quoted(draft.Unused(port.name)), Quoted(draft.net()), Quoted(port.name));
    try {
      draft.Build(draft.JobWith(BareInputs(draft, guess) + net + layer));
      outputs += layer;
    } catch (const Error&) {
      draft.Note(fmt::format("The output '{}' has no row for each sample, and is left out",
                             Excerpt(port.name)));
    }
  }
  if (!outputs.empty()) outputs = "  # For --layer. By default the last layer answers.\n" + outputs;
  if (!std::ranges::all_of(draft.signature().inputs, IsFixed)) {
    draft.Note("Its inputs have free sizes, which `predict` takes from the data");
  }
  return draft.JobWith(BareInputs(draft, 0) + outputs + net);
}

}  // namespace lionet::onnx
