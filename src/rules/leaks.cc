// Rules against a prediction that sees its own answer. Such a net reports a fine loss, on held-out
// data too, and has learnt nothing.
#include <algorithm>
#include <set>

#include "base/fail.h"
#include "data/array/npz.h"
#include "data/dataset.h"
#include "data/file_kind.h"
#include "job/phases.h"
#include "rules/input_files.h"
#include "rules/reach.h"
#include "rules/rule_set.h"

namespace lionet::rules {
namespace {

bool PredictsNext(const PhaseNet& net, const Loss& loss) {
  const auto gives_next = [](const LayerProto* layer) { return TraitsOf(*layer).ahead > 0; };
  return (IsTextInput(*loss.target) && loss.takes == kLabelField) ||
         std::ranges::any_of(Upstream(net.job(), net.phase(), *loss.target), gives_next);
}

// Whether all that the predictions read is also the target of some loss.
bool IsAutoencoder(const PhaseNet& net) {
  return std::ranges::all_of(net.net().inputs, [&](const NetInput& input) {
    const Reach reach(net, *input.layer);
    Entries read;
    Entries rebuilt;
    for (const Loss& loss : net.losses()) {
      read.Add(Union(reach.Prediction(loss)));
      rebuilt.Add(Union(reach.Target(loss)));
    }
    return rebuilt.Covers(read);
  });
}

std::set<std::string> Features(const StoreProto& store) {
  std::set<std::string> names;
  for (const ColumnFactsProto& column : store.facts().feature()) {
    names.insert(Lowered(column.name()));
  }
  return names;
}

// The columns of `store` that a loss predicts from `features`.
std::set<std::string> Answers(const Loss& loss, const StoreProto& store,
                              const std::set<std::string>& features) {
  std::set<std::string> names;
  if (loss.takes.empty()) {
    // An autoencoder predicts all of them.
    if (!std::ranges::includes(Features(store), features)) names = Features(store);
  } else if (loss.takes == kTargetsField) {
    for (const std::string& name : store.target_column()) names.insert(Lowered(name));
  } else if (store.has_label_column()) {
    names.insert(Lowered(store.label_column()));
  }
  return names;
}

}  // namespace

// Step t predicts token t + 1, so it may see the tokens up to t.
void NextTokenIsHidden(const PhaseNet& net) {
  for (const Loss& loss : net.losses()) {
    if (!PredictsNext(net, loss)) continue;
    for (const LayerProto* input : net.Inputs(*loss.target)) {
      const Reach reach(net, *input);
      const std::vector<Entries> seen = reach.Prediction(loss);
      const std::vector<Entries> labels = reach.Target(loss);
      for (size_t step = 0; step < seen.size(); ++step) {
        if (labels[step].runs.empty() || seen[step].last() < labels[step].last()) continue;
        const LayerProto& layer = seen[step].looks_ahead ? *seen[step].looks_ahead : *loss.layer;
        net.job().RefuseUnlessAllowed(
            kNonCausal,
            fmt::format(
                "{}: it lets a time step see the next token, which is the target of '{}'; {}",
                net.At(layer), loss.layer->name(),
                reach.SeesAllSteps(layer) ? "set `causal: true` in its `attention_conf`"
                : loss.takes == kLabelField
                    ? "each layer must keep the tokens of its sequence apart"
                    : "a causal net reads the text by kEmbedding or kOneHot, its own steps "
                      "by kUnrollOneToOne, and a kRNNLabel only under `shift`"));
      }
    }
  }
}

// An autoencoder is meant to read its target, and teacher forcing reads only earlier steps of it.
void TargetIsHidden(const PhaseNet& net) {
  for (const Loss& loss : net.losses()) {
    if (!loss.takes.empty() || PredictsNext(net, loss)) continue;
    if (net.IsLearnt(*loss.target)) continue;  // A teacher reads what its student does.
    for (const LayerProto* input : net.Inputs(*loss.target)) {
      const Reach reach(net, *input);
      const auto apart = [](const Entries& a, const Entries& b) { return !a.Meets(b); };
      if (std::ranges::equal(reach.Prediction(loss), reach.Target(loss), apart)) continue;
      if (IsAutoencoder(net)) return;
      net.job().RefuseUnlessAllowed(
          kReadsTarget,
          fmt::format("{}: its prediction '{}' is computed from its own target, which comes from "
                      "'{}'. Take that out of the `srclayers` that lead to the prediction; a layer "
                      "without `srclayers` reads the one before it",
                      net.At(*loss.layer), loss.prediction->name(), input->name()));
    }
  }
}

// Two inputs may read one file, and the answer of the one may be a feature of the other.
void TargetIsNoFeature(const PhaseNet& net) {
  const Job& job = net.job();
  for (const Loss& loss : net.losses()) {
    if (!IsStoreInput(*loss.target)) continue;
    const StoreProto& answers = loss.target->store_conf();
    for (const LayerProto* input : net.Inputs(*loss.prediction)) {
      const StoreProto& store = input->store_conf();
      if (!loss.takes.empty() && !IsNpz(job.ResolveInput(store.path())) &&
          IsSamePath(job, store.path(), answers.label_path())) {
        job.RefuseUnlessAllowed(
            kReadsTarget,
            fmt::format("{}: it gives the net {}, whose labels are the target of '{}'; correct its "
                        "`path`",
                        net.At(*input), store.path(), loss.layer->name()));
      }
      if (!IsSamePath(job, store.path(), answers.path())) continue;
      // A window holds only the past of its targets.
      if (loss.takes == kTargetsField && store.has_window() && store.window() <= answers.window())
        continue;
      const std::set<std::string> predicted = Answers(loss, answers, Features(store));
      for (const ColumnFactsProto& feature : store.facts().feature()) {
        if (!predicted.contains(Lowered(feature.name()))) continue;
        job.RefuseUnlessAllowed(
            kReadsTarget,
            fmt::format("{}: its features include the column '{}', which is the target of '{}'; "
                        "name it as `ignore_column`, or take it out of `column`",
                        net.At(*input), feature.name(), loss.layer->name()));
      }
    }
  }
}

}  // namespace lionet::rules
