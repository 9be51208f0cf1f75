// The fields of a record, and the traits that a reader states, as a plug-in sees them.
#include <gmock/gmock.h>

#include <algorithm>
#include <map>

#include "data/input_test.h"

namespace lionet {
namespace {

using testing::ElementsAre;
using testing::Field;

// Record i has the values {i, d} and the mask {d}, where d is a random draw in training and else 0.
class Masked final : public Dataset {
 public:
  Masked() {
    AddField({kValuesField, DType::kFloat32, 2});
    AddField({"mask", DType::kInt32, 1});
    AddField({kLabelField, DType::kInt32});
  }
  int64_t size() const override { return 10; }
  std::string Where(int64_t index) const override { return std::to_string(index); }
  void ReadRecord(int64_t index, std::optional<RandomStream> random,
                  const RecordBuffer& record) const override {
    const int32_t draw = random ? 1 + static_cast<int32_t>(random->Bits(0) % 1000) : 0;
    if (const std::span values = record.Floats(kValuesField); !values.empty()) {
      values[0] = static_cast<float>(index);
      values[1] = static_cast<float>(draw);
    }
    std::ranges::fill(record.Integers("mask"), draw);
    std::ranges::fill(record.Integers(kLabelField), static_cast<int32_t>(index));
  }
};

class Plain final : public Dataset {
 public:
  int64_t size() const override { return 3; }
  std::string Where(int64_t index) const override { return std::to_string(index); }
  void Read(int64_t /*index*/, std::span<float> values) const override {
    std::ranges::fill(values, 7);
  }
  bool has_labels() const override { return true; }
  int32_t Label(int64_t index) const override { return static_cast<int32_t>(index); }
};

std::unique_ptr<Dataset> OpenPlain(const ReaderRequest& /*request*/) {
  return std::make_unique<Plain>();
}

const ReaderTraits kMaskedTraits = {.endings = {".masked"},
                                    .infer = [](const ReaderRequest& request, Schema& schema) {
                                      OfferShape(request, {2}, schema.store);
                                    }};
const Registration<Reader> kMasked({"with_masks"},
                                   {[](const ReaderRequest&) { return std::make_unique<Masked>(); },
                                    kMaskedTraits});
const Registration<Reader> kPlain({"plain"}, OpenPlain);

class ReaderTest : public InputTest {
 protected:
  ReaderTest() { folder_.Write("d.masked", ""); }

  std::unique_ptr<Dataset> Open(const std::string& settings, int64_t classes = 0) {
    const Job job = Infer("path: 'd.masked' " + settings);
    return OpenDataset(job, *job.Layers(kTrain).front(), classes);
  }
};

TEST_F(ReaderTest, FieldsStayInStepThroughASplitAndRandomDraws) {
  const auto dataset = Open("hold_out: 0.3");
  ASSERT_EQ(dataset->size(), 7);
  RecordBuffer record;
  for (const RecordField& field : dataset->fields()) record.Want(field);
  for (int64_t index = 0; index < dataset->size(); ++index) {
    dataset->ReadRecord(index, RandomStream(1).Fork(index), record);
    EXPECT_GT(record.Integers("mask")[0], 0);
    EXPECT_EQ(record.Floats(kValuesField)[0], dataset->Label(index));
    EXPECT_EQ(record.Floats(kValuesField)[1], record.Integers("mask")[0]);
  }
}

TEST_F(ReaderTest, APlainReaderHasTheUsualFields) {
  const auto dataset = Open("backend: 'plain' shape: 4 flip: true");
  EXPECT_THAT(dataset->fields(),
              ElementsAre(Field(&RecordField::size, 4), Field(&RecordField::name, kLabelField)));
  RecordBuffer record;
  record.Want(dataset->fields()[1]);
  dataset->ReadRecord(2, std::nullopt, record);
  EXPECT_EQ(record.Integers(kLabelField)[0], 2);
  EXPECT_TRUE(record.Floats(kValuesField).empty());
  float target = 0;
  EXPECT_BAD_INPUT(dataset->ReadTargets(0, {&target, 1}), "no 'targets'");
}

TEST_F(ReaderTest, StatedFieldsAndTraitsAreChecked) {
  EXPECT_BAD_INPUT(Open("shape: 3"), "d.masked", "'values' must be float32 of size 3");
  EXPECT_BAD_INPUT(Open("", 9), "label 9");
  EXPECT_BAD_INPUT(Open("flip: true"), "for a folder of images");
  EXPECT_BAD_INPUT(Open("backend: 'with_masks' label_path: 'd.masked'"), "idx and npy");
  EXPECT_BAD_INPUT(Open("shape: 2 backend: 'text_windows'"), "no backend");
}

TEST_F(ReaderTest, AReaderThatReplacesAnotherKeepsItsTraits) {
  Registry<Reader>::Add("replaced", {OpenPlain, ReaderTraits{.endings = {".replaced"}}});
  Registry<Reader>::Add("replaced", OpenPlain);
  EXPECT_EQ(ImpliedBackend("d.replaced"), "replaced");
}

TEST_F(ReaderTest, APathAndTheSettingsImplyTheBackend) {
  for (const char* file : {"idx.csv/a", "cifar/data_batch_1.bin", "shards/shard.dat"}) {
    folder_.Write(file, "");
  }
  for (const auto& [name, backend] :
       std::map<std::string, std::string>{{"idx.csv", "images"},
                                          {"cifar", "cifar10"},
                                          {"shards", "kvfile"},
                                          {"idx.HEIC", "images"},
                                          {"test_batch.TSV.gz", "textfile"},
                                          {"ubyte.npz", "npy"},
                                          {"test_batch.idx", "idx"},
                                          {"test_batch.bin", "cifar10"},
                                          {"d.bin", ""}}) {
    EXPECT_EQ(ImpliedBackend(folder_ / name), backend) << name;
  }
  StoreProto store;
  store.set_label_column("y");
  EXPECT_EQ(ImpliedBackend("d.npy", store), "textfile");
  store.set_label_path("y");
  EXPECT_EQ(ImpliedBackend("d.npy", store), "npy");
  EXPECT_EQ(ImpliedBackend("d.csv", store), "idx");
}

}  // namespace
}  // namespace lionet
