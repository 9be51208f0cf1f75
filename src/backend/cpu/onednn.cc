#include "backend/cpu/onednn.h"

#ifdef HAVE_DNNL

#include <omp.h>

#include <oneapi/dnnl/dnnl.hpp>
#include <tuple>
#include <unordered_map>
#include <utility>

#include "backend/cpu/axes.h"
#include "base/fail.h"

namespace lionet::cpu {
namespace {

using Description = dnnl::memory::desc;
constexpr auto kFloat = dnnl::memory::data_type::f32;
constexpr auto kDirect = dnnl::algorithm::convolution_direct;

// While it lives, oneDNN's parallel regions run on the team, with denormals flushed.
class LendTeam {
 public:
  explicit LendTeam(Team team) : saved_threads_(omp_get_max_threads()) {
    Team::NoteForeignRegion();
    omp_set_num_threads(team.threads());
#pragma omp parallel
    SavedMode() = FlushDenormals::Begin();
  }
  LendTeam(const LendTeam&) = delete;
  LendTeam& operator=(const LendTeam&) = delete;
  ~LendTeam() {
#pragma omp parallel
    if (const auto mode = std::exchange(SavedMode(), {})) FlushDenormals::Restore(*mode);
    omp_set_num_threads(saved_threads_);
  }

 private:
  // Empty in a thread that OpenMP replaced meanwhile, which inherited the caller's mode.
  static std::optional<uintptr_t>& SavedMode() {
    thread_local std::optional<uintptr_t> mode;
    return mode;
  }

  int saved_threads_;
};

// oneDNN lists the channels before the spatial axes, wherever they lie in memory.
Description ChannelsLast(const Shape& shape, std::ptrdiff_t leading_axes) {
  Axes axes = DenseAxes(shape);
  std::rotate(axes.begin() + leading_axes, axes.end() - 1, axes.end());
  dnnl::memory::dims sizes;
  dnnl::memory::dims strides;
  for (const Axis& axis : axes) {
    sizes.push_back(axis.size);
    strides.push_back(axis.stride);
  }
  return {sizes, kFloat, strides};
}

// The one difference between oneDNN 2 and 3 that matters here. `hint` is empty or the forward
// description. The result is null if oneDNN cannot do the job.
template <typename Primitive, typename... Hint>
typename Primitive::primitive_desc Describe(const dnnl::engine& engine, const auto& settings,
                                            const Hint&... hint) {
  dnnl::primitive_attr attributes;
  attributes.set_scratchpad_mode(dnnl::scratchpad_mode::user);
  return std::apply(
      [&](const auto&... each) -> typename Primitive::primitive_desc {
#if DNNL_VERSION_MAJOR >= 3
        return {engine, each..., hint..., attributes, true};
#else
        return {typename Primitive::desc(each...), attributes, engine, hint..., true};
#endif
      },
      settings);
}

// Runs a primitive on our buffers. Images are used where they lie. The filters are reordered
// through the scratch, before the primitive or, if it writes them, after it.
class Convolution {
 public:
  // `roles` names the inputs, then the output.
  Convolution(const dnnl::primitive_desc& description, const Description& filters,
              std::vector<int> roles, Team team)
      : team_(team),
        roles_(std::move(roles)),
        stream_(description.get_engine()),
        primitive_(description.get()),
        writes_filters_(roles_.back() == DNNL_ARG_DIFF_WEIGHTS),
        filters_role_(writes_filters_ ? DNNL_ARG_DIFF_WEIGHTS : DNNL_ARG_WEIGHTS),
        filters_(filters, description.get_engine(), nullptr) {
    const auto add = [&](int role) {
      const Description layout = description.query_md(dnnl::query::exec_arg_md, role);
      memory_[role] = {layout, description.get_engine(), nullptr};
      return RoundUp<uint64_t>(layout.get_size(), kAlignment);
    };
    for (const int role : roles_) add(role);
    filter_bytes_ = add(filters_role_);
    scratch_bytes_ = filter_bytes_ + add(DNNL_ARG_SCRATCHPAD);
    const dnnl::memory& reordered = memory_[filters_role_];
    reorder_ =
        writes_filters_ ? dnnl::reorder(reordered, filters_) : dnnl::reorder(filters_, reordered);
  }

  int64_t scratch_floats() const { return static_cast<int64_t>(scratch_bytes_ / sizeof(float)); }

  void operator()(const Arguments& arguments) {
    const LendTeam lend(team_);
    for (size_t i = 0; i < roles_.size(); ++i) {
      const Buffer& buffer = i + 1 < roles_.size() ? arguments.inputs[i] : arguments.outputs[0];
      (roles_[i] == filters_role_ ? filters_ : memory_[roles_[i]]).set_data_handle(Data(buffer));
    }
    dnnl::memory& reordered = memory_[filters_role_];
    reordered.set_data_handle(Data(arguments.scratch));
    memory_[DNNL_ARG_SCRATCHPAD].set_data_handle(Data<std::byte>(arguments.scratch) +
                                                 filter_bytes_);
    if (!writes_filters_) reorder_.execute(stream_, filters_, reordered);
    primitive_.execute(stream_, memory_);
    if (writes_filters_) reorder_.execute(stream_, reordered, filters_);
    stream_.wait();
  }

 private:
  Team team_;
  std::vector<int> roles_;
  dnnl::stream stream_;
  dnnl::primitive primitive_;
  bool writes_filters_;
  int filters_role_;
  dnnl::memory filters_;  // In our layout.
  dnnl::reorder reorder_;
  std::unordered_map<int, dnnl::memory> memory_;
  uint64_t filter_bytes_ = 0;
  uint64_t scratch_bytes_ = 0;
};

}  // namespace

std::optional<Routine> PlanOneDnn(const op::Conv& conv, const Shape& x, const Shape& y,
                                  const Signature& signature, Team team) {
  const LendTeam lend(team);  // Primitives are laid out for the number of threads at hand.
  const dnnl::engine engine(dnnl::engine::kind::cpu, 0);
  const Window& window = conv.window;
  Shape w = {y.back() / conv.groups, x.back() / conv.groups};
  if (conv.groups > 1) w.insert(w.begin(), conv.groups);
  const auto leading_axes = std::ssize(w) - 1;
  Shape stored = w;
  stored.insert(stored.end() - 1, window.size.begin(), window.size.end());
  w.insert(w.end(), window.size.begin(), window.size.end());
  Shape gaps = window.dilation;
  for (int64_t& gap : gaps) --gap;

  const bool has_bias = signature.inputs.size() == 3;
  const auto operands =
      std::tuple(ChannelsLast(x, 1), Description(w, kFloat, dnnl::memory::format_tag::any));
  const auto bias = std::tuple(has_bias ? ChannelsLast({y.back()}, 0) : Description());
  const auto rest = std::tuple(ChannelsLast(y, 1), window.stride, gaps, window.pad, window.pad_end);
  const auto forward = Describe<dnnl::convolution_forward>(
      engine,
      std::tuple_cat(std::tuple(dnnl::prop_kind::forward_training, kDirect), operands, bias, rest));
  if (!forward) return {};

  const auto plan = [&](const dnnl::primitive_desc& description,
                        const std::vector<int>& roles) -> std::optional<Routine> {
    if (!description) return {};
    const std::string name = description.impl_info_str();
    if (!name.starts_with("jit") && !name.starts_with("br")) return {};
    const Convolution convolution(description, ChannelsLast(stored, leading_axes), roles, team);
    return Routine{convolution, convolution.scratch_floats(), "oneDNN " + name};
  };
  const auto backward = std::tuple_cat(std::tuple(kDirect), operands, rest);
  if (std::holds_alternative<op::ConvGradInput>(signature.op)) {
    return plan(Describe<dnnl::convolution_backward_data>(engine, backward, forward),
                {DNNL_ARG_DIFF_DST, DNNL_ARG_WEIGHTS, DNNL_ARG_DIFF_SRC});
  }
  if (std::holds_alternative<op::ConvGradWeight>(signature.op)) {
    return plan(Describe<dnnl::convolution_backward_weights>(engine, backward, forward),
                {DNNL_ARG_DIFF_DST, DNNL_ARG_SRC, DNNL_ARG_DIFF_WEIGHTS});
  }
  if (has_bias) return plan(forward, {DNNL_ARG_SRC, DNNL_ARG_WEIGHTS, DNNL_ARG_BIAS, DNNL_ARG_DST});
  return plan(forward, {DNNL_ARG_SRC, DNNL_ARG_WEIGHTS, DNNL_ARG_DST});
}

std::string OneDnnVersion() {
  const dnnl_version_t* version = dnnl_version();
  return fmt::format("{}.{}.{}", version->major, version->minor, version->patch);
}

}  // namespace lionet::cpu

#else

namespace lionet::cpu {

std::optional<Routine> PlanOneDnn(const op::Conv& /*conv*/, const Shape& /*x*/, const Shape& /*y*/,
                                  const Signature& /*signature*/, Team /*team*/) {
  return {};
}

std::string OneDnnVersion() { return "not in this build"; }

}  // namespace lionet::cpu

#endif
