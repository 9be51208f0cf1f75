// The "image_table" backend: a table whose rows each name an image, beside its label, its targets
// or its mask.
#include <algorithm>
#include <map>

#include "base/fail.h"
#include "data/dataset.h"
#include "data/file_kind.h"
#include "data/image/image_set.h"
#include "data/split.h"
#include "data/table/schema.h"
#include "data/table/table.h"
#include "job/excerpt.h"
#include "job/phases.h"

namespace lionet {
namespace {

namespace fs = std::filesystem;

// Finds the files that a column names. A name may lack its ending, or have Windows's backslashes.
class FileFinder {
 public:
  // They start from the `folder` that the job names, or else from the table's or the working
  // directory: from the first of these in which any of the first few names is found.
  FileFinder(const ReaderRequest& request, const std::string& folder,
             const std::vector<std::string>& names) {
    constexpr size_t kTried = 16;
    std::vector<fs::path> roots = {request.path.parent_path(), ""};
    // A model's own images need not be there for it to read new ones.
    if (!folder.empty() && request.predicting) {
      roots.insert(roots.begin(), request.job->ResolveInput(folder));
    } else if (!folder.empty()) {
      roots.insert(roots.begin(), request.resolve(folder));
    }
    const std::span tried = std::span(names).first(std::min(names.size(), kTried));
    for (const fs::path& root : roots) {
      root_ = root;
      if (std::ranges::any_of(tried, [&](const std::string& name) { return Find(name).bytes > 0; }))
        return;
    }
    root_ = roots.front();
  }

  const fs::path& root() const { return root_; }

  // Of no bytes, if it is not there.
  ImageFile Find(std::string name) const {
    if (const std::optional<ImageFile> file = At(name)) return *file;
    std::ranges::replace(name, '\\', '/');
    for (const char* ending : {"", ".jpg", ".png", ".jpeg", ".tif", ".tiff", ".bmp", ".webp",
                               ".JPG", ".PNG", ".JPEG", ".TIF"}) {
      if (const std::optional<ImageFile> file = At(name + ending)) return *file;
    }
    return {name};
  }

 private:
  std::optional<ImageFile> At(const std::string& name) const {
    std::error_code absent;
    const uint64_t bytes = fs::file_size(root_ / name, absent);
    return absent ? std::nullopt : std::optional(ImageFile{name, bytes});
  }

  fs::path root_;
};

ImageFiles FilesOf(const ReaderRequest& request, const Table& table,
                   std::vector<std::string>* notes = nullptr) {
  const StoreProto& store = request.layer.store_conf();
  const auto find_all = [&](const std::vector<std::string>& names, const std::string& folder,
                            const char* setting) {
    const FileFinder finder(request, folder, names);
    ImageFiles found = {finder.root(), {}};
    for (int64_t row = 0; row < table.size(); ++row) {
      if (found.images.emplace_back(finder.Find(names[row])).bytes > 0 || store.skip_corrupt())
        continue;
      throw BadInput(
          "{}: there is no picture {}. Correct the name, or set `{}` to the folder that the names "
          "start from.",
          table.Where(row), Excerpt((found.root / names[row]).string(), 200), setting);
    }
    return found;
  };
  ImageFiles files = find_all(table.images(), store.image_path(), "image_path");
  if (!ReadsMasks(request) || files.images.empty()) return files;
  if (!store.has_mask_column()) {
    files.PairWithMasks(request, notes);
    return files;
  }
  const ImageFiles masks = find_all(table.masks(), store.mask_path(), "mask_path");
  for (const ImageFile& mask : masks.images) files.masks.push_back(masks.root / mask.name);
  return files;
}

class ImageTable final : public ImageSet {
 public:
  // `rows` are those of the `files`.
  ImageTable(const ReaderRequest& request, std::unique_ptr<Table> table, ImageFiles files,
             std::vector<int64_t> rows, bool streams)
      : ImageSet(request, std::move(files), streams),
        table_(std::move(table)),
        rows_(std::move(rows)) {
    for (const RecordField& field : table_->fields()) AddField(field);
  }

  void ReadRecord(int64_t index, std::optional<RandomStream> random,
                  const RecordBuffer& record) const override {
    table_->ReadRecord(rows_[index], random, record);
    ImageSet::ReadRecord(index, random, record);
  }
  uint64_t Fingerprint() const override {
    RandomStream hash(ImageSet::Fingerprint());
    for (const int64_t row : rows_) hash = hash.Fork(HashRecord(*table_, row));
    return hash.key();
  }
  SplitKey SplitKeyOf(int64_t index) const override { return table_->SplitKeyOf(rows_[index]); }
  std::vector<Cells> ReadCells(std::span<const int64_t> indices) const override {
    std::vector<int64_t> rows;
    for (const int64_t index : indices) rows.push_back(rows_[index]);
    return table_->ReadCells(rows);
  }

  int64_t Line(int64_t index) const { return table_->Line(rows_[index]); }

 private:
  std::unique_ptr<Table> table_;
  std::vector<int64_t> rows_;
};

std::unique_ptr<ImageTable> OpenImageTable(const ReaderRequest& request) {
  auto table = std::make_unique<Table>(request, false);
  ImageFiles files = FilesOf(request, *table);
  const bool streams = !IsCheckedWhole(request, files.images);
  std::vector<int64_t> rows = files.LeaveOut(request.layer.store_conf().facts());
  return std::make_unique<ImageTable>(request, std::move(table), std::move(files), std::move(rows),
                                      streams);
}

// Of an image in two rows, one could be trained on and the other held out.
void CheckListedOnce(const ImageFiles& files, const Table& table, const StoreProto& store) {
  if (store.hold_out() == 0 || store.has_split() || store.has_group_column()) return;
  std::map<fs::path, int64_t> rows;
  for (int64_t row = 0; row < table.size(); ++row) {
    const auto [first, is_new] =
        rows.emplace(fs::path(files.images[row].name).lexically_normal(), row);
    if (is_new) continue;
    throw BadInput(
        "{}: line {} lists {} too, so it could be both trained on and held out. Give it one row, "
        "with `multi_label` for several labels, or set `group_column: \"{}\"`.",
        table.Where(row), table.Line(first->second), Excerpt(files.images[row].name),
        store.image_column());
  }
}

void InferImageTable(const ReaderRequest& request, Schema& schema) {
  StoreProto& store = schema.store;
  if (!store.has_image_column() || (HasMasks(store) && store.has_label_column())) {
    throw BadInput("layer '{}': a table of images has an `image_column`, and labels or masks",
                   request.layer.name());
  }
  std::optional<TableSchema> columns;
  if (store.facts().feature().empty()) columns.emplace(request, schema);
  const Table table(request, false, columns ? nullptr : &schema.notes);
  const ImageFiles files = FilesOf(request, table, &schema.notes);
  if (request.labelled) CheckListedOnce(files, table, store);
  InferImages(request, files, schema);
  store.set_has_label(store.has_label_column() || HasMasks(store));
  if (!columns || !columns->has_numbers() || !schema.trains_on) return;
  ReaderRequest whole = request;
  whole.record_size = ElementCount(RecordShape(store));
  const std::unique_ptr<ImageTable> records = OpenImageTable(whole);
  const std::vector<bool> trains = schema.trains_on(*records);
  std::vector<int64_t> lines;
  for (int64_t index = 0; index < records->size(); ++index) {
    if (trains[index]) lines.push_back(records->Line(index));
  }
  columns->Measure(std::move(lines));
}

const ReaderTraits kTraits = {.takes_columns = true,
                              .images = true,
                              .shuffles = true,
                              .byte_pixels = true,
                              .label_advice = "Name their column as label_column.",
                              .infer = InferImageTable};
const Registration<Reader> kImageTable({"image_table"}, {OpenImageTable, kTraits});

}  // namespace
}  // namespace lionet
