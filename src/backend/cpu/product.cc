// y is cut into blocks of columns and strips of rows. A thread takes some strips of one block and,
// for a few hundred words of the depth at a time, packs that much of b and passes its rows of a
// over it. So no thread waits for another, and b is read from L2 while a streams by.
//
// Where the micro-kernel cannot leave its sums in y, they go to a buffer of the thread's. They get
// their addend and are rounded on their way from there, while they are still in cache.
#include "backend/cpu/product.h"

#include <algorithm>
#include <limits>

#include "backend/cpu/amx.h"
#include "backend/cpu/axes.h"
#include "backend/cpu/blocks.h"
#include "backend/cpu/few_rows.h"
#include "backend/cpu/multiplier.h"
#include "backend/cpu/operand.h"

namespace lionet::cpu {
namespace {

// The most rows whose sums wait in a thread's buffer for the rest of their depth.
constexpr int64_t kMostWaitingRows = 768;
constexpr int64_t kMostBlockColumns = 1024;

// How a multiplier wants to be fed.
struct Blocking {
  int64_t most_words;    // Of the depth, in a block.
  int64_t depth_grain;   // A block's depth is a multiple of this many numbers.
  int64_t strip_rows;    // A multiple of the rows of every tile.
  int64_t pass_rows;     // These rows of a meet all the panels of a block before the next do.
  int64_t block_floats;  // What b may take of L2.
  int64_t rate;          // Multiply-adds in the time that it takes to fetch and pack a number.
};

// Packing a transposed a reads a piece of each line, which for AMX had better be two cache lines.
Blocking UsualBlocking(Multiplier multiplier, bool transpose_a) {
  const Target target = SimdTarget();
  if (multiplier == Multiplier::kTiles) {
    const int64_t pass_rows = (transpose_a ? 2 : 1) * kTileSquare;
    return {512, 2 * kTileDepth, kTileSquare, pass_rows, target.cache_floats / 2, 64};
  }
  if (multiplier == Multiplier::kPairs)
    return {384, 2 * kLine, 24, 48, target.cache_floats / 3, 12};
  return {320, kLine, 24, 48, target.cache_floats / 3, 12};
}

// A few rows are one strip, as they do not pay for another thread's packing the same block.
Blocking BlockingOf(Multiplier multiplier, bool transpose_a, int64_t rows) {
  Blocking blocking = UsualBlocking(multiplier, transpose_a);
  if (rows <= 96) blocking.strip_rows = RoundUp(rows, blocking.strip_rows);
  return blocking;
}

// A small y of a deep product, such as a weight gradient, has too few blocks to go round the
// threads. Its depth is cut up too, by the shape alone.
int DepthParts(const ProductShape& shape) {
  constexpr int64_t kLeastDepth = 256;
  constexpr int64_t kMostFloats = 1 << 19;
  const int64_t parts = std::min(shape.k / kLeastDepth, kMostFloats / (shape.m * shape.n));
  return shape.batch == 1 && parts >= 4 ? static_cast<int>(std::min<int64_t>(parts, 64)) : 1;
}

// Adjacent strips of one block.
struct Task {
  int64_t items = 0;
  int64_t block = 0;  // Counted through the batch and the parts.
  Share depth;        // Its index is the part.
  Share rows;
  Share columns;
  std::span<const Panel> panels;
  Operand a;
  Operand b;
  Operand y;
  Operand addend;  // A bias has the pitch 0.
};

// A thread's part of the scratch, and which block of b it holds whole, if any.
struct alignas(64) Workspace {
  float *a, *b, *spare, *sums;
  int64_t block = -1;
};

class Product {
 public:
  Product(const op::MatMul& product, const ProductShape& shape, const ProductPatches& patches,
          const Signature& signature, Team team)
      : team_(team),
        product_(product),
        shape_(shape),
        patches_(patches),
        types_(signature),
        multiplier_(IsNarrow(signature.inputs[0].dtype) && IsNarrow(signature.inputs[1].dtype)
                        ? Bf16Multiplier()
                        : Multiplier::kFloats),
        blocking_(BlockingOf(multiplier_, product.transpose_a, shape.m)),
        has_addend_(HasAddend(signature)),
        parts_(DepthParts(shape)),
        buffered_(tiles() ||
                  (parts_ == 1 && (has_addend_ || patches.y || !WritesFloats(signature)))),
        block_depth_(BlockDepth()),
        panels_(tiles() ? EqualPanels(shape.n, kTileSquare) : CutPanels(shape.n, shape.n)),
        strips_(CeilDiv(shape.m, blocking_.strip_rows)),
        block_panels_(BlockPanels()),
        blocks_(CeilDiv(std::ssize(panels_), block_panels_)),
        deck_(team, shape.batch * parts_ * blocks_ * strips_,
              (std::min(shape.m, blocking_.strip_rows) / kProductsAFloat + 1) *
                  (shape.n / blocks_) * (shape.k / parts_),
              CeilDiv(4 * blocking_.rate, blocking_.strip_rows)) {
    if (product.transpose_a) {
      a_rows_ = Enumerate({{blocking_.pass_rows / kLine, block_words() * kLine}, {kLine, 1}});
    } else {
      a_rows_ = Enumerate({{blocking_.pass_rows, ReadsAInPlace(signature) ? shape.k : a_pitch()}});
    }
    a_columns_ = Enumerate({{block_words(), product.transpose_a ? kLine : 1}});
    sum_rows_ = Enumerate({{blocking_.pass_rows, buffered_ ? sums_pitch() : shape.n}});
    sum_columns_.resize(shape.n);
    for (size_t i = 0; i < panels_.size(); ++i) {
      const int64_t origin = panels_[i - i % block_panels_].column;
      for (int64_t j = panels_[i].column; j < panels_[i].column + panels_[i].width; ++j) {
        sum_columns_[j] = j - origin;
      }
    }
  }

  std::string name() const { return NameOf(multiplier_) + " GEMM"; }
  int64_t scratch_floats() const {
    return deck_.threads() * thread_floats() + (parts_ > 1 ? parts_ * shape_.m * shape_.n : 0);
  }

  void operator()(const Arguments& arguments) const {
    const auto [batch, m, n, k] = shape_;
    std::vector<Workspace> spaces;
    spaces.reserve(deck_.threads());
    for (int thread = 0; thread < deck_.threads(); ++thread) {
      float* const a = Data(arguments.scratch) + thread * thread_floats();
      float* const b = a + a_floats();
      spaces.push_back({a, b, b + b_floats(), b + b_floats() + spare_floats()});
    }
    deck_.Deal([&](Share piece, int thread) {
      const TileSession session(tiles());
      for (int64_t item = piece.begin; item < piece.end;) {
        const Task task = TaskAt(arguments, item, piece.end);
        item += task.items;
        RunTask(task, TaskAt(arguments, item, deck_.items()), spaces[thread]);
      }
    });
    if (parts_ == 1) return;
    team_.For(m, parts_ * n, [&, n = n](Share rows) {
      float* const total = PartOfY(arguments, 0) + rows.begin * n;
      for (int part = 1; part < parts_; ++part) {
        AddTo(PartOfY(arguments, part) + rows.begin * n, rows.size() * n, total);
      }
      Finish(total, n, rows, All(n), Addend(arguments, 0), Result(arguments, 0));
    });
  }

 private:
  static bool WritesFloats(const Signature& signature) {
    return !IsNarrow(signature.outputs[0].dtype) &&
           (signature.inputs.size() < 3 || !IsNarrow(signature.inputs[2].dtype));
  }
  bool ReadsAInPlace(const Signature& signature) const {
    return !patches_.a && !IsNarrow(signature.inputs[0].dtype);
  }

  bool tiles() const { return multiplier_ == Multiplier::kTiles; }
  bool pairs() const { return multiplier_ != Multiplier::kFloats; }
  int64_t Words(int64_t depth) const { return WordsOf(depth, multiplier_); }
  int64_t block_words() const { return Words(block_depth_); }
  bool sums_wait() const { return buffered_ && CeilDiv(shape_.k, parts_) > block_depth_; }
  int64_t block_columns() const { return block_panels_ * WidestPanel(); }
  // CutPanels leaves none wider than the last.
  int64_t WidestPanel() const { return panels_.back().pitch; }

  int64_t a_pitch() const { return Spaced(block_words()); }
  int64_t sums_pitch() const { return Spaced(block_columns()); }
  int64_t a_floats() const { return blocking_.pass_rows * a_pitch(); }
  int64_t b_floats() const { return block_words() * block_columns(); }
  int64_t spare_floats() const { return Operand::kSpareLines * std::max(a_pitch(), sums_pitch()); }
  int64_t thread_floats() const {
    const int64_t rows = sums_wait() ? std::min(shape_.m, kMostWaitingRows) : 1;
    return Apart(a_floats() + b_floats() + spare_floats() +
                 (buffered_ ? RoundUp(rows, blocking_.pass_rows) * sums_pitch() : 0));
  }

  // The blocks of a part are about equally deep.
  int64_t BlockDepth() const {
    const int64_t depth = CeilDiv(shape_.k, parts_);
    const int64_t most = blocking_.most_words * (pairs() ? 2 : 1);
    return RoundUp(CeilDiv(depth, CeilDiv(depth, most)), blocking_.depth_grain);
  }

  // The width of a block with which the busiest thread is soonest done. A thread fetches its rows
  // of a once for each block, and packs each block that it enters. If a block is all of b, a thread
  // has the same rows as in the ops before and after, and finds them in its own cache.
  int64_t BlockPanels() const {
    const int64_t panels = std::ssize(panels_);
    const int64_t fitting =
        std::min(blocking_.block_floats / block_words(), kMostBlockColumns) / WidestPanel();
    int64_t best = 1;
    int64_t least = std::numeric_limits<int64_t>::max();
    for (int64_t each = std::clamp<int64_t>(fitting, 1, panels); each > 0; --each) {
      const int64_t blocks = CeilDiv(panels, each);
      const int64_t strips = CeilDiv(shape_.batch * parts_ * blocks * strips_, team_.threads());
      const int64_t rows = strips * std::min(shape_.m, blocking_.strip_rows);
      const int64_t columns = each * WidestPanel();
      const int64_t fetched =
          (blocks == 1 && !product_.transpose_a ? 0 : rows) + CeilDiv(strips, strips_) * columns;
      const int64_t time = rows * columns + blocking_.rate * fetched;
      if (time < least) std::tie(least, best) = std::pair(time, each);
    }
    return best;
  }

  float* PartOfY(const Arguments& arguments, int part) const {
    return Data(arguments.scratch) + deck_.threads() * thread_floats() + part * shape_.m * shape_.n;
  }
  Operand Result(const Arguments& arguments, int64_t matrix) const {
    return {types_.Output(arguments, 0) + matrix * shape_.m * shape_.n, shape_.n, patches_.y.get()};
  }
  Operand Addend(const Arguments& arguments, int64_t matrix) const {
    const int64_t pitch = has_addend_ ? shape_.n : 0;
    return {types_.Input(arguments, 2) + matrix * shape_.m * pitch, pitch};
  }

  // Items are (batch, part, block, strip).
  Task TaskAt(const Arguments& arguments, int64_t item, int64_t end) const {
    Task task;
    if (item >= end) return task;
    const auto [batch, m, n, k] = shape_;
    const int64_t strip = item % strips_;
    task.items = std::min(end - item, strips_ - strip);
    if (sums_wait()) task.items = std::min(task.items, kMostWaitingRows / blocking_.strip_rows);
    task.block = item / strips_;
    task.depth = Cut(k, parts_, static_cast<int>(task.block / blocks_ % parts_));
    task.rows = All(m).From(strip * blocking_.strip_rows).First(task.items * blocking_.strip_rows);
    const int64_t first_panel = task.block % blocks_ * block_panels_;
    task.panels = std::span(panels_).subspan(
        first_panel, std::min(block_panels_, std::ssize(panels_) - first_panel));
    task.columns = {0, task.panels[0].column, task.panels.back().column + task.panels.back().width};
    const int64_t matrix = task.block / blocks_ / parts_;
    task.a = {types_.Input(arguments, 0) + matrix * m * k, product_.transpose_a ? m : k,
              patches_.a.get(), pairs()};
    task.b = {types_.Input(arguments, 1) + matrix * k * n, product_.transpose_b ? k : n,
              patches_.b.get(), pairs()};
    task.y =
        parts_ > 1 ? Operand{PartOfY(arguments, task.depth.index), n} : Result(arguments, matrix);
    if (parts_ == 1) task.addend = Addend(arguments, matrix);
    return task;
  }

  Region UnderA(const Task& task, Share rows, Share depth) const {
    return product_.transpose_a ? task.a.Under(depth, rows) : task.a.Under(rows, depth);
  }
  Region UnderB(const Task& task, Share depth) const {
    return product_.transpose_b ? task.b.Under(task.columns, depth)
                                : task.b.Under(depth, task.columns);
  }

  // `next` is what this thread will probably do afterwards.
  void RunTask(const Task& task, const Task& next, Workspace& space) const {
    const bool is_whole = task.depth.size() <= block_depth_;
    for (Share left = task.depth; left.size() > 0; left = left.From(block_depth_)) {
      const Share depth = left.First(block_depth_);
      const bool is_last = depth.end == task.depth.end;
      const Task& coming = is_last ? next : task;
      const Share coming_depth =
          (is_last ? next.depth : left.From(block_depth_)).First(block_depth_);
      const Region coming_b =
          is_whole && next.block == task.block ? Region{} : UnderB(coming, coming_depth);

      const Packed b{task.panels, Words(depth.size()), space.b, pairs()};
      if (std::exchange(space.block, is_whole ? task.block : -1) != task.block) {
        product_.transpose_b ? task.b.PackTurned(depth, b, space.spare)
                             : task.b.PackAcross(depth, 0, b, space.spare);
      }
      const int64_t passes = CeilDiv(task.rows.size(), blocking_.pass_rows);
      Share todo = task.rows;
      for (int64_t pass = 0; pass < passes; ++pass) {
        const Share rows = todo.First(blocking_.pass_rows);
        todo = todo.From(blocking_.pass_rows);

        // The last few passes each fetch a slice of the coming block of b, and every pass fetches
        // the next one's a, and the y that is written next.
        Lookahead ahead(rows.size() * b.depth * task.columns.size());
        const auto slices = static_cast<int>(std::min<int64_t>(passes, 4));
        const int64_t slice = pass - passes + slices;
        if (slice >= 0) ahead.Add(coming_b.Part(slices, static_cast<int>(slice)));
        const Task& owner = todo.size() > 0 ? task : coming;
        const Share next_rows = (todo.size() > 0 ? todo : coming.rows).First(blocking_.pass_rows);
        if (!buffered_) ahead.Add(owner.y.Under(next_rows, owner.columns));
        ahead.Add(UnderA(owner, next_rows, todo.size() > 0 ? depth : coming_depth));
        if (buffered_ && is_last) ahead.Add(task.y.Under(rows, task.columns));
        RunPass(task, rows, depth, b, space, ahead);
      }
    }
  }

  void RunPass(const Task& task, Share rows, Share depth, const Packed& b, const Workspace& space,
               Lookahead& ahead) const {
    const float* a = PackA(task.a, rows, depth, space);
    const bool accumulate = depth.begin > task.depth.begin;
    float* const sums =
        buffered_ ? space.sums + (sums_wait() ? (rows.begin - task.rows.begin) * sums_pitch() : 0)
                  : task.y.data.floats() + rows.begin * shape_.n + task.columns.begin;
    if (tiles()) {
      MultiplyTiles({a, a_pitch(), b.data, sums, sums_pitch(), rows.size(), b.depth,
                     task.columns.size(), accumulate, &ahead});
    } else {
      Multiply({a, a_rows_.data(), a_columns_.data()}, rows.size(), b,
               {sums, sum_rows_.data(), sum_columns_.data()}, accumulate,
               buffered_ ? nullptr : task.addend.data.floats(), &ahead);
    }
    if (buffered_ && depth.end == task.depth.end) {
      Finish(sums, sums_pitch(), rows, task.columns, task.addend, task.y);
    }
  }

  // Walking down the columns of a transposed a would take a line, and often a page, a step. So it
  // is cut into panels as b is. AMX, which reads only along rows, then has them turned.
  const float* PackA(const Operand& a, Share rows, Share depth, const Workspace& space) const {
    const int64_t words = Words(depth.size());
    if (!product_.transpose_a) {
      if (a.patches == nullptr && !a.data.narrow()) return a.Under(rows, depth).data;
      a.PackAlong(rows, depth, words, space.a, a_pitch());
    } else if (tiles()) {
      const Panel all = {0, rows.size(), blocking_.pass_rows};
      a.PackAcross(depth, rows.begin, {{&all, 1}, words, space.spare}, nullptr);
      TransposeBlock(space.spare, all.pitch, words, rows.size(), space.a, a_pitch());
    } else {
      for (int64_t i = 0; i < rows.size(); i += kLine) {
        const Panel some = {i, std::min(kLine, rows.size() - i), kLine};
        a.PackAcross(depth, rows.begin, {{&some, 1}, words, space.a + i * block_words()}, nullptr);
      }
    }
    return space.a;
  }

  static void Finish(const float* sums, int64_t pitch, Share rows, Share columns,
                     const Operand& addend, const Operand& y) {
    const int64_t at_once = y.patches == nullptr ? rows.size() : 1;
    for (int64_t row = rows.begin; row < rows.end; row += at_once, sums += pitch) {
      const int64_t start = y.patches == nullptr ? row * y.pitch : y.patches->Start(row);
      AddBlock(sums, pitch, at_once, columns.size(),
               addend.data ? addend.data + (row * addend.pitch + columns.begin) : Numbers(),
               addend.pitch, y.data + (start + columns.begin), y.pitch);
    }
  }

  Team team_;
  op::MatMul product_;
  ProductShape shape_;
  ProductPatches patches_;
  Types types_;
  Multiplier multiplier_;
  Blocking blocking_;
  bool has_addend_;
  int parts_;            // Of the depth, each with a y of its own.
  bool buffered_;        // The sums do not go straight to y.
  int64_t block_depth_;  // What is packed of b at a time: this many rows of ...
  std::vector<Panel> panels_;
  int64_t strips_;
  int64_t block_panels_;  // ... this many panels.
  int64_t blocks_;
  Deck deck_;
  Offsets a_rows_;
  Offsets a_columns_;
  Offsets sum_rows_;
  Offsets sum_columns_;  // Each from the start of its block.
};

}  // namespace

Routine PlanProduct(const op::MatMul& product, const ProductShape& shape,
                    const ProductPatches& patches, const Signature& signature, Team team) {
  // Few rows are shared out by their columns alone.
  const bool is_deep = DepthParts(shape) > 1 && shape.k > 32 * shape.n;
  if (!patches.a && !patches.b && !patches.y && !is_deep) {
    if (auto routine = PlanFewRows(product, shape, signature, team)) return *routine;
  }
  const Product planned(product, shape, patches, signature, team);
  return {planned, planned.scratch_floats(), planned.name()};
}

}  // namespace lionet::cpu
