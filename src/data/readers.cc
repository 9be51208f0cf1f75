#include "data/readers.h"

#include <algorithm>

#include "base/fail.h"
#include "base/text.h"
#include "data/file_kind.h"
#include "data/input_settings.h"
#include "data/text/windows.h"
#include "job/excerpt.h"
#include "job/phases.h"

namespace lionet {
namespace {

namespace fs = std::filesystem;

std::vector<std::string> BackendsWith(bool ReaderTraits::*trait, bool value = true) {
  std::vector<std::string> names = Registry<Reader>::Names();
  std::erase_if(names, [&](const std::string& name) { return TraitsOf(name).*trait != value; });
  return names;
}

// How surely the path implies a reader: 0 for not at all, 1 or 2.
int Evidence(const fs::path& path, const ReaderTraits& traits) {
  if (std::error_code absent; fs::is_directory(path, absent)) {
    if (!traits.folder_with || !fs::exists(path / *traits.folder_with, absent)) return 0;
    return traits.folder_with->empty() ? 1 : 2;
  }
  if (std::ranges::count(traits.endings, UnzippedEnding(path)) > 0) return 2;
  const std::string name = Lowered(path.filename().string());
  const auto is_in_name = [&](const std::string& part) { return name.find(part) < name.size(); };
  return std::ranges::any_of(traits.name_parts, is_in_name) ? 1 : 0;
}

}  // namespace

std::string ImpliedBackend(const fs::path& path, const StoreProto& store) {
  std::vector<std::string> names = BackendsWith(&ReaderTraits::text, false);
  std::string implied;
  if (store.has_label_path() || IsTable(store)) {
    names = BackendsWith(store.has_label_path() ? &ReaderTraits::takes_label_path
                                                : &ReaderTraits::takes_columns);
    std::erase_if(names, [&](const std::string& name) {
      return TraitsOf(name).images != store.has_image_column();
    });
    if (!names.empty()) implied = names.front();
  }
  // Of equals, the last by name wins.
  int best = 1;
  for (const std::string& name : names) {
    const int evidence = Evidence(path, TraitsOf(name));
    if (evidence >= best) implied = name;
    best = std::max(best, evidence);
  }
  return implied;
}

std::string BackendOf(const Job& job, const LayerProto& layer) {
  const StoreProto& store = layer.store_conf();
  if (!store.backend().empty()) return store.backend();
  if (IsTextInput(layer)) {
    const bool needs_tokenizer = store.has_tokenizer_path() && !HoldsTokens(store);
    for (const std::string& name : BackendsWith(&ReaderTraits::text)) {
      if (TraitsOf(name).takes_tokenizer == needs_tokenizer) return name;
    }
  }
  return ImpliedBackend(store.path().empty() ? "" : job.ResolveInput(store.path()), store);
}

const ReaderTraits& TraitsOf(const std::string& backend) {
  static const ReaderTraits kDefaults;
  const Reader* reader = Registry<Reader>::Find(backend);
  return reader != nullptr && reader->traits() ? *reader->traits() : kDefaults;
}

const ReaderTraits& TraitsOf(const Job& job, const LayerProto& layer) {
  return TraitsOf(BackendOf(job, layer));
}

std::string BackendNames() { return Join(BackendsWith(&ReaderTraits::text, false)); }

void CheckBackendName(const std::string& where, const std::string& backend) {
  const std::vector<std::string> names = BackendsWith(&ReaderTraits::text, false);
  if (std::ranges::count(names, backend) > 0) return;
  throw BadInput("{}: there is no backend '{}'.{} The backends are {}; CSV is {}.", where,
                 Excerpt(backend), Suggestion(Excerpt(backend), names), Join(names),
                 ImpliedBackend("data.csv"));
}

std::string CheckedBackend(const Job& job, const LayerProto& layer) {
  std::string backend = BackendOf(job, layer);
  const std::string where = SettingPlace(job, layer, "backend");
  if (IsTextInput(layer)) {
    if (TraitsOf(backend).text) return backend;
    throw BadInput("{}: the backend '{}' reads no text; leave `backend` out", where,
                   Excerpt(backend));
  }
  if (backend.empty()) {
    throw BadInput("{} needs a backend in its store_conf, one of: {}", where, BackendNames());
  }
  CheckBackendName(where, backend);
  const std::optional<ReaderTraits>& traits = Registry<Reader>::Find(backend)->traits();
  if (!traits) return backend;
  const StoreProto& store = layer.store_conf();
  if (!store.label_path().empty() && !traits->takes_label_path) {
    throw BadInput("{}: label_path is for the backends {}; {} holds its own labels",
                   SettingPlace(job, layer, "label_path"),
                   Join(BackendsWith(&ReaderTraits::takes_label_path), " and "), backend);
  }
  if (IsTable(store) && !traits->takes_columns) {
    throw BadInput("{}: columns and missing values are for CSV, and the backend is {}", where,
                   backend);
  }
  if ((HasMasks(store) || store.has_image_column()) && !traits->images) {
    throw BadInput("{}: masks are for a folder of images, or a table with an `image_column`",
                   where);
  }
  if ((store.flip() || store.random_crop() || store.has_min_crop_area()) && !traits->images) {
    throw BadInput(
        "{}: `flip` and the crops of store_conf are for a folder of images; follow this layer with "
        "a kImagePreprocess",
        where);
  }
  return backend;
}

}  // namespace lionet
