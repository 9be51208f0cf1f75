#include "rules/rules.h"

#include <list>

#include "rules/rule_set.h"

namespace lionet {
namespace {

constexpr int kEvaluation = kVal | kTest;
constexpr int kAnyPhase = kTrain | kEvaluation;

struct Rule {
  int phases;  // The bits of those that it judges.
  void (*check)(const PhaseNet&);
};

// Those that need only the job come first. Where one mistake breaks two rules, the first of them
// names its cause better.
constexpr Rule kRules[] = {
    {kTrain, rules::BestIsMeasured},
    {kTrain, rules::ClipHasBothBounds},
    {kAnyPhase, rules::InputsAreUsed},
    {kTrain, rules::NormsHaveSeveralValues},
    {kAnyPhase, rules::LossesGetScores},
    {kAnyPhase, rules::NextTokenIsHidden},
    {kAnyPhase, rules::TargetIsHidden},
    {kAnyPhase, rules::TargetIsNoFeature},
    {kAnyPhase, rules::AugmentingFits},
    {kTrain, rules::AugmentingMovesMasks},
    {kTrain, rules::MasksMoveWithImages},
    {kEvaluation, rules::HeldOutIsUnseen},
    {kTrain, rules::HeldOutIsRead},
    {kEvaluation, rules::ColumnsAreReadAlike},
    {kAnyPhase, rules::ClassesAreNoSplits},
    // These may read files.
    {kEvaluation, rules::InputsAreScaledAlike},
    {kAnyPhase, rules::InputsAreInStep},
    {kTrain, rules::ClassesAreSeveral},
    {kAnyPhase, rules::TargetsAreInRange},
};

}  // namespace

void CheckRules(const TrainingPlan& plan) {
  std::list<PhaseNet> nets;
  for (const Phase phase : plan.phases()) nets.emplace_back(plan, phase);
  for (const Rule& rule : kRules) {
    for (const PhaseNet& net : nets) {
      if ((rule.phases & net.phase()) != 0) rule.check(net);
    }
  }
}

}  // namespace lionet
