// y is cut into blocks of columns and strips of rows. A thread takes some strips of one block and,
// for a few hundred steps of the depth at a time, packs that much of b and passes its rows of a
// over it. So no thread waits for another, and b is read from L2 while a streams by.
#include "backend/cpu/product.h"

#include <algorithm>

#include "backend/cpu/routine.h"

namespace lionet::cpu {
namespace {

constexpr int64_t kBlockDepth = 320;
// A multiple of the rows of every tile.
constexpr int64_t kStripRows = 24;
// This many rows of a meet all the panels of a block before the next do.
constexpr int64_t kPassRows = 48;
// Fewer rows than this do not pay for packing a block again.
constexpr int64_t kLeastRows = 96;

// A small y of a deep product, such as a weight gradient, has too few blocks to go round the
// threads. Its depth is cut up too, by the shape alone.
int DepthParts(const ProductShape& shape) {
  constexpr int64_t kLeastDepth = 768;
  constexpr int64_t kMostFloats = 1 << 19;
  const int64_t parts = std::min(shape.k / kLeastDepth, kMostFloats / (shape.m * shape.n));
  return shape.batch == 1 && parts >= 4 ? static_cast<int>(std::min<int64_t>(parts, 64)) : 1;
}

// A block of b takes up to a third of L2. It is narrower if the threads would have too few items.
int64_t BlockPanels(int64_t panels, int64_t items_a_block, Team team) {
  const Target target = SimdTarget();
  const int64_t fitting = target.cache_floats / 3 / kBlockDepth / target.panel_width;
  const int64_t shared = team.threads() == 1 ? panels : panels * items_a_block / 8 / team.threads();
  return CeilDiv(panels, CeilDiv(panels, std::max<int64_t>(1, std::min(fitting, shared))));
}

// A matrix as it is stored.
struct Stored {
  const float* data;
  int64_t pitch;
  bool transposed;

  // The ranges are those of the matrix that it stands for.
  Region Block(Share rows, Share columns) const {
    if (transposed) std::swap(rows, columns);
    if (rows.size() <= 0 || columns.size() <= 0) return {};
    return {data + rows.begin * pitch + columns.begin, pitch, rows.size(), columns.size()};
  }
};

}  // namespace

// Adjacent strips of one block.
struct Product::Task {
  int64_t items = 0;
  int64_t matrix = 0;  // Of the batch.
  Share depth;         // Its index is the part.
  Share rows;
  Share columns;
  std::span<const Panel> panels;
  Stored a = {};
  Stored b = {};
  const float* bias = nullptr;
  float* y = nullptr;
};

Product::Product(const op::MatMul& product, const ProductShape& shape, Team team)
    : team_(team),
      product_(product),
      shape_(shape),
      parts_(DepthParts(shape)),
      block_depth_(
          RoundUp(CeilDiv(CeilDiv(shape.k, parts_), CeilDiv(CeilDiv(shape.k, parts_), kBlockDepth)),
                  kLine)),
      panels_(CutPanels(shape.n, shape.n)),
      strip_rows_(shape.m <= kLeastRows ? shape.m : kStripRows),
      strips_(CeilDiv(shape.m, strip_rows_)),
      block_panels_(BlockPanels(std::ssize(panels_),
                                shape.batch * parts_ * CeilDiv(shape.m, kLeastRows), team)),
      blocks_(CeilDiv(std::ssize(panels_), block_panels_)),
      deck_(team, shape.batch * parts_ * blocks_ * strips_,
            (strip_rows_ / kProductsAFloat + 1) * (shape.n / blocks_) * (shape.k / parts_),
            std::max<int64_t>(1, kLeastRows / 2 / strip_rows_)),
      y_rows_(Enumerate({{kPassRows, shape.n}})),
      y_columns_(Enumerate({{shape.n, 1}})) {
  if (product.transpose_a) {
    a_rows_ = Enumerate({{kPassRows / kLine, block_depth_ * kLine}, {kLine, 1}});
    a_columns_ = Enumerate({{block_depth_, kLine}});
  } else {
    a_rows_ = Enumerate({{kPassRows, shape.k}});
    a_columns_ = Enumerate({{block_depth_, 1}});
  }
}

int64_t Product::thread_floats() const {
  return Apart(block_depth_ * (kPassRows + block_panels_ * SimdTarget().panel_width));
}

int64_t Product::scratch_floats() const {
  return deck_.threads() * thread_floats() + (parts_ - 1) * shape_.m * shape_.n;
}

Product::Task Product::TaskAt(int64_t item, int64_t end) const {
  Task task;
  if (item >= end) return task;
  const int64_t strip = item % strips_;
  const int64_t first_panel = item / strips_ % blocks_ * block_panels_;
  task.items = std::min(end - item, strips_ - strip);
  task.matrix = item / strips_ / blocks_ / parts_;
  task.depth = Cut(shape_.k, parts_, static_cast<int>(item / strips_ / blocks_ % parts_));
  task.rows = All(shape_.m).From(strip * strip_rows_).First(task.items * strip_rows_);
  task.panels = std::span(panels_).subspan(
      first_panel, std::min(block_panels_, std::ssize(panels_) - first_panel));
  task.columns = {0, task.panels[0].column, task.panels.back().column + task.panels.back().width};
  return task;
}

void Product::Run(const float* a, const float* b, const float* bias, float* y,
                  float* scratch) const {
  const int64_t m = shape_.m;
  const int64_t n = shape_.n;
  const int64_t k = shape_.k;
  const int64_t floats = thread_floats();
  const auto y_of = [&](int part) {
    return part == 0 ? y : scratch + deck_.threads() * floats + (part - 1) * m * n;
  };
  const auto task_at = [&](int64_t item, int64_t end) {
    Task task = TaskAt(item, end);
    task.a = {a + task.matrix * m * k, product_.transpose_a ? m : k, product_.transpose_a};
    task.b = {b + task.matrix * k * n, product_.transpose_b ? k : n, product_.transpose_b};
    task.bias = task.depth.index == 0 ? bias : nullptr;
    task.y = y_of(task.depth.index) + task.matrix * m * n;
    return task;
  };
  deck_.Deal([&](Share piece, int thread) {
    for (int64_t item = piece.begin; item < piece.end;) {
      const Task task = task_at(item, piece.end);
      item += task.items;
      RunTask(task, task_at(item, deck_.items()), scratch + thread * floats);
    }
  });
  if (parts_ == 1) return;
  team_.For(m, parts_ * n, [&](Share rows) {
    for (int part = 1; part < parts_; ++part) {
      AddTo(y_of(part) + rows.begin * n, rows.size() * n, y + rows.begin * n);
    }
  });
}

// `next` is what this thread will probably do afterwards.
void Product::RunTask(const Task& task, const Task& next, float* scratch) const {
  const int64_t n = shape_.n;
  for (Share left = task.depth; left.size() > 0; left = left.From(block_depth_)) {
    const Share depth = left.First(block_depth_);
    const bool is_last = depth.end == task.depth.end;
    const Task& coming = is_last ? next : task;
    const Share coming_depth = (is_last ? next.depth : left.From(block_depth_)).First(block_depth_);
    const Region coming_b = coming.b.Block(coming_depth, coming.columns);

    const Packed packed{task.panels, depth.size(), scratch + block_depth_ * kPassRows};
    packed.Pack(task.b.Block(depth, All(n)).data, task.b.pitch, task.b.transposed);
    const int64_t passes = CeilDiv(task.rows.size(), kPassRows);
    Share todo = task.rows;
    for (int64_t pass = 0; pass < passes; ++pass) {
      const Share rows = todo.First(kPassRows);
      todo = todo.From(kPassRows);

      // The last few passes each fetch a slice of the coming block of b, and every pass fetches the
      // next one's a and y.
      Lookahead ahead(rows.size() * depth.size() * task.columns.size());
      const auto slices = static_cast<int>(std::min<int64_t>(passes, 4));
      const int64_t slice = pass - passes + slices;
      if (slice >= 0) ahead.Add(coming_b.Part(slices, static_cast<int>(slice)));
      const Task& owner = todo.size() > 0 ? task : coming;
      const Share next_rows = (todo.size() > 0 ? todo : coming.rows).First(kPassRows);
      ahead.Add(Stored{owner.y, n, false}.Block(next_rows, owner.columns));
      ahead.Add(owner.a.Block(next_rows, todo.size() > 0 ? depth : coming_depth));

      // Walking down the columns of a transposed a would take a line, and often a page, a step.
      Region a = task.a.Block(rows, depth);
      if (task.a.transposed) {
        for (int64_t i = 0; i < a.columns; i += kLine) {
          CopyBlock(a.data + i, a.pitch, a.rows, std::min(kLine, a.columns - i),
                    scratch + i * block_depth_, kLine);
        }
        a.data = scratch;
      }
      Multiply({a.data, a_rows_.data(), a_columns_.data()}, rows.size(), packed,
               {task.y + rows.begin * n, y_rows_.data(), y_columns_.data()},
               depth.begin > task.depth.begin, task.bias, &ahead);
    }
  }
}

}  // namespace lionet::cpu
