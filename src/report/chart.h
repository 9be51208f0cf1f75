// Charts of lines and dots, in SVG. A chart's size in bytes is bounded by its pixels, however many
// points it has.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "report/html.h"

namespace lionet::report {

struct Point {
  double x = 0;
  double y = 0;
};

struct Series {
  enum class Mark {
    kTrend,  // x rises. Where points crowd, it is drawn as their mean, in a band of their range.
    kPath,   // Through every point, in order.
    kDots,   // Darker where they crowd.
    kGuide,  // A dashed line, to compare the others with.
  };

  std::string name;    // For the legend, which leaves out a series that has none.
  const char* colour;  // A class of page.css.
  Mark mark = Mark::kTrend;
  std::vector<Point> points{};  // Those that are not finite are left out.
};

struct Chart {
  std::string title;
  std::string x_label{};
  std::string y_label{};
  std::vector<Series> series{};
  bool whole_x = false;     // Whether x counts something, as steps do.
  bool may_be_log = false;  // Whether y gets a log scale if its values span decades.
  // A step to point out with an upright line, and what it is.
  std::optional<double> marked_x{};
  std::string marked_name{};
};

// Returns its <figure>.
Element AddChart(Element parent, const Chart& chart);

}  // namespace lionet::report
