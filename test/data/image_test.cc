#include "data/image/image.h"

#include <tiffio.h>

#include <set>

#include "data/image_bytes.h"
#include "data/input_test.h"
#include "data/parallel.h"

namespace lionet {
namespace {

using namespace std::string_literals;
using Pixels = std::vector<uint8_t>;
using DeepPixels = std::vector<uint16_t>;

// Big-endian and compressed. `pieces` are its strips or, if `tags` give their size, its tiles.
std::string Tiff(int width, int height, const std::vector<std::pair<uint32_t, int>>& tags,
                 std::vector<std::string> pieces) {
  const TempDir folder;
  TIFF* tiff = TIFFOpen((folder / "a.tif").c_str(), "wb");
  TIFFSetField(tiff, TIFFTAG_IMAGEWIDTH, width);
  TIFFSetField(tiff, TIFFTAG_IMAGELENGTH, height);
  TIFFSetField(tiff, TIFFTAG_COMPRESSION, COMPRESSION_LZW);
  TIFFSetField(tiff, TIFFTAG_PHOTOMETRIC, PHOTOMETRIC_MINISBLACK);
  TIFFSetField(tiff, TIFFTAG_PLANARCONFIG, PLANARCONFIG_CONTIG);
  TIFFSetField(tiff, TIFFTAG_BITSPERSAMPLE, 8);
  for (const auto& [tag, value] : tags) {
    const auto kind = static_cast<uint16_t>(value);
    tag == TIFFTAG_EXTRASAMPLES ? TIFFSetField(tiff, tag, 1, &kind)
                                : TIFFSetField(tiff, tag, value);
  }
  const auto write = TIFFIsTiled(tiff) != 0 ? TIFFWriteEncodedTile : TIFFWriteEncodedStrip;
  for (size_t i = 0; i < pieces.size(); ++i)
    write(tiff, i, pieces[i].data(), std::ssize(pieces[i]));
  TIFFClose(tiff);
  return FileContents(folder / "a.tif");
}

std::string InHostOrder(const DeepPixels& samples) {
  return {reinterpret_cast<const char*>(samples.data()), 2 * samples.size()};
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

Pixels Shallow(const Image& image) { return std::get<Pixels>(image.pixels); }
DeepPixels Deep(const Image& image) { return std::get<DeepPixels>(image.pixels); }

TEST(ImageTest, EveryKindOfPngKeepsItsDepthOverWhite) {
  EXPECT_EQ(Shallow(Decode(Png(2, {"\x10\xF0"}), 3)), Pixels({16, 16, 16, 240, 240, 240}));
  EXPECT_EQ(Deep(Decode(Png(2, {"\1\2\xFF\xFF"}, kGrey, 16))), DeepPixels({258, 65535}));
  EXPECT_EQ(Deep(Decode(Png(2, {"\0\1\0\2\0\3\xFF\xFF\0\0\0\0\0\0\x80\0"s}, kRgba, 16), 3)),
            DeepPixels({1, 2, 3, 32767, 32767, 32767}));
  EXPECT_EQ(Shallow(Decode(Png(1, {"a"}, kGrey, 8, Chunk("gAMA" + BigEndian(100000))))),
            Pixels({'a'}));
  EXPECT_EQ(Shallow(Decode(Png(2, {"\x80"}, kGrey, 1))), Pixels({255, 0}));
  EXPECT_EQ(Shallow(Decode(Png(1, {"\xFF\0\0"s}, kRgb))), Pixels({76}));
  EXPECT_EQ(Shallow(Decode(Png(2, {"\1\2\3\xFF\1\2\3\0"s}, kRgba), 3)),
            Pixels({1, 2, 3, 255, 255, 255}));
  EXPECT_EQ(Shallow(Decode(Png(1, {"\0\x80"s}, kGreyAlpha))), Pixels({127}));
  EXPECT_EQ(
      Shallow(Decode(Png(2, {"\1\0"s}, kPalette, 8, Chunk("PLTEabcdef") + Chunk("tRNS\0"s)), 3)),
      Pixels({'d', 'e', 'f', 255, 255, 255}));
}

TEST(ImageTest, ExifTurnsThePictureUpright) {
  const std::vector<std::string> upright = {"abcdef", "cbafed", "fedcba", "defabc",
                                            "adbecf", "daebfc", "fcebda", "cfbead"};
  for (char tag = 1; tag <= 8; ++tag) {
    const Image image =
        Decode(Png(3, {"abc", "def"}, kGrey, 8, Chunk("eXIf" + OrientationTag(tag))));
    EXPECT_EQ(Shallow(image), Pixels(upright[tag - 1].begin(), upright[tag - 1].end()));
    EXPECT_EQ(image.width, tag < 5 ? 3 : 2);
  }
  Pixels dark_on_the_left(16 * 8);
  for (size_t i = 0; i < dark_on_the_left.size(); ++i) dark_on_the_left[i] = i % 16 < 8 ? 0 : 200;
  std::string photo = Jpeg(16, 8, dark_on_the_left);
  photo.insert(2, "\xFF\xE1\0\x22"s + "Exif\0\0"s + OrientationTag(6));
  photo.insert(2, "\xFF\xFE\0\4hi"s + "\xFF\xE1\0\6http"s);  // A comment, and XMP's segment.
  const Image image = Decode(photo);
  EXPECT_EQ(image.width, 8);
  EXPECT_EQ(Shallow(image)[7], 0);
  EXPECT_EQ(Shallow(image)[8 * 8], 200);
}

TEST(ImageTest, AJpegIsShrunkOnlyAsFarAsAllowedAndMayBeOfInks) {
  const std::string photo = Jpeg(70, 40, Pixels(70 * 40, 90));
  EXPECT_EQ(Decode(photo, 1, 21).width, 70);
  EXPECT_EQ(Shallow(Decode(photo, 1, 10)), Pixels(18 * 10, 90));
  const Pixels cyan = Shallow(Decode(Jpeg(1, 1, {0, 255, 255, 128}), 3));
  EXPECT_NEAR(cyan[0], 0, 1);
  EXPECT_NEAR(cyan[1], 128, 1);
}

TEST(ImageTest, ABmpMayHaveAGapOrMasks) {
  // Of one pixel. `rest` is all that lies between the first 40 bytes of its header and `pixel`.
  const auto bmp = [](uint16_t header, uint16_t bits, uint16_t compression, const std::string& rest,
                      const std::string& pixel) {
    const auto at = static_cast<uint16_t>(54 + rest.size());
    const std::string fields =
        InHostOrder({0, 0, 0, 0, at, 0, header, 0, 1, 0, 1, 0, 1, bits, compression, 0});
    return Shallow(Decode("BM" + fields + std::string(20, '\0') + rest + pixel, 3));
  };
  EXPECT_EQ(bmp(40, 24, 0, "gap", "bgr"), Pixels({'r', 'g', 'b'}));
  const std::string masks = InHostOrder({0xFF, 0, 0xFF00, 0, 0, 0xFF, 0, 0xFF00});
  EXPECT_EQ(bmp(56, 32, 3, masks, "\0\0\xFF\x80"s), Pixels({127, 127, 255}));
  EXPECT_BAD_INPUT(bmp(40, 8, 1, "bgr_", "\1\0\0\1"s), "RLE");
}

TEST(ImageTest, ATiffMayLieInTilesAndPlanes) {
  // Three planes of two tiles, each of one value.
  std::vector<std::string> tiles;
  for (const uint16_t value : {1, 2, 300, 400, 50000, 60000})
    tiles.push_back(InHostOrder(DeepPixels(16 * 16, value)));
  const DeepPixels pixels = Deep(Decode(Tiff(17, 2,
                                             {{TIFFTAG_BITSPERSAMPLE, 16},
                                              {TIFFTAG_SAMPLESPERPIXEL, 3},
                                              {TIFFTAG_PHOTOMETRIC, PHOTOMETRIC_RGB},
                                              {TIFFTAG_PLANARCONFIG, PLANARCONFIG_SEPARATE},
                                              {TIFFTAG_TILEWIDTH, 16},
                                              {TIFFTAG_TILELENGTH, 16}},
                                             tiles),
                                        3));
  ASSERT_EQ(pixels.size(), 17 * 2 * 3);
  EXPECT_EQ(DeepPixels(pixels.end() - 6, pixels.end()), DeepPixels({1, 300, 50000, 2, 400, 60000}));
  EXPECT_EQ(Shallow(Decode(Tiff(1, 3, {{TIFFTAG_ROWSPERSTRIP, 2}}, {"ab", "c"}))),
            Pixels({'a', 'b', 'c'}));
}

TEST(ImageTest, ATiffsSamplesBecomeSharesOfWhiteOrAreRefused) {
  EXPECT_EQ(Deep(Decode(Tiff(2, 1, {{TIFFTAG_BITSPERSAMPLE, 12}}, {"\0\x1F\xFF"s}))),
            DeepPixels({16, 65535}));
  EXPECT_EQ(Shallow(Decode(Tiff(
                2, 1, {{TIFFTAG_BITSPERSAMPLE, 4}, {TIFFTAG_PHOTOMETRIC, PHOTOMETRIC_MINISWHITE}},
                {"\x1F"}))),
            Pixels({238, 0}));
  const auto with_extra = [](int kind) {
    return Decode(
        Tiff(1, 1, {{TIFFTAG_SAMPLESPERPIXEL, 2}, {TIFFTAG_EXTRASAMPLES, kind}}, {"\x40\x80"}));
  };
  EXPECT_EQ(Shallow(with_extra(EXTRASAMPLE_UNASSALPHA)), Pixels({32 + 127}));
  EXPECT_EQ(Shallow(with_extra(EXTRASAMPLE_ASSOCALPHA)), Pixels({64 + 127}));
  EXPECT_BAD_INPUT(with_extra(EXTRASAMPLE_UNSPECIFIED), "2 bands");
  EXPECT_BAD_INPUT(Decode(Tiff(1, 1, {{TIFFTAG_SAMPLEFORMAT, SAMPLEFORMAT_INT}}, {"a"})),
                   "8-bit signed integers");
}

TEST(ImageTest, ADamagedFileIsRefusedAndNoHeaderIsTrusted) {
  Pixels noise(32 * 32);
  for (size_t i = 0; i < noise.size(); ++i) noise[i] = static_cast<uint8_t>(i * i * 31);
  std::string stray = Jpeg(32, 32, noise);  // Two bytes before its scan draw a harmless warning.
  stray.insert(stray.find("\xFF\xDA"), 2, '\0');
  EXPECT_EQ(Decode(stray).pixels, Decode(Jpeg(32, 32, noise)).pixels);
  EXPECT_BAD_INPUT(Decode(stray.substr(0, stray.size() / 2) + "\xFF\xD9"), "premature end");
  EXPECT_BAD_INPUT(Decode(Tiff(20000, 20000, {}, {"a"})), "limit of 268435456 pixels");
  for (const std::string& file :
       {Jpeg(32, 32, noise), stray, Png(2, {"ab", "cd"}), Tiff(2, 2, {}, {"abcd"})}) {
    for (size_t size = 0; size < file.size(); size += 7) {
      EXPECT_BAD_INPUT(Decode(file.substr(0, size)), "") << size;
    }
  }
  EXPECT_BAD_INPUT(Decode(Png(16000, {"a"}, kGrey, 8, "", 16000)), "claims 16000x16000");
  EXPECT_BAD_INPUT(Decode(Png(20000, {"a"}, kGrey, 8, "", 20000)), "limit of 268435456 pixels");
  EXPECT_BAD_INPUT(Decode("GIF89a"), "it is GIF");
}

class ImageFolderTest : public InputTest {
 protected:
  void Dot(const std::string& name, char grey) const { folder_.Write(name, Png(1, {{grey}})); }
  Job Folder(const std::string& settings = "", const std::string& more = "") {
    return Infer("path: 'train' shape: [1, 1, 1] " + settings, more);
  }
  Job OneImage(const std::vector<std::string>& rows, const std::string& settings) {
    folder_.Write("train/a/1.png", Png(rows[0].size(), rows));
    return Infer("path: 'train' " + settings);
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
  EXPECT_NE(notes_.find("passed over 1 file (.png), such as cover.png"), notes_.npos) << notes_;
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
  EXPECT_BAD_INPUT(Infer("path: 'empty'"), "no JPEG, PNG");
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

TEST_F(ImageFolderTest, AClassOrAShareOfOneIsNeverLost) {
  for (const char* name : {"cat/1.png", "cat/2.png", "cat/3.png", "dog/1.png"})
    Dot("train/"s + name, 1);
  for (const char* name : {"cat/1.txt", "cat/2.HEIC", "cat/3.png.pts", "labels/1.xml"})
    folder_.Write("train/"s + name, "x");
  EXPECT_EQ(Classes(Folder()), std::vector<std::string>({"cat", "dog"}));
  EXPECT_EQ(notes_.find("passed over"), notes_.npos) << notes_;
  folder_.Write("train/cat/4.gif", "x");
  EXPECT_EQ(Read(Folder()).size(), 4);
  EXPECT_NE(notes_.find("cat/4.gif"), notes_.npos) << notes_;
  Dot("train/cat/5", 1);
  EXPECT_BAD_INPUT(Folder(), "train/cat", "3 images", "2 files (.gif, no ending)");
  std::filesystem::remove(folder_ / "train/cat/5");

  Dot("later/cat/1.png", 1);
  std::filesystem::create_directory(folder_ / "later/dog");
  EXPECT_EQ(Read(Folder("", TestInput("path: 'later'")), kTest).size(), 1);
  folder_.Write("later/dog/1.avif", "x");
  EXPECT_BAD_INPUT(Folder("", TestInput("path: 'later'")), "later/dog", ".avif");

  std::filesystem::create_directory(folder_ / "train/cow");
  EXPECT_BAD_INPUT(Folder(), "train/cow", "no image");
  EXPECT_EQ(Read(Folder("class_name: ['cat', 'cow', 'dog']")).back().front(), 2);
  folder_.Write("train/cow/1.xyz", "x");
  EXPECT_BAD_INPUT(Folder(), "train/cow", ".xyz");
  folder_.Write("train/cow/1.jpg", "\0\0\0\x18"s + "ftypheic");
  EXPECT_BAD_INPUT(Folder(), "cow/1.jpg", "it is HEIC");
  EXPECT_BAD_INPUT(Folder("skip_corrupt: true"), "train/cow", "no image of this class");
  std::filesystem::remove_all(folder_ / "train/cow");

  Dot("train/a.png", 1);
  Dot("train/b.png", 1);
  EXPECT_BAD_INPUT(Folder(), "2 images", "in no class");
}

TEST_F(ImageFolderTest, ALargeFolderStreamsAndAChangedImageIsNoticed) {
  Dot("train/a/1.png", 1);
  Dot("train/b/1.png", 2);
  const auto open = [](const Job& job, int classes = 2) {
    return OpenDataset(job, *job.Layers(kTrain).front(), classes);
  };
  const Job job = Folder();
  const auto small = open(job);
  EXPECT_FALSE(small->streams());
  std::filesystem::resize_file(folder_ / "train/b/1.png", kSmallDataBytes);
  float value = 0;
  EXPECT_BAD_INPUT(small->Read(1, {&value, 1}), "b/1.png", "changed");
  EXPECT_TRUE(open(Folder())->streams());
  EXPECT_BAD_INPUT(open(Folder(), 1), "2 classes");
}

TEST_F(ImageFolderTest, DeepImagesKeepTheirLevelsThroughScaling) {
  folder_.Write("train/a/1.png", Png(2, {"\0\0\0\4"s}, kGrey, 16));
  EXPECT_EQ(Read(Infer("path: 'train' shape: [1, 4] stretch: true")),
            Rows({{0, 0, 1 / 257.0F, 3 / 257.0F, 4 / 257.0F}}));
}

TEST_F(ImageFolderTest, CopiesThatDifferHaveOtherFingerprints) {
  const auto fingerprint = [&] {
    const Job job = Folder();
    const LayerProto& layer = *job.Layers(kTrain).front();
    return Fingerprint(job, layer, *OpenDataset(job, layer, 0));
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
