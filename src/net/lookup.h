// Finds the registered code that a block of the job names with `type` or `user_type`.
#pragma once

#include <string>

#include "base/fail.h"
#include "base/text.h"
#include "job/job.h"
#include "lionet/registry.h"

namespace lionet {

template <typename Conf>
std::string TypeName(const Conf& conf) {
  if (conf.has_user_type()) return conf.user_type();
  const auto* field = Conf::descriptor()->FindFieldByName("type");
  return std::string(Conf::GetReflection()->GetEnum(conf, field)->name());
}

// `what` is for the message: "layer", "updater".
template <typename Entry, typename Conf>
const Entry& Lookup(const Job& job, const Conf& conf, const std::string& what) {
  const std::string name = TypeName(conf);
  if (const Entry* entry = Registry<Entry>::Find(name)) return *entry;
  const std::string known = Join(Registry<Entry>::Names());
  if (!conf.has_type() && !conf.has_user_type()) {
    throw BadInput("{}: the {} needs a `type`, one of {}", job.Where(conf), what, known);
  }
  const std::string guess = Suggestion(name, Registry<Entry>::Names());
  throw BadInput("{}: there is no {} of type '{}'.{}",
                 job.Where(conf, conf.has_user_type() ? "user_type" : "type"), what, name,
                 guess.empty() ? " The types are " + known + "." : guess);
}

}  // namespace lionet
