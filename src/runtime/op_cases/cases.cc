#include "runtime/op_cases/cases.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/dtype.h"
#include "lionet/random.h"
#include "runtime/op_cases/list.h"

namespace lionet {
namespace {

// A member with one entry applies to every axis; `pad_end` is by default `pad`.
Window MakeWindow(const Shape& size, const Shape& stride = {1}, const Shape& pad = {0},
                  const Shape& pad_end = {}, const Shape& dilation = {1}) {
  const auto each = [&](const Shape& s) { return s.size() == 1 ? Shape(size.size(), s[0]) : s; };
  return {size, each(stride), each(pad), each(pad_end.empty() ? pad : pad_end), each(dilation)};
}

class OtherCases : public CaseList {
 public:
  // A case's inputs follow from its place here, so new cases go last.
  OtherCases() {
    AddCopies();
    AddResamplings();
    AddProducts();
    AddConvolutions();
    AddPoolings();
    AddNorms();
    AddAttentions();
    AddScores();
    AddAttentionVariants();
    AddLanguageModelOps();
    AddPackedReads();
    AddDepthwiseTiles();
  }

 private:
  void AddCopies() {
    Add("odd", kTinyUnaligned, op::Sum{}, {Floats({3, 37, 5})});
    Add("of_one", kLarge, op::Sum{}, {Floats({7, 1, 12})});
    Add("to_scalar", kLarge, op::Sum{}, {Floats({1, 200003, 1}, 0, 1)});
    Add("rows", kLargeUnaligned, op::Sum{}, {Floats({131, 1009, 1})});
    Add("columns", kLarge, op::Sum{}, {Floats({1, 9001, 20})});
    Add("wide", kLarge, op::Sum{}, {Floats({2, 64, 2500})});

    Add("five_axes", kTinyUnaligned, op::Transpose{{3, 0, 4, 2, 1}}, {Floats({2, 3, 1, 5, 7})});
    Add("channels_first", kLarge, op::Transpose{{0, 3, 1, 2}}, {Floats({19, 7, 9, 50})});
    Add("matrix", kLargeUnaligned, op::Transpose{{1, 0}}, {Floats({257, 331})});
    Add("whole_rows", kLarge, op::Transpose{{1, 0, 2}}, {Floats({31, 17, 64})});

    Add("middle", kTinyUnaligned, op::Slice{2, 3}, {Floats({3, 7, 5})});
    Add("end", kLarge, op::Slice{101, 202}, {Floats({130, 303, 4})});
    Add("three", kTinyUnaligned, op::Concat{},
        {Floats({3, 2, 5}), Floats({3, 1, 5}), Floats({3, 7, 5})});
    std::vector<CaseInput> pieces;
    for (int64_t count = 1; count <= 40; ++count) pieces.push_back(Floats({23, count % 3 + 1, 48}));
    Add("forty", kLarge, op::Concat{}, pieces);

    Add("outside_the_table", kTinyUnaligned, op::Gather{}, {Floats({5, 3}), Integers({23}, -2, 7)});
    Add("embedding", kLarge, op::Gather{}, {Floats({101, 128}), Integers({1009}, 0, 101)});
    Add("outside_the_table", kTinyUnaligned, op::GatherGrad{11},
        {Floats({23, 3}), Integers({23}, -2, 13)});
    Add("words", kLarge, op::GatherGrad{5003}, {Floats({307, 12}), Integers({307}, 4900, 5010)});
    Add("embedding", kLarge, op::GatherGrad{101}, {Floats({1009, 128}), Integers({1009}, 0, 97)});

    const CaseInput repeated = Integers({13}, -1, 6);
    Add("repeated_rows", kTiny, op::Gather{}, {Floats({5, 4}), repeated});
    Add("repeated_rows", kTiny, op::GatherGrad{5}, {Floats({13, 4}), repeated});

    Add("corners", kTinyUnaligned, op::Crop{3, 5},
        {Floats({3, 2, 5, 8}), Listed({{3, 3}, DType::kInt32}, {0, 0, 0, 2, 3, 1, 1, 3, 0})});
    Add("images", kLarge, op::Crop{28, 28}, {Floats({33, 3, 32, 32}), Integers({33, 3}, 0, 5)});
  }

  void AddResamplings() {
    // Taps of weight 0 lie past the end, and on the infinity.
    Add("taps_left_out", kTinyUnaligned, op::Resample{},
        {Listed({{2, 4, 3}}, {1, -2, 3, 0.5, 7, -1, kInfinity, 2, 2, 4, -3, 0.25}),
         Listed({{5}, DType::kInt32}, {0, 1, 3, 3, 0}),
         Listed({{5, 3}}, {0.25, 0.75, 0, 0.5, 0, -2, 1, 0, 0, 0, 0, 0, 0, 1, 0})});
    Add("enlarging", kLarge, op::Resample{},
        {Floats({27, 14, 40}), Integers({29}, 0, 13), Floats({29, 2})});
    Add("shrinking_colour", kLargeUnaligned, op::Resample{},
        {Floats({300, 67, 3}), Integers({11}, 0, 61), Floats({11, 7})});
  }

  // `sizes` is {M, K, N}, or {batch, M, K, N}; `transposed` is as in BLAS: "NT" transposes b.
  void AddProduct(const std::string& name, Form form, const Shape& sizes,
                  std::string_view transposed, const Shape& bias = {}) {
    const op::MatMul product = {transposed[0] == 'T', transposed[1] == 'T'};
    const size_t m = sizes.size() - 3;
    const auto operand = [&](size_t rows, bool transpose) {
      Shape shape = {sizes[rows + (transpose ? 1 : 0)], sizes[rows + (transpose ? 0 : 1)]};
      if (m == 1) shape.insert(shape.begin(), sizes[0]);
      return Floats(shape);
    };
    std::vector<CaseInput> inputs = {operand(m, product.transpose_a),
                                     operand(m + 1, product.transpose_b)};
    if (!bias.empty()) inputs.push_back(Floats(bias));
    Add(name + "_" + std::string(transposed), form, product, inputs);
  }

  void AddProducts() {
    AddProduct("odd", kTinyUnaligned, {7, 19, 5}, "NN");
    AddProduct("bias", kTiny, {8, 12, 20}, "NT", {20});
    AddProduct("outer", kTiny, {5, 1, 3}, "TN");
    AddProduct("batch_and_bias", kTinyUnaligned, {3, 2, 5, 7}, "TT", {7});
    AddProduct("layer", kLarge, {64, 800, 500}, "NT", {500});
    AddProduct("tiles", kLarge, {384, 96, 512}, "NN");
    AddProduct("deep", kLarge, {20, 9001, 28}, "TN");
    AddProduct("primes", kLargeUnaligned, {131, 257, 193}, "TT", {193});
    AddProduct("batch", kLargeHalfAligned, {6, 65, 32, 68}, "NT", {68});
    AddProduct("vector", kLarge, {757, 1031, 1}, "NN");
    AddProduct("addend", kTinyUnaligned, {2, 7, 19, 5}, "NT", {2, 7, 5});
    AddProduct("addend", kLarge, {136, 72, 200}, "NN", {136, 200});
    AddProduct("deep_addend", kLarge, {24, 9000, 32}, "TN", {24, 32});
    AddProduct("dot", kLarge, {1, 50021, 1}, "NN", {1});
  }

  // The forward op and both gradients.
  void AddConvolution(const std::string& name, Form form, const Shape& x, int64_t filters,
                      const op::Conv& conv, bool bias) {
    Shape w = conv.window.size;
    w.insert(w.begin(), filters);
    w.push_back(x.back() / conv.groups);
    const Shape y = OutputTypes(conv, {{x}, {w}})[0].shape;
    std::vector<CaseInput> inputs = {Floats(x), Floats(w)};
    if (bias) inputs.push_back(Floats({filters}));
    Add(name, form, conv, inputs);
    Add(name, form, op::ConvGradInput{conv, x}, {Floats(y), Floats(w)});
    Add(name, form, op::ConvGradWeight{conv}, {Floats(y), Floats(x)});
  }

  void AddConvolutions() {
    AddConvolution("groups_dilated_lopsided", kTinyUnaligned, {2, 7, 6, 6}, 4,
                   {MakeWindow({3, 2}, {2, 1}, {1, 0}, {2, 1}, {1, 2}), 2}, true);
    AddConvolution("line_stride_past_kernel", kTiny, {3, 13, 4}, 8, {MakeWindow({2}, {3}, {1})},
                   false);
    AddConvolution("volume_depthwise", kTiny, {1, 3, 4, 5, 3}, 3,
                   {MakeWindow({2, 3, 1}, {1, 1, 2}, {0, 1, 0}), 3}, true);
    AddConvolution("one_channel", kLarge, {16, 28, 28, 1}, 20, {MakeWindow({5, 5})}, true);
    AddConvolution("padded_3x3", kLarge, {5, 14, 15, 32}, 96, {MakeWindow({3, 3}, {1}, {1})}, true);
    AddConvolution("padded_5x5", kLarge, {3, 11, 12, 16}, 72, {MakeWindow({5, 5}, {1}, {2})}, true);
    AddConvolution("colour", kLargeUnaligned, {7, 15, 15, 3}, 37, {MakeWindow({5, 5}, {1}, {2})},
                   false);
    AddConvolution("pointwise_strided", kLargeHalfAligned, {4, 9, 10, 136}, 72,
                   {MakeWindow({1, 1}, {2})}, false);
    AddConvolution("pointwise", kLarge, {2, 5, 6, 264}, 256, {MakeWindow({1, 1})}, true);
    AddConvolution("depthwise_twice", kLarge, {6, 17, 16, 24}, 48,
                   {MakeWindow({3, 3}, {2}, {0}, {1}), 24}, true);
    AddConvolution("volume_groups", kLarge, {2, 7, 9, 8, 16}, 24,
                   {MakeWindow({3, 2, 3}, {1, 2, 1}, {1, 2, 2}, {}, {1, 1, 2}), 2}, true);
  }

  void AddDepthwiseTiles() {
    AddConvolution("depthwise_lopsided", kTinyUnaligned, {2, 7, 9, 3}, 3,
                   {MakeWindow({3, 2}, {2, 3}, {0, 2}, {2, 1}, {1, 2}), 3}, true);
    AddConvolution("depthwise_line", kTiny, {3, 13, 4}, 4, {MakeWindow({4}, {1}, {3}), 4}, false);
    AddConvolution("depthwise_7x7", kLarge, {5, 15, 14, 40}, 40, {MakeWindow({7, 7}, {1}, {3}), 40},
                   true);
    AddConvolution("depthwise_strided", kLarge, {9, 17, 16, 24}, 24,
                   {MakeWindow({3, 3}, {2}, {1}), 24}, false);
  }

  void AddLanguageModelOps() {
    Add("rms_odd", kTinyUnaligned, op::LayerNorm{0.1F, false},
        {Floats({5, 19}, -1, 3), Floats({19}, -2, 2), Floats({19})});
    Add("rms_many_rows", kLarge, op::LayerNorm{1e-6F, false},
        {Floats({515, 96}, -1, 3), Floats({96}, -2, 2), Floats({96})});
    Add("odd", kTinyUnaligned, op::Rotate{},
        {Floats({2, 3, 5, 6}), Floats({3, 3}), Floats({3, 3})});
    Add("backwards", kLarge, op::Rotate{true},
        {Floats({3, 67, 9, 64}), Floats({67, 32}), Floats({67, 32})});
    // As a language model's packed documents are.
    AddBothWays("packed_documents", kLarge, {.scale = 0.125F, .causal = true, .has_segments = true},
                {Floats({2, 256, 2, 64}), Floats({2, 256, 1, 64}), Floats({2, 256, 1, 64}),
                 Listed({{2, 256}, DType::kInt32}, {0, 0, 0, 0, 1, 2, 2, 3}, 37)});
  }

  CaseInput Bfloat16s(const Shape& shape) {
    return {{shape, DType::kBfloat16}, [exact = Floats(shape, -9, 9).value](int64_t i) {
              return static_cast<float>(Bfloat16(static_cast<float>(exact(i))));
            }};
  }

  // Numbers that blocks hold exactly: each block has a scale of its own, and starts with minus
  // that.
  CaseInput FourBits(const Shape& shape) {
    const CaseInput scales = Floats(shape, 0.01, 9);
    const CaseInput codes = Integers(shape, 0, FourBitBlock::kLevels.size());
    return {{shape, DType::kFourBit}, [=](int64_t i) {
              const auto code = i % FourBitBlock::kNumbers == 0 ? 0 : codes.value(i);
              return static_cast<float>(scales.value(i / FourBitBlock::kNumbers)) *
                     FourBitBlock::kLevels[static_cast<size_t>(code)];
            }};
  }

  void AddPackedReads() {
    Add("bfloat16_odd", kTinyUnaligned, op::Widen{}, {Bfloat16s({7, 19})});
    Add("bfloat16_matrix", kLarge, op::Widen{}, {Bfloat16s({515, 264})});
    Add("four_bit_with_a_short_block", kTinyUnaligned, op::Widen{}, {FourBits({7, 19})});
    Add("four_bit_matrix", kLarge, op::Widen{}, {FourBits({515, 264})});
    Add("bfloat16_table", kTinyUnaligned, op::Gather{}, {Bfloat16s({5, 3}), Integers({23}, -2, 7)});
    Add("bfloat16_embedding", kLarge, op::Gather{},
        {Bfloat16s({101, 128}), Integers({1009}, 0, 101)});
  }

  // The forward op and its gradient.
  void AddPooling(const std::string& name, Form form, const Shape& shape, const op::Pool& pool) {
    const bool maximum = pool.mode == PoolMode::kMax || pool.mode == PoolMode::kMaxAllTies;
    const CaseInput x = maximum ? Ties(shape) : Floats(shape);
    const Shape y = OutputTypes(pool, {x.type})[0].shape;
    // The tap and the value of the first maximum.
    const auto best = [=](int64_t output) {
      const auto [tap, cell] = std::ranges::max(RealCells(pool.window, shape, y, output), {},
                                                [&](const auto& c) { return x.value(c.second); });
      return std::pair(static_cast<double>(tap), x.value(cell));
    };
    std::vector<CaseInput> inputs = {Floats(y)};
    if (pool.mode == PoolMode::kMax) {
      inputs.push_back({{y, DType::kInt32}, [=](int64_t i) { return best(i).first; }});
    } else if (pool.mode == PoolMode::kMaxAllTies) {
      inputs.push_back(x);
      inputs.push_back({{y}, [=](int64_t i) { return best(i).second; }});
    }
    Add(name, form, pool, {x});
    Add(name, form, op::PoolGrad{pool, shape}, inputs);
  }

  void AddPoolings() {
    using enum PoolMode;
    AddPooling("max_lopsided", kTinyUnaligned, {2, 7, 6, 3},
               {MakeWindow({3, 2}, {2, 1}, {1, 0}, {2, 1}, {1, 2}), kMax});
    AddPooling("all_ties", kTiny, {2, 5, 6, 4}, {MakeWindow({3, 3}, {2}, {1}), kMaxAllTies});
    AddPooling("average_volume", kTiny, {1, 4, 5, 6, 2},
               {MakeWindow({2, 3, 2}, {1, 2, 3}, {1, 1, 0}, {0, 2, 1}, {2, 1, 1}), kAverage});
    AddPooling("average_with_padding_line", kTinyUnaligned, {3, 11, 1},
               {MakeWindow({4}, {2}, {2}, {1}), kAverageWithPadding});
    AddPooling("max_2x2", kLarge, {16, 25, 24, 20}, {MakeWindow({2, 2}, {2}), kMax});
    AddPooling("average_3x3", kLarge, {9, 16, 15, 32}, {MakeWindow({3, 3}, {2}, {1}), kAverage});
    // No cell is greater than the usual start of a search for the maximum.
    Add("max_of_minus_infinity", kLarge, op::Pool{MakeWindow({2, 2, 2}, {1}, {1}), kMax},
        {Listed({{2, 3, 3, 3, 5}}, {-kInfinity})});
  }

  void AddLrn(const std::string& name, Form form, const Shape& x, const op::Lrn& lrn) {
    Add(name, form, lrn, {Floats(x, -3, 3)});
    Add(name, form, op::LrnGrad{lrn}, {Floats(x), Floats(x, -3, 3)});
  }

  void AddLayerNorm(const std::string& name, Form form, const CaseInput& x, float epsilon) {
    const int64_t rows = x.type.shape[0];
    const int64_t width = x.type.shape[1];
    const CaseInput turned = {{{width, rows}},
                              [=](int64_t i) { return x.value(i % rows * width + i / rows); }};
    const CaseInput mean = {{{rows}}, [=](int64_t row) { return Moment(turned, row, 0, 1); }};
    const CaseInput gain = {{{rows}}, [=](int64_t row) {
                              return 1 /
                                     std::sqrt(Moment(turned, row, mean.value(row), 2) + epsilon);
                            }};
    Add(name, form, op::LayerNorm{epsilon}, {x, Floats({width}, -2, 2), Floats({width})});
    Add(name, form, op::LayerNormGrad{},
        {Floats({rows, width}), x, Floats({width}, -2, 2), mean, gain});
  }

  void AddNorms() {
    AddLrn("odd", kTinyUnaligned, {5, 7}, {5, 0.8F, 0.6F, 2});
    AddLrn("three_quarters", kLarge, {2003, 32}, {3, 0.5F, 0.75F, 1});
    AddLrn("window_past_both_ends", kLarge, {301, 3}, {9, 2, 1, 0.5F});
    Add("odd", kTinyUnaligned, op::Moments{0.1F}, {Floats({19, 5}, -1, 3)});
    Add("one_row", kLarge, op::Moments{1e-2F}, {Floats({1, 130})});
    // The mean of x^2 less the square of the mean would lose the whole variance in float32.
    Add("large_mean", kLarge, op::Moments{1e-5F}, {Floats({4099, 24}, 998, 1002)});
    // As the corners of images are: any one of them is a poor guess at the mean.
    CaseInput corners = Floats({4096, 20});
    corners.value = [noise = corners.value](int64_t i) {
      return noise(i) + (i / 20 % 128 == 0 ? 50 : 0);
    };
    Add("regular_outliers", kLarge, op::Moments{1e-5F}, {corners});
    AddLayerNorm("odd", kTinyUnaligned, Floats({5, 19}, -1, 3), 0.1F);
    AddLayerNorm("one_feature", kLarge, Floats({130, 1}), 1e-2F);
    AddLayerNorm("many_rows", kLarge, Floats({515, 96}, -3, 3), 1e-5F);
    AddLayerNorm("large_mean", kLargeUnaligned, Floats({7, 2051}, 998, 1002), 1e-5F);
  }

  // The forward op and its gradient.
  void AddBothWays(const std::string& name, Form form, const op::Attention& attention,
                   std::vector<CaseInput> inputs) {
    if (attention.dropout > 0) inputs.push_back(Counter());
    Add(name, form, attention, inputs);
    const auto [y, log_sum] = AttentionResults(cases().back());
    inputs.insert(inputs.begin(), {Floats(y.type.shape), y, log_sum});
    Add(name, form, op::AttentionGrad{attention}, inputs);
  }

  // Packed and time-major. `sizes` is {T, N, H, D}, and |qkv| is below `range`.
  void AddAttention(const std::string& name, Form form, const Shape& sizes, op::Attention attention,
                    const std::vector<double>& lengths = {}, double range = 1) {
    attention.has_lengths = !lengths.empty();
    attention.packed_key_heads = sizes[2];
    attention.time_major = true;
    std::vector<CaseInput> inputs = {
        Floats({sizes[0], sizes[1], 3 * sizes[2], sizes[3]}, -range, range)};
    if (attention.has_lengths) inputs.push_back(Listed({{sizes[1]}, DType::kInt32}, lengths));
    AddBothWays(name, form, attention, inputs);
  }

  void AddAttentions() {
    constexpr uint64_t kStream = 0x9E3779B97F4A7C15;
    AddAttention("whole", kTinyUnaligned, {5, 2, 2, 3}, {.scale = 0.6F});
    AddAttention("causal_masked_dropout", kTiny, {7, 3, 1, 4},
                 {.scale = 0.5F, .causal = true, .dropout = 0.3F, .stream = kStream}, {4, 0, 9});
    AddAttention("one_step", kLarge, {1, 5, 3, 8}, {.causal = true});
    AddAttention("causal", kLarge, {128, 2, 3, 32}, {.scale = 0.18F, .causal = true});
    AddAttention("masked", kLarge, {75, 3, 2, 64}, {.scale = 0.125F}, {75, 1, 34});
    AddAttention("causal_masked_odd", kLargeUnaligned, {67, 2, 1, 83},
                 {.scale = 0.1F, .causal = true}, {50, 67});
    AddAttention("dropout", kLarge, {70, 2, 2, 24},
                 {.scale = 0.2F, .dropout = 0.2F, .stream = kStream});
    // Without taking out each row's greatest score, the exponentials would overflow.
    AddAttention("huge_scores", kLargeHalfAligned, {37, 1, 2, 5}, {.causal = true}, {}, 9);
  }

  void AddAttentionVariants() {
    const auto integers = [](const Shape& shape, const std::vector<double>& values,
                             int64_t run = 1) {
      return Listed({shape, DType::kInt32}, values, run);
    };
    const auto apart = [&](const Shape& q, const Shape& kv, std::vector<CaseInput> more = {}) {
      more.insert(more.begin(), {Floats(q), Floats(kv), Floats(kv)});
      return more;
    };
    // An id comes back in a later run, and some queries see no key.
    AddBothWays("every_option", kTiny,
                {.scale = 0.5F,
                 .window = 3,
                 .has_lengths = true,
                 .has_segments = true,
                 .has_offset = true,
                 .has_mask = true,
                 .dropout = 0.3F,
                 .stream = 5},
                apart({2, 6, 4, 2}, {2, 9, 2, 2},
                      {integers({2}, {9, 6}), integers({2, 9}, {4, 4, 4, 1, 4, 4, 4, 4, 2, 2}),
                       integers({1}, {2}), integers({2, 9}, {1, 1, 0, 0, -1, 2, 0})}));
    AddBothWays("grouped", kLarge, {.scale = 0.125F, .causal = true, .packed_key_heads = 2},
                {Floats({2, 77, 6 + 2 * 2, 64})});
    AddBothWays("grouped_window", kLarge,
                {.scale = 0.09F, .causal = true, .window = 40, .time_major = true},
                apart({139, 2, 2, 128}, {139, 2, 1, 128}));
    AddBothWays("window_both_ways", kLarge, {.scale = 0.06F, .window = 21},
                apart({1, 91, 2, 256}, {1, 91, 1, 256}));
    AddBothWays("more_queries_than_keys", kLarge, {.scale = 0.125F, .has_lengths = true},
                apart({2, 71, 2, 64}, {2, 33, 2, 64}, {integers({2}, {33, 20})}));
    AddBothWays("padding_anywhere", kLarge, {.scale = 0.125F, .causal = true, .has_mask = true},
                apart({2, 101, 1, 64}, {2, 101, 1, 64}, {integers({2, 101}, {0, 0, 1, 0, 1}, 35)}));
    AddBothWays("segments", kLarge,
                {.scale = 0.125F,
                 .causal = true,
                 .has_segments = true,
                 .packed_key_heads = 1,
                 .time_major = true},
                {Floats({149, 2, 2 + 2, 64}), integers({2, 149}, {0, 1, 1, 1, 0, 2, 2}, 23)});
    AddBothWays("cache", kLarge, {.scale = 0.09F, .causal = true, .window = 70, .has_offset = true},
                apart({2, 3, 4, 128}, {2, 131, 2, 128}, {integers({1}, {97})}));
  }

  void AddScores() {
    Add("huge_scores", kTinyUnaligned, op::Softmax{},
        {Listed({{4, 3}},
                {1e4, 9999, -1e4, -3e4, -3e4, -30001, 0.5, -kInfinity, -1, 89, 100, 95})});
    Add("long_rows", kLarge, op::Softmax{}, {Floats({37, 5003}, -9, 9)});
    Add("one_class", kLarge, op::Softmax{}, {Floats({300, 1}, -200, 200)});
    // Some labels have a probability that is 0 in float32, and yet a finite loss.
    Add("huge_scores", kTinyUnaligned, op::SoftmaxLoss{},
        {Floats({9, 7}, -300, 300), Integers({9}, 0, 7)});
    Add("ten_classes", kLarge, op::SoftmaxLoss{},
        {Floats({1031, 10}, -5, 5), Integers({1031}, 0, 10)});
    Add("long_rows", kLarge, op::SoftmaxLoss{},
        {Floats({33, 1000}, -9, 9), Integers({33}, 0, 1000)});
    Add("smoothed", kTiny, op::SoftmaxLoss{0.1F}, {Floats({5, 19}, -9, 9), Integers({5}, 0, 19)});
    Add("impossible_class", kTiny, op::SoftmaxLoss{},
        {Listed({{2, 3}}, {0.5, -kInfinity, -1, 2, -kInfinity, 2}),
         Listed({{2}, DType::kInt32}, {0, 2})});
    Add("smoothed_vocabulary", kLarge, op::SoftmaxLoss{0.2F},
        {Floats({3, 50304}, -9, 9), Integers({3}, 0, 50304)});
    Add("ties", kTinyUnaligned, op::LabelRank{}, {Ties({13, 7}), Integers({13}, 0, 7)});
    Add("long_rows", kLarge, op::LabelRank{}, {Ties({67, 1009}), Integers({67}, 0, 1009)});
    Add("every_class_with_ties", kTinyUnaligned, op::TopK{7},
        {Listed({{5, 7}}, {1, -kInfinity, 0, 1, -2, -kInfinity, 0, 3})});
    Add("long_rows", kLarge, op::TopK{5}, {WholeInput({{67, 1009}}, NextSeed(), -900, -300)});
  }
};

}  // namespace

CaseInput UniformInput(const Shape& shape, uint64_t seed, double low, double high) {
  return {{shape}, [=](int64_t i) {
            return static_cast<float>(low + (high - low) * RandomStream(seed).Uniform(i));
          }};
}

CaseInput WholeInput(const TensorType& type, uint64_t seed, int64_t low, int64_t high) {
  return {type, [=](int64_t i) {
            const auto step = static_cast<int64_t>(RandomStream(seed).Bits(i) % (high - low));
            return static_cast<double>(low + step);
          }};
}

std::string OpCase::Title() const { return std::string(OpName(op)) + " " + name; }

Signature OpCase::MakeSignature() const {
  Signature signature = {.op = op, .inputs = {}, .outputs = {}};
  for (const CaseInput& input : inputs) signature.inputs.push_back(input.type);
  signature.outputs = OutputTypes(op, signature.inputs);
  signature.alignment = uint64_t{1} << std::countr_zero(offset | kAlignment);
  return signature;
}

std::vector<HostTensor> OpCase::MakeInputs() const {
  std::vector<HostTensor> tensors;
  for (const CaseInput& input : inputs) {
    std::vector<double> values(static_cast<size_t>(input.type.elements()));
    int64_t index = 0;
    for (double& value : values) {
      value = input.value(index++);
      if (input.type.dtype == DType::kFloat32) value = static_cast<float>(value);
    }
    tensors.push_back({input.type, std::move(values)});
  }
  return tensors;
}

const std::vector<OpCase>& OpCases() {
  static const std::vector<OpCase> kCases = [] {
    std::vector<OpCase> cases = MapCases();
    for (const std::vector<OpCase>& more : {OtherCases().cases(), SolveCases()}) {
      cases.insert(cases.end(), more.begin(), more.end());
    }
    std::ranges::stable_sort(cases, {}, [](const OpCase& entry) { return entry.op.index(); });
    return cases;
  }();
  return kCases;
}

}  // namespace lionet
