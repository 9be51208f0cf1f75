#include "store/checkpoint.h"

#include <gtest/gtest.h>
#include <sys/resource.h>

#include <cmath>
#include <csignal>
#include <cstring>
#include <numeric>

#include "lionet/record.pb.h"
#include "store/safetensors.h"
#include "support/errors.h"
#include "support/files.h"

namespace lionet {
namespace {

template <typename T>
std::string Bytes(const std::vector<T>& values) {
  return {reinterpret_cast<const char*>(values.data()), values.size() * sizeof(T)};
}

std::string Safetensors(const std::string& header, const std::string& data = "") {
  return Bytes<uint64_t>({header.size()}) + header + data;
}

Checkpoint Sample() {
  return {{{"w", {{2, 3}, {1, -2, 3.5F, 1e-42F, -0.0F, NAN}}},
           {"state/größe \"1\"", {{1}, {7}}},
           {"scalar", {{}, {9}}}},
          {{"job", "name: \"x\"\n"}, {"step", "12"}}};
}

bool Same(const Checkpoint& a, const Checkpoint& b) {
  const auto same = [](const auto& x, const auto& y) {
    return x.first == y.first && x.second.shape == y.second.shape &&
           Bytes(x.second.values) == Bytes(y.second.values);
  };
  return a.metadata == b.metadata && std::ranges::equal(a.tensors, b.tensors, same);
}

class CheckpointTest : public testing::Test {
 protected:
  Checkpoint Read(const std::string& bytes, const std::string& name = "a.safetensors") {
    return ReadCheckpoint(dir_.Write(name, bytes));
  }

  std::string SampleBytes() {
    WriteCheckpoint(path_, Sample());
    return FileContents(path_);
  }

  TempDir dir_;
  std::filesystem::path path_ = dir_ / "step12.safetensors";
};

TEST_F(CheckpointTest, KeepsEveryBitUnderAnyFileName) {
  EXPECT_TRUE(Same(Read(SampleBytes()), Sample()));
  EXPECT_TRUE(Same(Read(SampleBytes(), "renamed.bin"), Sample()));
}

TEST_F(CheckpointTest, ADraftThatIsFilledInAnyOrderHasTheBytesOfAWholeWrite) {
  const std::string whole = SampleBytes();
  const std::filesystem::path path = dir_ / "draft.safetensors";
  CheckpointDraft draft(path, OpenTensors(path_));
  for (const auto& [name, tensor] : Sample().tensors) {
    for (int64_t i = std::ssize(tensor.values) - 1; i >= 0; --i) {
      draft.tensors().at(name).Write(i, std::span(tensor.values).subspan(i, 1));
    }
  }
  draft.Scan();
  EXPECT_FALSE(draft.tensors().at("w").finite);
  EXPECT_TRUE(draft.tensors().at("scalar").finite);
  EXPECT_FALSE(std::filesystem::exists(path));
  draft.Commit();
  EXPECT_EQ(FileContents(path), whole);
}

TEST_F(CheckpointTest, OpenTensorsOutlastTheirFilesName) {
  Checkpoint large{{{"w", {{300001}, std::vector<float>(300001)}}}, {{"step", "1"}}};
  std::iota(large.tensors["w"].values.begin(), large.tensors["w"].values.end(), 0.0F);
  WriteCheckpoint(path_, large);
  const std::string bytes = FileContents(path_);
  const TensorSource source = OpenTensors(path_);
  std::filesystem::remove(path_);
  CopyCheckpoint(source, path_);
  EXPECT_EQ(FileContents(path_), bytes);
}

TEST_F(CheckpointTest, WritesTheLayoutOfSafetensors) {
  WriteSafetensors(path_, {{"b", {{1}, {3}}}, {"a", {{2}, {1, 2}}}}, {{"k", "v"}});
  EXPECT_EQ(FileContents(path_),
            Safetensors(R"({"__metadata__":{"k":"v"},)"
                        R"("a":{"data_offsets":[0,8],"dtype":"F32","shape":[2]},)"
                        R"("b":{"data_offsets":[8,12],"dtype":"F32","shape":[1]}}   )",
                        Bytes<float>({1, 2, 3})));
}

// These bytes must stay readable by every later version.
TEST_F(CheckpointTest, OpensFormat1) {
  const std::string file =
      Safetensors(R"({"__metadata__":{"lionet.format":"1","lionet.xxh3":"9cf23bf57680bbec",)"
                  R"("lionet.xxh3.w":"4de8d78f7134f4b7","step":"3"},)"
                  R"("w":{"data_offsets":[0,8],"dtype":"F32","shape":[1,2]}})",
                  Bytes<float>({1, 2}));
  EXPECT_TRUE(Same(Read(file), {{{"w", {{1, 2}, {1, 2}}}}, {{"step", "3"}}}));
}

TEST_F(CheckpointTest, NoticesAnyFlippedBit) {
  const std::string good = SampleBytes();
  for (size_t i = 0; i < good.size(); ++i) {
    std::string bad = good;
    bad[i] ^= 1 << (i % 8);
    // Only the header's padding lies outside the checksums.
    try {
      EXPECT_TRUE(Same(Read(bad), Sample())) << "byte " << i;
    } catch (const Error& error) {
      EXPECT_EQ(error.kind(), Error::Kind::kBadInput);
    }
  }
  std::string bad = good;
  bad.back() ^= 1;
  EXPECT_BAD_INPUT(Read(bad), "a.safetensors", "'w' does not match its checksum");
}

TEST_F(CheckpointTest, RefusesEveryTruncation) {
  const std::string good = SampleBytes();
  for (size_t size = 0; size < good.size(); ++size) {
    EXPECT_BAD_INPUT(Read(good.substr(0, size)), "a.safetensors", "cut short") << size;
  }
}

TEST_F(CheckpointTest, RefusesANewerFormat) {
  EXPECT_BAD_INPUT(Read(Safetensors(R"({"__metadata__":{"lionet.format":"3"}})")), "format 3",
                   "newer");
}

TEST_F(CheckpointTest, NamesAFileThatCannotBeRead) {
  EXPECT_BAD_INPUT(ReadCheckpoint(path_), "step12.safetensors", "No such file");
  EXPECT_BAD_INPUT(ReadCheckpoint(dir_.path()), "is a folder");
  EXPECT_BAD_INPUT(Read("name: \"a job\"\n", "job.conf"), "job.conf", "neither safetensors nor");
}

TEST_F(CheckpointTest, SaysWhatAnotherToolsFileIsWhateverItsName) {
  using namespace std::string_literals;
  const std::string zip = "PK\3\4" + std::string(26, '\0');
  const std::vector<std::array<std::string, 3>> cases = {
      {zip + "archive/data.pkl", "is a PyTorch file", "torch.load"},
      {zip + "net/data/0", "TorchScript", "torch.jit.load"},
      {"\x80\x02\x8A\x0Al\xFC\x9C", "PyTorch's older", "torch.load"},
      {zip + "w.npy", ".npz", "numpy.load"},
      {zip + "readme", "zip archive", "Unpack"},
      {"GGUF\3\0\0\0"s, "GGUF", "GGUFReader"},
      {"\x89HDF\r\n\x1A\n", "HDF5", "h5py"},
      {"\x08\x08\x12\7pytorch", "ONNX", "lionet import"},
      {"\n\5LeNet\xA2\6\0"s, ".caffemodel", "lionet import"},
      {"version https://git-lfs.github.com/spec/v1\n", "Git LFS", "git lfs pull"},
      {"\n<!DOCTYPE html><title>404</title>", "web page", "download"},
      {R"({"weight_map": {"a": "1.safetensors", "b": "2.safetensors"}})", "index of shards",
       "2.safetensors\"]"},
      {R"({"weight_map": {"a": "1.bin"}})", "index of shards", "PyTorch"}};
  for (const auto& one : cases) {
    for (const char* name : {"model.bin", "model.safetensors"}) {
      EXPECT_BAD_INPUT(Read(one[0], name), name, one[1], one[2]);
    }
  }
  EXPECT_BAD_INPUT(ReadCheckpoint(dir_.path()), "is a folder", "model.safetensors");
  // The length of this header is how a pickle starts.
  EXPECT_BAD_INPUT(Read(Bytes<uint64_t>({0x10280}) + "{"), "cut short");
}

TEST_F(CheckpointTest, TrustsNoLengthInTheFile) {
  const auto tensor = [](const std::string& shape, const std::string& range) {
    return R"({"dtype":"F32","shape":[)" + shape + R"(],"data_offsets":[)" + range + "]}";
  };
  const auto read = [&](const std::string& entries) {
    Read(Safetensors("{\"a\":" + entries + "}", Bytes<float>({1})));
  };
  EXPECT_BAD_INPUT(Read(Bytes<uint64_t>({uint64_t{1} << 62}) + "{}"), "limit is 32");
  EXPECT_BAD_INPUT(read(tensor("1000000000000", "0,4000000000000")), "cut short");
  EXPECT_BAD_INPUT(read(tensor("1000000000000", "0,4")), "'a' has shape");
  EXPECT_BAD_INPUT(read(tensor("4294967296,4294967296", "0,0")), "'a' has shape");
  EXPECT_BAD_INPUT(read(tensor("-1,-1", "0,4")), "'a' has shape");
  EXPECT_BAD_INPUT(read(tensor("1", "4,0")), "'a' has shape");
  EXPECT_BAD_INPUT(read(tensor("1", "0,4") + ",\"b\":" + tensor("1", "0,4")), "starts at byte 0");
  EXPECT_BAD_INPUT(read(tensor("\"1\"", "0,4")), "header");
  EXPECT_BAD_INPUT(read(std::string(100000, '[') + std::string(100000, ']')), "header");
}

TEST_F(CheckpointTest, ConvertsOtherToolsNumberTypes) {
  const Checkpoint checkpoint = Read(Safetensors(
      R"({"half":{"dtype":"F16","shape":[4],"data_offsets":[0,8]},)"
      R"("brain":{"dtype":"BF16","shape":[1],"data_offsets":[8,10]},)"
      R"("empty":{"dtype":"F32","shape":[0,3],"data_offsets":[10,10]},)"
      R"("double":{"dtype":"F64","shape":[1],"data_offsets":[10,18]},)"
      R"("count":{"dtype":"I64","shape":[],"data_offsets":[18,26]},"__metadata__":{"format":"pt"}})",
      Bytes<uint16_t>({0xC100, 0x0001, 0x7BFF, 0x7C00, 0x3FC0}) + Bytes<double>({0.25}) +
          Bytes<int64_t>({-40})));
  EXPECT_TRUE(Same(checkpoint, {{{"half", {{4}, {-2.5F, 0x1p-24F, 65504, INFINITY}}},
                                 {"brain", {{1}, {1.5F}}},
                                 {"double", {{1}, {0.25F}}},
                                 {"count", {{}, {-40}}}},
                                {{"format", "pt"}}}));
  EXPECT_BAD_INPUT(
      Read(Safetensors(R"({"q":{"dtype":"F8_E4M3","shape":[1],"data_offsets":[0,1]}})", "x")),
      "'q'", "F8_E4M3");
}

TEST_F(CheckpointTest, AFailedWriteKeepsTheOldFileAndLeavesNoOther) {
  const std::string before = SampleBytes();
  rlimit usual{};
  getrlimit(RLIMIT_FSIZE, &usual);
  const rlimit small{100, usual.rlim_max};
  const auto handler = std::signal(SIGXFSZ, SIG_IGN);
  setrlimit(RLIMIT_FSIZE, &small);
  const auto result = ThrowsError([&] { WriteCheckpoint(path_, Sample()); },
                                  Error::Kind::kRunFailed, {"cannot write", "step12.safetensors"});
  setrlimit(RLIMIT_FSIZE, &usual);
  std::signal(SIGXFSZ, handler);

  EXPECT_TRUE(result);
  EXPECT_EQ(FileContents(path_), before);
  EXPECT_EQ(std::distance(std::filesystem::directory_iterator(dir_.path()), {}), 1);
}

TEST_F(CheckpointTest, RefusesWhatTheFormatCannotHold) {
  EXPECT_BAD_INPUT(WriteCheckpoint(path_, {{{"\xff", {{1}, {1}}}}, {}}), "UTF-8");
  EXPECT_BAD_INPUT(WriteCheckpoint(path_, {{{"__metadata__", {{1}, {1}}}}, {}}), "rename");
  EXPECT_RUN_FAILED(WriteCheckpoint(path_, {{{"w", {{3}, {1}}}}, {}}), "'w' has shape 3");
  EXPECT_FALSE(std::filesystem::exists(path_));
}

BlobProtos SingaSample() {
  BlobProtos blobs;
  for (const char* name : {"0#w", "b"}) {
    blobs.add_version(5);
    blobs.add_name(name);
    BlobProto& blob = *blobs.add_blob();
    blob.add_shape(2);
    blob.add_shape(1);
    blob.add_data(1);
    blob.add_data(2);
  }
  return blobs;
}

TEST_F(CheckpointTest, ReadsSingasWithOrWithoutThePrefix) {
  EXPECT_TRUE(Same(Read(SingaSample().SerializeAsString(), "step5-worker0"),
                   {{{"w", {{2, 1}, {1, 2}}}, {"b", {{2, 1}, {1, 2}}}}, {}}));
  EXPECT_TRUE(Read("", "step5-worker1").tensors.empty());
}

TEST_F(CheckpointTest, RefusesSingasWhenDamaged) {
  BlobProtos blobs = SingaSample();
  const std::string good = blobs.SerializeAsString();
  for (size_t size = 0; size < good.size(); ++size) {
    EXPECT_BAD_INPUT(Read(good.substr(0, size), "start"), "cut short") << size;
  }
  blobs.mutable_blob(0)->set_shape(0, 1 << 30);
  EXPECT_BAD_INPUT(Read(blobs.SerializeAsString(), "start"), "'w' has shape 1073741824x1");
}

TEST_F(CheckpointTest, ReadsAFileThatSingaWrote) {
  const std::filesystem::path path = SharedDir() / "singa/golden/mlp-adam/start.checkpoint";
  if (!std::filesystem::exists(path)) GTEST_SKIP() << "no " << path;
  const Checkpoint checkpoint = ReadCheckpoint(path);
  const std::string job = FileContents(path.parent_path() / "job.conf");
  EXPECT_GE(checkpoint.tensors.size(), 2);
  for (const auto& [name, tensor] : checkpoint.tensors) {
    EXPECT_NE(job.find('"' + name + '"'), std::string::npos) << name;
  }
}

}  // namespace
}  // namespace lionet
