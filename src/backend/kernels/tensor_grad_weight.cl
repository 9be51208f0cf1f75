// dy [PIXELS, FILTERS], x -> partials [SPLITS, FILTERS, PATCH], the shares of a convolution's dw,
// in 16 bits on tensor cores. It is CUDA alone, from compute capability 8.0, and follows window.cl.
//
// With few channels dw is one or two of a library's tiles, so nearly all the work is side by side
// along the pixels. A group of 4 warps has 64 numbers of the patch, 16 to a warp, by SPAN filters.
// It takes every SPLITS-th step of 64 pixels, whose patches and dy it gathers into a ring of
// STAGES.

#define PATCH (TAPS * CHANNELS)
#define STAGES 3
// Rows of a stage are 16 bytes longer than their numbers, which spreads 8 of them over the banks.
#define X_PITCH (64 + 8)
#define DY_PITCH (SPAN + 8)
#define STAGE_CELLS (64 * (X_PITCH + DY_PITCH))

#define copy_piece(to, from, at, real) copy_async("ca", SHARED_ADDRESS(to), from, at, real)

FUNCTION void fetch(Narrow* stage, Index top, int first_weight, int first_filter, OPERANDS) {
  if (top < PIXELS) {
    const int weight = first_weight + LOCAL_ID % 8 * 8;
    EACH(i, 4) {
      const int row = LOCAL_ID / 8 + 16 * i;
      Index input;
      const bool real = find_input(top + row, weight / CHANNELS, &input) & (top + row < PIXELS) &
                        (weight < PATCH);
      copy_piece(stage + row * X_PITCH + LOCAL_ID % 8 * 8, x, input * CHANNELS + weight % CHANNELS,
                 real);
    }
    EACH(i, SPAN / 16) {
      const int row = (LOCAL_ID + GROUP * i) / (SPAN / 8),
                place = (LOCAL_ID + GROUP * i) % (SPAN / 8) * 8;
      copy_piece(stage + 64 * X_PITCH + row * DY_PITCH + place, dy,
                 (top + row) * FILTERS + first_filter + place,
                 (top + row < PIXELS) & (first_filter + place < FILTERS));
    }
  }
  asm volatile("cp.async.commit_group;" ::: "memory");
}

// The warp's threads, 8 at a time, give the rows of four matrices of 8 x 8. Each thread gets two
// neighbours of a column of each.
FUNCTION void load_transposed(uint* to, const Narrow* row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
               : "r"(SHARED_ADDRESS(row))
               : "memory");
}

#if LOADS_FP16
#define OPERAND_TYPES "f16.f16"
#else
#define OPERAND_TYPES "bf16.bf16"
#endif

KERNEL(tensor_grad_weight) {
  BIND_OPERANDS;
  extern __shared__ __align__(16) Narrow stages[];
  const int first_weight = (int)MOD(GROUP_ID, CEIL_DIV(PATCH, 64)) * 64;
  const Index rest = DIV(GROUP_ID, CEIL_DIV(PATCH, 64)), split = DIV(rest, CEIL_DIV(FILTERS, SPAN));
  const int first_filter = (int)MOD(rest, CEIL_DIV(FILTERS, SPAN)) * SPAN;
  const int lane = LOCAL_ID % 32, own = LOCAL_ID / 32 * 16;
#define FETCH(step)                                                                                \
  fetch(stages + (step) % STAGES * STAGE_CELLS, (split + (Index)(step)*SPLITS) * 64, first_weight, \
        first_filter, PASS_OPERANDS)

  float sums[SPAN / 8][4] = {{0.0f}};
  EACH(step, STAGES - 1) FETCH(step);
  PRAGMA(unroll 1) for (int step = 0; (split + (Index)step * SPLITS) * 64 < PIXELS; ++step) {
    asm volatile("cp.async.wait_group %0;" ::"n"(STAGES - 2) : "memory");
    BARRIER;
    FETCH(step + STAGES - 1);
    const Narrow* stage = stages + step % STAGES * STAGE_CELLS;
    EACH(part, 4) {
      uint a[4], b[4];
      load_transposed(
          a, stage + (16 * part + lane / 16 * 8 + lane % 8) * X_PITCH + own + lane / 8 % 2 * 8);
      EACH(j, SPAN / 8) {
        if (j % 2 == 0) {
          load_transposed(
              b, stage + 64 * X_PITCH + (16 * part + lane % 16) * DY_PITCH + 8 * j + lane / 16 * 8);
        }
        asm("mma.sync.aligned.m16n8k16.row.col.f32." OPERAND_TYPES
            ".f32 {%0, %1, %2, %3},"
            " {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
            : "+f"(sums[j][0]), "+f"(sums[j][1]), "+f"(sums[j][2]), "+f"(sums[j][3])
            : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[j % 2 * 2]), "r"(b[j % 2 * 2 + 1]));
      }
    }
  }
  EACH(j, SPAN / 8) EACH(i, 4) {
    const int weight = first_weight + own + lane / 4 + i / 2 * 8,
              filter = first_filter + 8 * j + lane % 4 * 2 + i % 2;
    if (weight < PATCH && filter < FILTERS)
      partials[(split * FILTERS + filter) * PATCH + weight] = sums[j][i];
  }
}
