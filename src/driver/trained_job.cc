#include "driver/trained_job.h"

#include <google/protobuf/text_format.h>

#include <algorithm>
#include <iterator>
#include <map>
#include <set>
#include <span>

#include "base/fail.h"
#include "base/text.h"
#include "data/pins.h"
#include "data/schema_inference.h"
#include "job/excerpt.h"
#include "job/findings.h"
#include "job/parse/blocks.h"
#include "job/phases.h"
#include "launch/console.h"

namespace lionet {
namespace {

namespace fs = std::filesystem;
using google::protobuf::FieldDescriptor;
using ProtoMessage = google::protobuf::Message;
using Names = std::span<const char* const>;
using Changes = std::vector<std::string>;

// The settings of an input that shape what the net sees.
constexpr const char* kScaling[] = {"mean_value", "std_value",    "mean_file",
                                    "std_file",   "channel_mean", "channel_std"};
constexpr const char* kGeometry[] = {"shape",         "resize",           "stretch",
                                     "bicubic",       "crop_rounds_down", "grey_as_rgb",
                                     "padding_index", "window",           "horizon"};
constexpr const char* kColumns[] = {
    "label_column", "target_column", "column",        "ignore_column", "category_column",
    "standardize",  "fill_value",    "hold_out",      "text_column",   "test_hold_out",
    "multi_label",  "date_column",   "max_one_hot",   "embedding_dim", "image_column",
    "mask_value",   "ignore_label",  "series_column", "time_column",   "group_column"};

// The settings of other layers that do not change what they compute in an evaluation.
constexpr const char* kIncidental[] = {"include",
                                       "exclude",
                                       "frozen",
                                       "partition_dim",
                                       "dropout_conf",
                                       "softmaxloss_conf",
                                       "argsort_conf",
                                       "store_conf",
                                       "sigmoidloss_conf",
                                       "euclideanloss_conf",
                                       "regressionloss_conf"};

void CopyFields(const ProtoMessage& from, Names names, ProtoMessage& to) {
  const std::unique_ptr<ProtoMessage> copy(from.New());
  copy->CopyFrom(from);
  std::vector<const FieldDescriptor*> fields;
  for (const char* name : names) fields.push_back(to.GetDescriptor()->FindFieldByName(name));
  to.GetReflection()->SwapFields(copy.get(), &to, fields);
}

std::string ValueText(const ProtoMessage& message, const FieldDescriptor& field) {
  google::protobuf::TextFormat::Printer printer;
  printer.SetSingleLineMode(true);
  const int count = field.is_repeated() ? message.GetReflection()->FieldSize(message, &field) : 1;
  std::vector<std::string> values(static_cast<size_t>(count));
  for (int i = 0; i < count; ++i) {
    printer.PrintFieldValueToString(message, &field, field.is_repeated() ? i : -1, &values[i]);
  }
  return field.is_repeated() ? "[" + Join(values) + "]" : values.front();
}

// A setting that is left out equals its default.
void AddChanges(const std::string& subject, const ProtoMessage& then, const ProtoMessage& now,
                Changes& changes) {
  const auto& reflection = *now.GetReflection();
  std::vector<const FieldDescriptor*> fields;
  std::vector<const FieldDescriptor*> more;
  reflection.ListFields(then, &fields);
  reflection.ListFields(now, &more);
  std::ranges::copy_if(more, std::back_inserter(fields), [&](const FieldDescriptor* field) {
    return field->is_repeated() ? reflection.FieldSize(then, field) == 0
                                : !reflection.HasField(then, field);
  });
  for (const FieldDescriptor* field : fields) {
    if (field->message_type() != nullptr && !field->is_repeated()) {
      AddChanges(subject, reflection.GetMessage(then, field), reflection.GetMessage(now, field),
                 changes);
    } else if (ValueText(then, *field) != ValueText(now, *field)) {
      const auto shown = [&](const ProtoMessage& message) {
        const bool is_set = field->is_repeated() || reflection.HasField(message, field);
        return is_set ? Excerpt(ValueText(message, *field)) : "unset";
      };
      changes.push_back(
          fmt::format("{}`{}` was {} and is {}", subject, field->name(), shown(then), shown(now)));
    }
  }
}

std::string Subject(const LayerProto& layer) { return fmt::format("in '{}', ", layer.name()); }

// All that decides what a layer computes from its sources.
LayerProto Definition(LayerProto layer) {
  CopyFields(LayerProto(), kIncidental, layer);
  if (layer.has_onnx_conf()) {
    layer.mutable_onnx_conf()->clear_facts();
    layer.mutable_onnx_conf()->clear_batch_statistics();
    layer.clear_param();  // Its blocks do not name its parameters.
  }
  auto& params = *layer.mutable_param();
  for (ParamProto& param : params) {
    ParamProto names;
    if (param.has_name()) names.set_name(param.name());
    if (param.has_share_from()) names.set_share_from(param.share_from());
    param = names;
  }
  while (!params.empty() && params.rbegin()->ByteSizeLong() == 0) params.RemoveLast();
  return layer;
}

// `input`, with the preprocessing that it had in `trained`.
LayerProto TrainedInput(const JobProto& job, const LayerProto& input, const JobProto& trained) {
  LayerProto restored = input;
  const LayerProto* own = Namesake(trained, input, FirstPhase(input));
  if (!IsStoreInput(input)) return restored;
  if (own != nullptr && !IsStoreInput(*own)) own = nullptr;
  const StoreProto& given = input.store_conf();
  StoreProto& store = *restored.mutable_store_conf();
  if (own != nullptr) {
    CopyFields(own->store_conf(), kGeometry, store);
    if (given.shape().empty()) store.clear_shape();  // Schema inference fills it in.
    if (InPhase(input, kTrain)) CopyFields(own->store_conf(), kColumns, store);
  }
  if (!InPhase(input, kTrain) && std::ranges::count(job.allow(), kOtherScaling) > 0)
    return restored;
  // An evaluation may always be scaled as training was.
  for (const LayerProto* earlier : {TrainingInput(trained, input), own}) {
    if (earlier == nullptr) continue;
    CopyFields(earlier->store_conf(), kScaling, store);
    // Files may move if their numbers are pinned.
    if (earlier->store_conf().facts().has_statistics_hash()) {
      if (store.has_mean_file() && given.has_mean_file()) store.set_mean_file(given.mean_file());
      if (store.has_std_file() && given.has_std_file()) store.set_std_file(given.std_file());
    }
    Changes changes;
    AddChanges("", store, given, changes);
    if (changes.empty()) break;
  }
  return restored;
}

// Where `job` would compute something else from the same weights than `trained` did. It may leave
// out layers, and add any but a loss, as long as no trained layer reads otherwise.
Changes FindChanges(const JobProto& job, const JobProto& trained) {
  Changes changes;
  if (job.neuralnet().unroll_len() != trained.neuralnet().unroll_len()) {
    changes.push_back(fmt::format("`unroll_len` was {} and is {}", trained.neuralnet().unroll_len(),
                                  job.neuralnet().unroll_len()));
  }
  // A new adapter starts as its base, but a trained one needs its scale.
  if (trained.neuralnet().has_lora()) {
    LoraProto then = trained.neuralnet().lora();
    then.set_dropout_ratio(job.neuralnet().lora().dropout_ratio());
    AddChanges("in `lora`, ", then, job.neuralnet().lora(), changes);
  }
  std::multimap<std::string, const LayerProto*> earlier;
  for (const LayerProto& layer : trained.neuralnet().layer()) earlier.emplace(layer.name(), &layer);
  for (const LayerProto& layer : job.neuralnet().layer()) {
    if (IsInput(layer)) {
      AddChanges(Subject(layer), TrainedInput(job, layer, trained), layer, changes);
      continue;
    }
    std::optional<Changes> fewest;  // Phases may have layers of one name.
    for (auto [entry, end] = earlier.equal_range(layer.name()); entry != end; ++entry) {
      LayerProto then = Definition(*entry->second);
      LayerProto now = Definition(layer);
      // The data may be left to tell the number of classes, and a new phase has its own input.
      if (!now.innerproduct_conf().has_num_output()) {
        then.mutable_innerproduct_conf()->clear_num_output();
      }
      if (!now.convolution_conf().has_num_filters()) {
        then.mutable_convolution_conf()->clear_num_filters();
      }
      if (!now.attention_conf().has_padding_at_end()) {  // It is pinned.
        then.mutable_attention_conf()->clear_padding_at_end();
      }
      if (!InPhase(layer, kTrain) && Namesake(trained, layer, FirstPhase(layer)) == nullptr) {
        *now.mutable_srclayers() = then.srclayers();
      }
      Changes own;
      AddChanges(Subject(layer), then, now, own);
      if (!fewest || own.size() < fewest->size()) fewest = own;
    }
    if (!fewest && TraitsOf(layer).role == Role::kLoss) {
      fewest = {fmt::format("the loss '{}' is new", layer.name())};
    }
    if (fewest) changes.insert(changes.end(), fewest->begin(), fewest->end());
  }
  std::set<std::string> seen;
  std::erase_if(changes, [&](const std::string& change) { return !seen.insert(change).second; });
  return changes;
}

std::string Summary(Changes changes) {
  constexpr size_t kMost = 4;
  const size_t count = changes.size();
  changes.resize(std::min(count, kMost));
  return Join(changes, "; ") + (count > kMost ? fmt::format("; and {} more", count - kMost) : "");
}

// The constants of a --set are of no use to a job whose blocks are written out.
Job WithOverrides(JobProto content, const JobSource& given) {
  JobSource source = JobFrom(std::move(content), given).source();
  Bindings constants;
  for (const std::string& patch : given.patches) {
    source.patches.push_back(ExpandPatch({"--set", false}, patch, constants));
  }
  return Job(std::move(source));
}

// The trained layers on `job`'s inputs, with `job`'s --set over them. Nothing if they do not fit.
std::optional<Job> Restored(const Job& job, const JobProto& trained) {
  JobProto content = job.proto();
  NetProto& net = *content.mutable_neuralnet() = trained.neuralnet();
  net.clear_layer();
  for (const LayerProto& layer : job.proto().neuralnet().layer()) {
    if (IsInput(layer)) *net.add_layer() = TrainedInput(job.proto(), layer, trained);
  }
  for (const LayerProto& layer : trained.neuralnet().layer()) {
    if (!IsInput(layer)) *net.add_layer() = layer;
  }
  try {
    return WithOverrides(std::move(content), job.source());
  } catch (const Error&) {
    return std::nullopt;
  }
}

std::vector<std::string> TrainingPaths(const JobProto& job) {
  std::vector<std::string> paths;
  for (const LayerProto& layer : job.neuralnet().layer()) {
    if (!IsInput(layer) || !InPhase(layer, kTrain)) continue;
    paths.push_back(layer.store_conf().path());
  }
  return paths;
}

// What tells that another job than this one wrote the checkpoint, or "".
std::string OtherAuthor(const Job& job, const JobProto& trained) {
  const fs::path file = fs::path(trained.facts().job_file()).filename();
  if (!file.empty() && file != fs::path(job.source().path).filename()) return file.string();
  return trained.name() == job.proto().name() ? "" : fmt::format("'{}'", Excerpt(trained.name()));
}

// Two job files of one `name` share a workspace, which neither need mean.
void CheckOwnWorkspace(const Job& job, const Saved& saved, const JobProto& trained) {
  const std::string author = OtherAuthor(job, trained);
  const std::vector<std::string> paths = TrainingPaths(job.proto());
  if (author.empty() || paths.empty() || paths == TrainingPaths(trained)) return;
  throw BadInput(
      "the workspace {} belongs to another job, {}, which was trained on other data than {} names. "
      "Give this job another `name` or, if that model is meant, --checkpoint {}",
      job.workspace().string(), author, job.source().path, saved.path.string());
}

// How the job's file, apart from any --set, departs from what was trained.
struct Departure {
  Changes changes;
  std::optional<Job> restored{};
};

Departure FindDeparture(const Job& job, const Saved& saved, bool chosen) {
  if (!saved.WrittenBy()) return {};
  const JobProto& trained = *saved.WrittenBy();
  if (!chosen) CheckOwnWorkspace(job, saved, trained);
  Changes changes = FindChanges(job.proto(), trained);
  if (changes.empty()) return {};
  std::optional<Job> restored = Restored(job, trained);
  if (restored) changes = FindChanges(job.proto(), restored->proto());
  return {std::move(changes), std::move(restored)};
}

// Looks for each file that the settings name in the first of `folders` that has it.
void Relocate(const std::vector<fs::path>& folders, ProtoMessage& settings) {
  const auto found = [&](const std::string& path) {
    for (const fs::path& folder : folders) {
      if (std::error_code absent; path.empty() || !fs::exists(folder / path, absent)) continue;
      return fs::proximate(folder / path).string();
    }
    return path;
  };
  const auto& reflection = *settings.GetReflection();
  std::vector<const FieldDescriptor*> fields;
  reflection.ListFields(settings, &fields);
  for (const FieldDescriptor* field : fields) {
    if (field->is_extension() ||
        !(field->name().ends_with("path") || field->name().ends_with("_file")))
      continue;
    if (!field->is_repeated()) {
      reflection.SetString(&settings, field, found(reflection.GetString(settings, field)));
      continue;
    }
    for (int i = 0; i < reflection.FieldSize(settings, field); ++i) {
      reflection.SetRepeatedString(&settings, field, i,
                                   found(reflection.GetRepeatedString(settings, field, i)));
    }
  }
}

}  // namespace

Job JobFrom(JobProto content, JobSource like) {
  google::protobuf::TextFormat::PrintToString(WithoutFacts(std::move(content)), &like.text);
  like.is_written_out = true;
  like.patches.clear();
  like.findings.clear();
  return Job(std::move(like));
}

Job RecordedJob(const Saved& saved, const fs::path& workspace, JobSource given) {
  std::optional<JobProto> content = saved.WrittenBy();
  if (!content) {
    throw BadInput("{0} has weights, but records no job. Give the job file, and --checkpoint {0}",
                   saved.path.string());
  }
  const std::vector<fs::path> folders = {workspace / content->facts().working_directory(),
                                         (workspace / content->facts().job_file()).parent_path()};
  for (LayerProto& layer : *content->mutable_neuralnet()->mutable_layer()) {
    if (IsStoreInput(layer)) Relocate(folders, *layer.mutable_store_conf());
  }
  Relocate(folders, *content);
  content->clear_checkpoint_path();
  given.workspace = workspace.string();
  return WithOverrides(*std::move(content), given);
}

Job AsTrained(Job job, const Saved& saved, bool chosen) {
  auto [changes, restored] = FindDeparture(job, saved, chosen);
  if (changes.empty()) return job;
  const std::string author = OtherAuthor(job, *saved.WrittenBy());
  if (!restored || !author.empty()) {
    throw BadInput(
        "{0} is of another net than {1}{2}: {3}. To use that model as it was trained, give {0} in "
        "place of the job",
        saved.path.string(), job.source().path,
        author.empty() ? "" : ", as the job " + author + " trained it", Summary(changes));
  }
  PrintLine(fmt::format("Using the net as it was trained, from which {} differs: {}",
                        job.source().path, Summary(changes)));
  return *std::move(restored);
}

Job AsStartedFrom(Job job, const Saved& parent) {
  const JobProto trained = parent.WrittenBy().value_or(job.proto());
  if (job.proto().checkpoint_path_size() == 1 && OtherAuthor(job, trained).empty()) {
    return AsTrained(std::move(job), parent, true);
  }
  for (const LayerProto& input : job.proto().neuralnet().layer()) {
    if (!IsStoreInput(input) || TrainingInput(trained, input) == nullptr) continue;
    StoreProto then = input.store_conf();
    CopyFields(TrainedInput(job.proto(), input, trained).store_conf(), kScaling, then);
    Changes changes;
    AddChanges(Subject(input), then, input.store_conf(), changes);
    if (changes.empty()) continue;
    job.RefuseUnlessAllowed(kOtherScaling,
                            fmt::format("{}: {} was trained on input of another scale: {}",
                                        job.Where(input), parent.path.string(), Summary(changes)));
  }
  return job;
}

void CheckTrainsOn(const Job& job, const Saved& saved, bool chosen) {
  const Changes changes = FindDeparture(job, saved, chosen).changes;
  if (changes.empty()) return;
  throw BadInput(
      "{} was trained with another net or preprocessing than {} has: {}. Give those settings as "
      "they were; to go on with a change, give it by --set; to start a new job from these weights, "
      "use `checkpoint_path`",
      saved.path.string(), job.source().path, Summary(changes));
}

}  // namespace lionet
