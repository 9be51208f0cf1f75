#include "job/singa/upgrade.h"

#include <google/protobuf/text_format.h>
#include <gtest/gtest.h>

#include "support/errors.h"

namespace lionet {
namespace {

constexpr const char* kSingasJob = R"(num_openblas_threads: 2
neuralnet {
  layer { type: kCharRNN char_rnn_conf { unroll_len: 4
                                         path: "a.txt" } }
  layer { name: "rows" type: kCSVInput store_conf { batchsize: 1 prefetching: true } }
  layer { type: kCudnnConv partition_id: 1 convolution_conf { num_filters: 2 }
          param { share_from: "0#w" } }
  layer { name: "vis" type: kRBMVis srclayers: ["rows", "hid"] rbm_conf { hdim: 2 } }
  layer { name: "hid" type: kRBMHid srclayers: "vis" rbm_conf { hdim: 2 } }
  layer { type: kCudnnSoftmaxLoss }
})";

Job Read(const std::string& text, const std::vector<std::string>& patches = {}) {
  JobSource source;
  source.path = "a.conf";
  source.text = text;
  source.patches = patches;
  return Job(source);
}

std::string Text(const JobProto& job) {
  std::string text;
  google::protobuf::TextFormat::PrintToString(job, &text);
  return text;
}

TEST(SingaUpgradeTest, GivesTheJobThatTheNetsOwnWordsDo) {
  // The default names are still those of SINGA's types, as checkpoints have them.
  const Job own = Read(R"(neuralnet {
    layer { name: "charrnn" type: kText store_conf {
      path: "a.txt" shape: 5 batchsize: 1 has_label: false singa_order: true } }
    layer { name: "rows" type: kInput
            store_conf { batchsize: 1 backend: "textfile" singa_order: true } }
    layer { name: "cudnnconv" type: kConvolution convolution_conf { num_filters: 2 }
            param { share_from: "w" } }
    layer { name: "vis" type: kRBMVis srclayers: "rows" rbm_conf { hdim: 2 } }
    layer { name: "hid" type: kRBMHid rbm_conf { hdim: 2 } }
    layer { name: "cudnnsoftmaxloss" type: kSoftmaxLoss } })");
  EXPECT_EQ(Text(Read(kSingasJob).proto()), Text(own.proto()));
}

TEST(SingaUpgradeTest, APatchInSingasWordsWorksBeforeAndAfter) {
  const std::string patch =
      "neuralnet { layer { name: 'charrnn' char_rnn_conf { unroll_len: 7 } } }";
  const Job before = Read(kSingasJob, {patch});
  EXPECT_EQ(before.proto().neuralnet().layer(0).store_conf().shape(0), 8);
  EXPECT_EQ(Text(Read(Text(Read(kSingasJob).proto()), {patch}).proto()), Text(before.proto()));
}

TEST(SingaUpgradeTest, MovedSettingsKeepTheirLinesAndNames) {
  const Job job = Read(kSingasJob);
  const StoreProto& store = job.proto().neuralnet().layer(0).store_conf();
  EXPECT_EQ(job.Where(store), "a.conf:3");
  EXPECT_EQ(job.Where(store, "path"), "a.conf:4");
  EXPECT_BAD_INPUT(
      Read(kSingasJob, {"neuralnet { layer { name: 'charrnn' char_rnn_conf { unroll_len: 0 } } }"}),
      "layer 'charrnn'", "unroll_len must be");
}

}  // namespace
}  // namespace lionet
