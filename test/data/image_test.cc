#include "data/image/image.h"

#include <turbojpeg.h>
#include <zlib.h>

#include <set>

#include "data/input_test.h"
#include "data/parallel.h"

namespace lionet {
namespace {

using namespace std::string_literals;
using Pixels = std::vector<uint8_t>;

std::string BigEndian(uint32_t number) {
  std::string bytes;
  for (const int shift : {24, 16, 8, 0}) bytes += static_cast<char>(number >> shift);
  return bytes;
}

std::string Chunk(const std::string& body) {
  const auto* bytes = reinterpret_cast<const Bytef*>(body.data());
  return BigEndian(body.size() - 4) + body + BigEndian(crc32(0, bytes, body.size()));
}

enum PngColours : char { kGrey = 0, kRgb = 2, kPalette = 3, kGreyAlpha = 4, kRgba = 6 };

// `chunks` stand before the pixels.
std::string Png(uint32_t width, const std::vector<std::string>& rows, PngColours colours = kGrey,
                char bits = 8, const std::string& chunks = "", uint32_t height = 0) {
  std::string raw;
  for (const std::string& row : rows) raw += '\0' + row;
  uLongf size = compressBound(raw.size());
  std::string packed(size, '\0');
  compress(reinterpret_cast<Bytef*>(packed.data()), &size,
           reinterpret_cast<const Bytef*>(raw.data()), raw.size());
  const std::string header = BigEndian(width) + BigEndian(height > 0 ? height : rows.size()) +
                             bits + static_cast<char>(colours) + "\0\0\0"s;
  return "\x89PNG\r\n\x1A\n" + Chunk("IHDR" + header) + chunks +
         Chunk("IDAT" + packed.substr(0, size)) + Chunk("IEND");
}

std::string Jpeg(int width, int height, const Pixels& pixels, TJPF format = TJPF_GRAY) {
  tjhandle encoder = tjInitCompress();
  unsigned char* bytes = nullptr;
  unsigned long size = 0;
  tjCompress2(encoder, pixels.data(), width, 0, height, format, &bytes, &size,
              format == TJPF_GRAY ? TJSAMP_GRAY : TJSAMP_444, 100, 0);
  std::string file(bytes, bytes + size);
  tjFree(bytes);
  tjDestroy(encoder);
  return file;
}

std::string OrientationTag(char orientation) {
  std::string tag = "MM\0*\0\0\0\x08\0\1\x01\x12\0\3\0\0\0\1\0?\0\0\0\0\0\0"s;
  tag[tag.find('?')] = orientation;
  return tag;
}

Image Decode(const std::string& file, int channels = 1, int least_side = 1000) {
  return DecodeImage({reinterpret_cast<const uint8_t*>(file.data()), file.size()}, channels,
                     least_side);
}

TEST(ImageTest, EveryKindOfPngBecomesEightBitsOverWhite) {
  EXPECT_EQ(Decode(Png(2, {"\x10\xF0"}), 3).pixels, Pixels({16, 16, 16, 240, 240, 240}));
  EXPECT_EQ(Decode(Png(2, {"\x80\x80\xFF\xFF"}, kGrey, 16)).pixels, Pixels({128, 255}));
  EXPECT_EQ(Decode(Png(2, {"\x80"}, kGrey, 1)).pixels, Pixels({255, 0}));
  EXPECT_EQ(Decode(Png(1, {"\xFF\0\0"s}, kRgb)).pixels, Pixels({76}));
  EXPECT_EQ(Decode(Png(2, {"\1\2\3\xFF\1\2\3\0"s}, kRgba), 3).pixels,
            Pixels({1, 2, 3, 255, 255, 255}));
  EXPECT_EQ(Decode(Png(1, {"\0\x80"s}, kGreyAlpha)).pixels, Pixels({127}));
  EXPECT_EQ(
      Decode(Png(2, {"\1\0"s}, kPalette, 8, Chunk("PLTEabcdef") + Chunk("tRNS\0"s)), 3).pixels,
      Pixels({'d', 'e', 'f', 255, 255, 255}));
}

TEST(ImageTest, ExifTurnsThePictureUpright) {
  const std::vector<std::string> upright = {"abcdef", "cbafed", "fedcba", "defabc",
                                            "adbecf", "daebfc", "fcebda", "cfbead"};
  for (char tag = 1; tag <= 8; ++tag) {
    const Image image =
        Decode(Png(3, {"abc", "def"}, kGrey, 8, Chunk("eXIf" + OrientationTag(tag))));
    EXPECT_EQ(std::string(image.pixels.begin(), image.pixels.end()), upright[tag - 1]);
    EXPECT_EQ(image.width, tag < 5 ? 3 : 2);
  }
  Pixels dark_on_the_left(16 * 8);
  for (size_t i = 0; i < dark_on_the_left.size(); ++i) dark_on_the_left[i] = i % 16 < 8 ? 0 : 200;
  std::string photo = Jpeg(16, 8, dark_on_the_left);
  photo.insert(2, "\xFF\xE1\0\x22"s + "Exif\0\0"s + OrientationTag(6));
  const Image image = Decode(photo);
  EXPECT_EQ(image.width, 8);
  EXPECT_EQ(image.pixels[7], 0);
  EXPECT_EQ(image.pixels[8 * 8], 200);
}

TEST(ImageTest, AJpegIsShrunkOnlyAsFarAsAllowedAndMayBeOfInks) {
  const std::string photo = Jpeg(70, 40, Pixels(70 * 40, 90));
  EXPECT_EQ(Decode(photo, 1, 21).width, 70);
  EXPECT_EQ(Decode(photo, 1, 10).pixels, Pixels(18 * 10, 90));
  const Pixels cyan = Decode(Jpeg(1, 1, {0, 255, 255, 128}, TJPF_CMYK), 3).pixels;
  EXPECT_NEAR(cyan[0], 0, 1);
  EXPECT_NEAR(cyan[1], 128, 1);
}

TEST(ImageTest, ADamagedFileIsRefusedAndNoHeaderIsTrusted) {
  Pixels noise(32 * 32);
  for (size_t i = 0; i < noise.size(); ++i) noise[i] = static_cast<uint8_t>(i * i * 31);
  for (const std::string& file : {Jpeg(32, 32, noise), Png(2, {"ab", "cd"})}) {
    for (size_t size = 0; size < file.size(); size += 7) {
      EXPECT_BAD_INPUT(Decode(file.substr(0, size)), "") << size;
    }
  }
  EXPECT_BAD_INPUT(Decode(Png(16000, {"a"}, kGrey, 8, "", 16000)), "claims 16000x16000");
  EXPECT_BAD_INPUT(Decode(Png(20000, {"a"}, kGrey, 8, "", 20000)), "2^28 pixels");
  EXPECT_BAD_INPUT(Decode("GIF89a"), "neither JPEG nor PNG");
}

class ImageFolderTest : public InputTest {
 protected:
  void Dot(const std::string& name, char grey) const { folder_.Write(name, Png(1, {{grey}})); }
  Job Folder(const std::string& settings = "", const std::string& more = "") {
    return Survey("path: 'train' shape: [1, 1, 1] " + settings, more);
  }
  Job OneImage(const std::vector<std::string>& rows, const std::string& settings) {
    folder_.Write("train/a/1.png", Png(rows[0].size(), rows));
    return Survey("path: 'train' " + settings);
  }
  // What training makes of it in many steps.
  std::set<std::string> Augmented(const std::vector<std::string>& rows,
                                  const std::string& settings) {
    const Job job = OneImage(rows, settings);
    const auto dataset = OpenDataset(job, *job.Layers(kTrain).front(), 0);
    std::set<std::string> seen;
    std::vector<float> values(ElementCount(RecordShape(Store(job))));
    for (uint64_t step = 0; step < 100; ++step) {
      dataset->ReadAugmented(0, RandomStream(0).Fork(step), values);
      seen.emplace(values.begin(), values.end());
    }
    return seen;
  }
};

TEST_F(ImageFolderTest, FilesAndClassesAreInTheOrderOfTheirBytesAndLitterIsIgnored) {
  Dot("train/cat/b.PNG", 3);
  Dot("train/cat/more/a.png", 4);
  Dot("train/cat/A.JPG", 2);
  Dot("train/Dog/z.png", 1);
  for (const char* litter : {".DS_Store", "cat/._A.JPG", "cat/Thumbs.db", "__MACOSX/cat/b.png",
                             ".ipynb_checkpoints/a.png", "cat/notes.txt", "cover.png"}) {
    folder_.Write("train/"s + litter, "junk");
  }
  std::filesystem::create_directory_symlink("..", folder_ / "train/cat/up");
  const Job job = Folder();
  EXPECT_EQ(Classes(job), std::vector<std::string>({"Dog", "cat"}));
  EXPECT_EQ(Read(job), Rows({{0, 1}, {1, 2}, {1, 3}, {1, 4}}));
  EXPECT_NE(notes_.find("passed over 2 files, such as cat/notes.txt"), notes_.npos) << notes_;
}

TEST_F(ImageFolderTest, ATestFolderHasTheTrainingClasses) {
  Dot("train/cat/1.png", 1);
  Dot("train/dog/1.png", 2);
  Dot("later/dog/1.png", 3);
  EXPECT_EQ(Read(Folder("", TestInput("path: 'later'")), kTest), Rows({{1, 3}}));
  Dot("later/dogs/1.png", 3);
  EXPECT_BAD_INPUT(Folder("", TestInput("path: 'later'")), "'dogs'", "cat, dog");
  const Job job = Folder();
  EXPECT_BAD_INPUT(OpenDataset(job, *job.Layers(kTrain).front(), 1), "2 classes", "num_output");
  std::filesystem::create_directory(folder_ / "empty");
  EXPECT_BAD_INPUT(Survey("path: 'empty'"), "no JPEG or PNG");
}

TEST_F(ImageFolderTest, ACorruptImageIsNamedAndStopsTheJobOrIsSkipped) {
  Dot("train/a/1.png", 1);
  folder_.Write("train/a/2.png", "");
  folder_.Write("train/a/3.jpg", "<html>");
  Dot("train/a/4.png", 4);
  EXPECT_BAD_INPUT(Folder("decode_threads: 4"), "a/2.png", "empty", "skip_corrupt");
  EXPECT_EQ(Read(Folder("skip_corrupt: true")), Rows({{0, 1}, {0, 4}}));
  EXPECT_NE(notes_.find("a/3.jpg"), notes_.npos);
  EXPECT_NE(notes_.find("skipped 2 corrupt images of 4"), notes_.npos);
}

TEST_F(ImageFolderTest, CopiesThatDifferHaveOtherFingerprints) {
  const auto fingerprint = [&] {
    const Job job = Folder();
    return Fingerprint(*OpenDataset(job, *job.Layers(kTrain).front(), 0), 1);
  };
  Dot("train/a/1.png", 1);
  const uint64_t first = fingerprint();
  Dot("train/a/1.png", 2);
  EXPECT_NE(fingerprint(), first);
  Dot("train/a/1.png", 1);
  folder_.Write("train/.DS_Store", "");
  EXPECT_EQ(fingerprint(), first);
  std::filesystem::rename(folder_ / "train/a/1.png", folder_ / "train/a/2.png");
  EXPECT_NE(fingerprint(), first);
}

TEST_F(ImageFolderTest, EvaluationScalesAndCutsAtTheCentre) {
  EXPECT_EQ(Read(OneImage({"abcd", "efgh"}, "shape: [2, 2]")), Rows({{0, 'b', 'c', 'f', 'g'}}));
  EXPECT_EQ(Read(OneImage({"abc", "def", "ghi"}, "shape: [3, 1, 1] resize: 3 bicubic: true")),
            Rows({{0, 'e', 'e', 'e'}}));
  // The triangle is twice as wide in halving: weights of 3, 3 and 1 sevenths at the border.
  EXPECT_EQ(Read(OneImage({"\0\0\x46\x46"s}, "shape: [1, 2] stretch: true")), Rows({{0, 10, 60}}));
  EXPECT_EQ(Read(OneImage({"\0\x50"s}, "shape: [1, 4] stretch: true")), Rows({{0, 0, 20, 60, 80}}));
  EXPECT_BAD_INPUT(OneImage({"a"}, "shape: [8, 8, 3]"), "layer 'in'", "[3, height, width]");
  EXPECT_BAD_INPUT(OneImage({"a"}, "resize: 100"), "too small", "224x224");
}

TEST_F(ImageFolderTest, TrainingCutsAnywhereAndFlips) {
  using Seen = std::set<std::string>;
  EXPECT_EQ(Augmented({"abcd"}, "shape: [1, 2]"), Seen({"bc"}));
  EXPECT_EQ(Augmented({"abcd"}, "shape: [1, 2] random_crop: true flip: true"),
            Seen({"ab", "bc", "cd", "ba", "cb", "dc"}));
  const Seen zoomed = Augmented({"aA", "1!"}, "shape: [1, 1] min_crop_area: 0.1");
  for (const char* corner : {"a", "A", "1", "!"}) EXPECT_TRUE(zoomed.contains(corner)) << corner;
}

TEST(ParallelTest, TheLowestFailureIsTheOneThrown) {
  std::vector<int> calls(100);
  ForEachInParallel(100, 4, [&](int64_t item) { ++calls[item]; });
  EXPECT_EQ(calls, std::vector<int>(100, 1));
  const auto fail_from_40 = [](int64_t item) {
    if (item >= 40) throw Error(Error::Kind::kBadInput, std::to_string(item));
  };
  EXPECT_BAD_INPUT(ForEachInParallel(100, 4, fail_from_40), "40");
}

}  // namespace
}  // namespace lionet
