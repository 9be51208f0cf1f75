#include "net/gradient_check.h"

#include <algorithm>
#include <cmath>

#include "net/net_runner.h"
#include "support/finite_differences.h"

namespace lionet {
namespace {

// Values of about 1 at every layer: nothing saturates, and no factor is 0 or 1 and so unseen.
std::vector<float> RandomValues(const Parameter& parameter) {
  const RandomStream random = RandomStream(0).Fork(parameter.name);
  const ParameterSpec& spec = parameter.spec;
  const float spread = spec.fan_in > 0 ? std::sqrt(3.0F / spec.fan_in) : 0.5F;
  std::vector<float> values(ElementCount(spec.shape));
  for (size_t i = 0; i < values.size(); ++i) {
    values[i] = spec.fill + spread * (2 * random.Uniform(i) - 1);
  }
  return values;
}

}  // namespace

testing::AssertionResult GradientsMatch(const std::string& job_text,
                                        const GradientCheckOptions& options) {
  NetRunner net(job_text, {.device = options.device, .files = options.files});
  std::vector<std::string> names;
  for (const Parameter& parameter : net.plan().table().parameters()) {
    if (parameter.rule != Parameter::Rule::kUpdater) continue;
    names.push_back(parameter.name);
    net.Set(parameter.name, RandomValues(parameter));
  }
  bool any_slope = false;
  for (const std::string& name : names) {
    net.Run();
    std::vector<float> gradient = net.Gradient(name);
    if (const auto tied = options.uses.find(name); tied != options.uses.end()) {
      for (float& slope : gradient) slope *= tied->second;
    }
    const double magnitude = net.objective().magnitude;
    any_slope |= std::ranges::any_of(
        gradient, [&](float slope) { return std::abs(slope) > 0.01 * magnitude; });
    const std::vector<float> values = net.Get(name);
    const auto objective = [&](const std::vector<float>& moved) {
      net.Set(name, moved);
      net.Run();
      return net.objective().sum;
    };
    testing::AssertionResult result = IsGradient(gradient, {objective, magnitude}, values);
    if (!result) return result << ", in parameter '" << name << "'";
    net.Set(name, values);
  }
  if (!any_slope) return testing::AssertionFailure() << "every gradient is too small to check";
  return testing::AssertionSuccess();
}

}  // namespace lionet
