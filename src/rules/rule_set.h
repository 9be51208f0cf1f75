// The rules, by the file that holds them. Each throws if a phase's net breaks it. rules.cc says
// when each applies, and docs/rules.md is their manual.
#pragma once

#include "rules/phase_net.h"

namespace lionet::rules {

// training.cc: the settings of the run.
void BestIsMeasured(const PhaseNet& net);
void ClipHasBothBounds(const PhaseNet& net);

// layers.cc: what the layers compute.
void InputsAreUsed(const PhaseNet& net);
void NormsHaveSeveralValues(const PhaseNet& net);
void LossesGetScores(const PhaseNet& net);

// leaks.cc: predictions that see their answers.
void NextTokenIsHidden(const PhaseNet& net);
void TargetIsHidden(const PhaseNet& net);
void TargetIsNoFeature(const PhaseNet& net);

// targets.cc: the labels and targets in the data.
void ClassesAreNoSplits(const PhaseNet& net);
void ClassesAreSeveral(const PhaseNet& net);
void TargetsAreInRange(const PhaseNet& net);

// pairing.cc: inputs that are read side by side.
void InputsAreInStep(const PhaseNet& net);
void MasksMoveWithImages(const PhaseNet& net);

// augmenting.cc: the settings of `augment_conf`.
void AugmentingFits(const PhaseNet& net);
void AugmentingMovesMasks(const PhaseNet& net);

// evaluation.cc: validation and tests, against training.
void HeldOutIsRead(const PhaseNet& net);
void HeldOutIsUnseen(const PhaseNet& net);
void ColumnsAreReadAlike(const PhaseNet& net);
void InputsAreScaledAlike(const PhaseNet& net);

}  // namespace lionet::rules
