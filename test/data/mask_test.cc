// Masks as they are saved, their pairing with images, and tables of images.
#include <gmock/gmock.h>

#include "data/image/mask_classes.h"
#include "data/image/pairs.h"
#include "data/image_bytes.h"
#include "data/input_test.h"

namespace lionet {
namespace {

using namespace std::string_literals;
using testing::ElementsAre;
using testing::HasSubstr;

class MaskTest : public InputTest {
 protected:
  using Labels = std::vector<std::vector<int32_t>>;

  // Each mask gets a grey image of its size.
  Job MaskJob(const std::vector<std::string>& masks, const std::string& store = "") {
    for (const char* name : {"images", "masks"}) std::filesystem::remove_all(folder_ / name);
    for (size_t i = 0; i < masks.size(); ++i) {
      const Image size = DecodeImage(AsBytes(masks[i]), 1, 1 << 16);
      folder_.Write(fmt::format("images/{}.png", i),
                    Png(size.width, std::vector(size.height, std::string(size.width, 'x'))));
      folder_.Write(fmt::format("masks/{}.png", i), masks[i]);
    }
    return Infer("path: 'images' mask_path: 'masks' " + store);
  }

  static std::span<const uint8_t> AsBytes(const std::string& file) {
    return {reinterpret_cast<const uint8_t*>(file.data()), file.size()};
  }

  static Labels LabelsIn(const Job& job, Phase phase = kTrain) {
    const auto dataset = OpenDataset(job, *job.Layers(phase).front(), 0, phase);
    RecordBuffer record;
    record.Want(*dataset->FindField(kLabelField));
    Labels labels;
    for (int64_t i = 0; i < dataset->size(); ++i) {
      dataset->ReadRecord(i, std::nullopt, record);
      labels.emplace_back(record.Integers(kLabelField).begin(), record.Integers(kLabelField).end());
    }
    return labels;
  }

  static std::string Palette(const std::string& row, const std::string& colours) {
    return Png(row.size(), {row}, kPalette, 8, Chunk("PLTE" + colours));
  }
};

TEST_F(MaskTest, BlackAndWhiteAreTwoClassesHoweverTheyAreStored) {
  const std::string clear = "\0\0\0\0"s;
  const Job job = MaskJob({Png(4, {"\0\xFF\xFF\0"s}), Png(4, {"\0\1\1\0"s}),
                           Png(4, {std::string(1, 0b0110'0000)}, kGrey, 1),
                           Png(4, {"\0\0\0\xFF\xFF\xFF\xFF\xFF\xFF\0\0\0"s}, kRgb),
                           Palette("\1\0\0\1"s, "\xFF\xFF\xFF\0\0\0"s),
                           Png(4, {"\xFF\0\xFF\xFF\xFF\xFF\xFF\0"s}, kGreyAlpha),
                           Png(4, {clear + "\0\0\0\xFF\0\0\0\xFF"s + clear}, kRgba),
                           Jpeg(4, 1, {0, 255, 255, 0}), Png(4, {"\x20\xC0\xFF\x40"})});
  EXPECT_THAT(Classes(job), ElementsAre("0", "255"));
  EXPECT_THAT(Store(job).shape(), ElementsAre(3, 1, 4));
  EXPECT_EQ(LabelsIn(job), Labels(9, {0, 1, 1, 0}));
}

TEST_F(MaskTest, NumbersAreLabelsAnd255BesideThemIsIgnored) {
  const std::string colours = "\0\0\0\x80\0\0\0\x80\0\x80\x80\0"s + std::string(252 * 3, '\xE0');
  for (const std::string& mask : {Png(4, {"\0\1\3\xFF"s}), Palette("\0\1\3\xFF"s, colours)}) {
    const Job job = MaskJob({mask});
    EXPECT_THAT(Classes(job), ElementsAre("0", "1", "2", "3"));
    EXPECT_EQ(LabelsIn(job), Labels({{0, 1, 3, kIgnoredLabel}}));
    EXPECT_THAT(notes_, HasSubstr("pixels of 255 are ignored"));
  }
  const std::vector masks = {Png(4, {"\0\1\3\xFF"s})};
  EXPECT_EQ(LabelsIn(MaskJob(masks, "mask_value: [255, 3, 1, 0]")), Labels({{3, 2, 1, 0}}));
  EXPECT_EQ(LabelsIn(MaskJob(masks, "ignore_label: 0")), Labels({{kIgnoredLabel, 0, 1, 2}}));
  EXPECT_BAD_INPUT(MaskJob(masks, "mask_value: [0, 1]"), "masks/0.png", "pixels of 3");
  EXPECT_BAD_INPUT(MaskJob(masks, "class_name: ['a', 'b']"), "names 2 classes", "have 3");
}

TEST_F(MaskTest, OtherGreysAndColoursAreClassesInOrder) {
  EXPECT_EQ(LabelsIn(MaskJob({Png(3, {"\xFF\0\x80"s})})), Labels({{2, 0, 1}}));
  EXPECT_EQ(LabelsIn(MaskJob({Png(3, {"\3\1\2"s})})), Labels({{2, 0, 1}}));
  EXPECT_EQ(LabelsIn(MaskJob({Png(2, {"\1\x2C\0\0"s}, kGrey, 16)})), Labels({{1, 0}}));
  const std::string red = "\xFF\0\0"s;
  const std::string blue = "\0\0\xFF"s;
  const std::string black = "\0\0\0"s;
  const Job job =
      MaskJob({Png(2, {red + black}, kRgb), Png(2, {"\0\0"s}), Palette("\0\1"s, blue + red)});
  EXPECT_THAT(Classes(job), ElementsAre("#000000", "#0000ff", "#ff0000"));
  EXPECT_EQ(LabelsIn(job), Labels({{2, 0}, {0, 0}, {1, 2}}));
  // Each file has packed its own palette.
  EXPECT_EQ(LabelsIn(MaskJob({Palette("\0\1"s, black + red), Palette("\0\1"s, black + blue)})),
            Labels({{0, 2}, {0, 1}}));
}

TEST_F(MaskTest, AMaskIsScaledWithoutMixingItsClasses) {
  EXPECT_EQ(LabelsIn(MaskJob({Png(2, {"\0\4"s})}, "shape: [1, 1, 6]")),
            Labels({{0, 0, 0, 4, 4, 4}}));
  EXPECT_EQ(LabelsIn(MaskJob({Png(6, {"\0\0\4\0\4\0"s})}, "shape: [1, 1, 2]")), Labels({{0, 4}}));
}

TEST_F(MaskTest, AWrittenMaskIsAsTheTrainingMasksWere) {
  for (const std::string& file :
       {Png(3, {"\xFF\0\x80"s}), Png(3, {"\0\xFF\1"s}), Png(2, {"\1\x2C\0\0"s}, kGrey, 16),
        Png(2, {"\xFF\0\0\0\0\x01"s}, kRgb), Palette("\2\0"s, "\0\0\0\x80\0\0\0\x80\0"s)}) {
    const StoreProto store = Store(MaskJob({file}));
    const Mask mask = DecodeMask(AsBytes(file));
    const Mask written = DecodeMask(AsBytes(EncodeMask(LabelsOf(mask, store), store.facts())));
    EXPECT_EQ(written.kind, mask.kind);
    EXPECT_EQ(written.codes, mask.codes);
  }
}

TEST_F(MaskTest, WhatCannotBeAMaskIsNamed) {
  std::vector<uint8_t> thirds(size_t{24} * 8);
  for (size_t pixel = 0; pixel < thirds.size(); ++pixel) thirds[pixel] = pixel % 24 / 8 * 120;
  EXPECT_BAD_INPUT(MaskJob({Jpeg(24, 8, thirds)}), "masks/0.png", "blurred");
  EXPECT_BAD_INPUT(MaskJob({Png(2, {"\0\0"s})}), "one class");
  const std::string store = "path: 'images' mask_path: 'masks'";
  MaskJob({Png(2, {"\0\1"s}), Png(2, {"\0\1"s})});
  folder_.Write("other/0.png", Png(2, {"\0\2"s}));
  folder_.Write("other/1.png", Png(2, {"\0\1"s}));
  EXPECT_BAD_INPUT(Infer(store, TestInput("path: 'images' mask_path: 'other'")), "other/0.png",
                   "pixels of 2");
  folder_.Write("masks/1.png", Png(3, {"\0\1\1"s}));
  EXPECT_BAD_INPUT(Infer(store), "masks/1.png", "3x1, and its image 2x1");
  EXPECT_EQ(LabelsIn(Infer(store + " skip_corrupt: true")).size(), 1);
  std::filesystem::remove(folder_ / "masks/1.png");
  EXPECT_BAD_INPUT(Infer(store), "images/1.png", "no mask of this name");
}

TEST_F(MaskTest, MasksMayLieBesideOrAmongTheirImages) {
  for (const char* name : {"beside/a.png", "among/a.png"}) folder_.Write(name, Png(2, {"xy"}));
  for (const char* name : {"beside/a_mask.png", "among/m/a.png"})
    folder_.Write(name, Png(2, {"\0\1"s}));
  EXPECT_EQ(LabelsIn(Infer("path: 'beside' mask_path: 'beside'")), Labels({{0, 1}}));
  EXPECT_EQ(LabelsIn(Infer("path: 'among' mask_path: 'among/m'")), Labels({{0, 1}}));
}

TEST(PairByName, FindsEachImagesMask) {
  using Names = std::vector<std::string>;
  for (const auto& [images, masks] : std::vector<std::pair<Names, Names>>{
           {{"a.jpg", "b.JPG"}, {"b.png", "a.png", "c.png"}},
           {{"a.jpg", "a.b.jpg"}, {"a.b.jpg.png", "a.jpg.png"}},
           {{"x/1.jpg", "y/1.jpg"}, {"y/1_mask.png", "x/1_mask.png"}},
           {{"x/cat.jpg", "y/dog.jpg"}, {"seg-dog.png", "seg-cat.png"}},
           {{"10_training.tif", "9_training.tif"}, {"09_manual1.png", "10_manual1.png"}}}) {
    EXPECT_THAT(PairByName(images, masks), ElementsAre(1, 0)) << images[0];
  }
  EXPECT_THAT(PairByName({"a.jpg", "b.jpg"}, {"a.png", "c.png"}), ElementsAre(0, -1));
  EXPECT_THAT(PairByName({"x/a.jpg", "y/a.jpg"}, {"a.png"}), ElementsAre(-1, -1));
}

class ImageTableTest : public MaskTest {
 protected:
  Job TableJob(const std::string& text, const std::string& store) {
    for (const char* name : {"a", "b", "c", "d"})
      folder_.Write("data/pics/"s + name + ".png", Png(1, {name}));
    folder_.Write("data/d.csv", text);
    return Infer("path: 'data/d.csv' image_column: 'file' shape: [1, 1, 1] " + store);
  }
};

TEST_F(ImageTableTest, NamesAreFoundAsUsersWriteThem) {
  const Rows wanted = {{1, 'b'}, {0, 'a'}};
  const std::string label = "label_column: 'y' ";
  EXPECT_EQ(Read(TableJob("file,note,y\npics/b.png,x,dog\npics/a.png,,cat\n", label)), wanted);
  EXPECT_EQ(Read(TableJob("y;file\ndog;pics\\b.png\ncat;./pics/a\n", label)), wanted);
  EXPECT_EQ(Read(TableJob("file,y\nb,dog\na,cat\n", label + "image_path: 'data/pics'")), wanted);
  const std::string whole = (folder_ / "data/pics").string();
  EXPECT_EQ(Read(TableJob(fmt::format("file,y\n{0}/b.png,dog\n{0}/a.png,cat\n", whole), label)),
            wanted);
  EXPECT_BAD_INPUT(TableJob("file,y\npics/a,cat\npics/z.png,dog\n", label), "d.csv:3",
                   "pics/z.png");
  EXPECT_EQ(
      Read(TableJob("file,y\npics/b,dog\npics/z,dog\npics/a,cat\n", label + "skip_corrupt: true")),
      wanted);
}

TEST_F(ImageTableTest, AnImageInTwoRowsIsNotSplit) {
  const std::string text = "file,y\npics/a,x\npics/b,y\npics/a,y\npics/c,x\n";
  EXPECT_BAD_INPUT(TableJob(text, "label_column: 'y' hold_out: 0.5"), "d.csv:4", "line 2",
                   "group_column");
  EXPECT_EQ(
      Read(TableJob(text, "label_column: 'y' hold_out: 0.5 group_column: 'file'"), kVal).size(), 2);
}

TEST_F(ImageTableTest, TargetsAreMeasuredOnTheTrainingRows) {
  const Job job = TableJob("file,y\npics/a,1\npics/b,3\npics/c,8\npics/d,100\n",
                           "target_column: 'y' hold_out: 0.25 split: kByTime");
  EXPECT_EQ(Store(job).facts().target(0).mean(), 4);
  EXPECT_EQ(Read(job, kVal), Rows({{'d', 100}}));
}

TEST_F(ImageTableTest, ItMayNameEachMask) {
  folder_.Write("data/one.png", Png(1, {"\1"}));
  folder_.Write("data/zero.png", Png(1, {"\0"s}));
  EXPECT_EQ(LabelsIn(TableJob("file,m\npics/a,one.png\npics/b,zero\n", "mask_column: 'm'")),
            Labels({{1}, {0}}));
}

}  // namespace
}  // namespace lionet
