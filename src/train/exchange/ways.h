// The ways of exchanging, for ChooseExchange. Each is described in the file of its name.
#pragma once

#include "train/exchange/exchange.h"

namespace lionet {

std::unique_ptr<Exchange> MakeInPlace(const TrainingPlan& plan);
std::unique_ptr<Exchange> MakeParameterServer(const TrainingPlan& plan);
std::unique_ptr<Exchange> MakeSharded(const TrainingPlan& plan);
std::unique_ptr<Exchange> MakeFeatureSplit(const TrainingPlan& plan);
std::unique_ptr<Exchange> MakeHogwild(const TrainingPlan& plan);
std::unique_ptr<Exchange> MakeLocalSgd(const TrainingPlan& plan);

}  // namespace lionet
