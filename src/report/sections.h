// The sections of the page, in its order. The curves, which follow the summary, are in curves.h.
#pragma once

#include <span>
#include <string>

#include "report/html.h"
#include "report/records.h"
#include "report/subject.h"

namespace lionet::report {

// How far the run has come, and the model's figures.
void AddSummary(Element parent, const Subject& subject);

// `samples` are those of these results, or none. A `suffix` ends the heading.
// Of classes or labels: a table of them, the confusion matrix, and for two classes their curves.
void AddClasses(Element parent, const Results& results, std::span<const SampleResult> samples,
                const std::string& suffix);
// Of numbers: predicted against true, the errors, and for a series its forecasts.
void AddTargets(Element parent, const Results& results, std::span<const SampleResult> samples,
                const std::string& suffix, const Records* records);

// The `count` samples of the highest loss.
void AddWorst(Element parent, const Trial& trial, const Records& records, int count,
              const RunOptions& options);

// The weights, the data, the job and the versions.
void AddProvenance(Element parent, const Subject& subject, const Records* records);

// Of a class, label or target, short enough for a table.
inline std::string NameOf(const Results& results, int64_t index, size_t limit = 48) {
  return Shortened(results.names.at(index), limit);
}

}  // namespace lionet::report
