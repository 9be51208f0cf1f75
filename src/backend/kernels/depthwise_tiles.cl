// Convolution of a line or a plane in which filter f reads channel f alone, in all three
// directions. A kernel that goes tap by tap loads a number for each multiplication. Here a thread
// keeps one channel's TAPS weights in registers, and works on a tile of TILE(0) x TILE(1) pixels.
// It reads each of the SPAN(0) x SPAN(1) pixels that reach the tile once, and uses it for every
// pixel of the tile that it reaches.
//
// A group has LANES channels of a block of TILES(0) x TILES(1) tiles. It first brings the PATCH(0)
// x PATCH(1) pixels that reach the block into local memory, STAGED channels to a load, with zeros
// for the padding. Read straight from global memory, each pixel kept its thread waiting in turn.
// With ASYNC, which is for 16 bits on CUDA, the next block's patch is on its way meanwhile.
//
//   direction     `from` [FROM(0), FROM(1)]   `tiled` [TO(0), TO(1)]   the thread's taps
//   forward       x                           y, written               w, read
//   GRAD_INPUT    dy                          dx, written              w, read
//   GRAD_WEIGHT   x                           dy, read                 its share of dw, written
//
// SLOTS groups take a channel's blocks in turn. The shares of dw are `partials` [SLOTS, TAPS,
// CHANNELS], which reduce.cl adds up.

#ifdef ENTRY_depthwise_tiles

// What reaches pixels from `start` on begins at SHIFT(start) + LEAD. REACH is how far into the
// window `cell` of a span lies from pixel `at` of its tile. Tiles of dx are multiples of the
// stride.
#ifdef GRAD_INPUT
#define SHIFT(axis, start) DIV(start, STRIDE(axis))
#define REACH(axis, cell, at) ((at) + PAD(axis) - ((cell) + LEAD(axis)) * STRIDE(axis))
#else
#define SHIFT(axis, start) ((start)*STRIDE(axis))
#define REACH(axis, cell, at) ((cell) - (at)*STRIDE(axis))
#endif
#define TAP(axis, cell, at) (REACH(axis, cell, at) / DILATION(axis))
#define HAS_TAP(axis, cell, at)                                                 \
  (REACH(axis, cell, at) >= 0 && REACH(axis, cell, at) % DILATION(axis) == 0 && \
   TAP(axis, cell, at) < SIZE(axis))
#define BLOCK(axis) (TILES(axis) * TILE(axis))
#define BLOCKS(axis) CEIL_DIV(TO(axis), BLOCK(axis))
#define IN_IMAGE(axis, at) (TO(axis) % BLOCK(axis) == 0 || (at) < TO(axis))
#define IS_CHANNEL(channel) (CHANNELS % LANES == 0 || (channel) < CHANNELS)
#define ALL_BLOCKS (IMAGES * BLOCKS(0) * BLOCKS(1))
#define PATCH_CELLS (PATCH(0) * PATCH(1) * LANES)
#define BLOCK_CELLS (BLOCK(0) * BLOCK(1) * LANES)

// A buffer of CELLS holds a patch. For GRAD_WEIGHT the block of dy follows. With an epilogue, the
// block's results take the patch's place.
#if ASYNC
typedef Narrow Cell;
#define GET_CELL GET
#define PUT_CELL PUT
#define load_cells load
#define STAGING_DONE asm volatile("cp.async.commit_group; cp.async.wait_group 1;" ::: "memory")
#define copy_run(to, from, at, real) copy_async("cg", SHARED_ADDRESS(to), from, at, real)
#else
typedef float Cell;
#define GET_CELL(cell) (*(cell))
#define PUT_CELL(cell, number) (*(cell) = (number))
#define load_cells load_local
#define STAGING_DONE
#define copy_run(to, from, at, real)         \
  float run[STAGED];                         \
  load_or_zero(run, from, at, real, STAGED); \
  store_local(to, run, STAGED)
#endif

// Declares where a block lies.
#define FIND_BLOCK(block)                                             \
  const Index left = MOD(block, BLOCKS(1)) * BLOCK(1);                \
  const Index top = MOD(DIV(block, BLOCKS(1)), BLOCKS(0)) * BLOCK(0); \
  const Index image = DIV(block, BLOCKS(0) * BLOCKS(1))

// Brings `cells` from `images` [EXTENT(0), EXTENT(1)], in rows of `across` pixels from (y, x) on.
#define STAGE(to, cells, across, images, EXTENT, y, x)                                           \
  UNROLLED(4) for (int at = LOCAL_ID * STAGED; at < (cells); at += GROUP * STAGED) {             \
    const Index channel = first_channel + MOD(at, LANES);                                        \
    const Index row = (y) + DIV(at, (across)*LANES), column = (x) + MOD(DIV(at, LANES), across); \
    const Index start = ((image * EXTENT(0) + row) * EXTENT(1) + column) * CHANNELS + channel;   \
    const bool real = WITHIN(row, EXTENT(0)) & WITHIN(column, EXTENT(1)) & IS_CHANNEL(channel);  \
    copy_run((to) + at, images, start, real);                                                    \
  }

FUNCTION void stage(LOCAL Cell* buffer, Index block, Index first_channel, OPERANDS) {
  FIND_BLOCK(block);
  STAGE(buffer, PATCH_CELLS, PATCH(1), from, FROM, SHIFT(0, top) + LEAD(0),
        SHIFT(1, left) + LEAD(1));
#ifdef GRAD_WEIGHT
  STAGE(buffer + PATCH_CELLS, BLOCK_CELLS, BLOCK(1), tiled, TO, top, left);
#endif
}

#ifdef COMPUTE
// The epilogue's threads have runs of channels, which move in wide accesses. MAPPERS of them each
// stay in their channels, and take a pixel in each of PASSES, BATCH at a time.
#define MAPPERS (GROUP / (LANES / WIDTH) * (LANES / WIDTH))
#define PASSES CEIL_DIV(BLOCK_CELLS, MAPPERS* WIDTH)
#define BATCH LESSER(PASSES, RUNS > 2 ? 2 : 4)
#define TAKE_PASS(pass)                                                           \
  const int at = ((pass)*MAPPERS + LOCAL_ID) * WIDTH;                             \
  const Index down = top + DIV(at, BLOCK(1) * LANES),                             \
              across = left + MOD(DIV(at, LANES), BLOCK(1));                      \
  const bool real = (at < BLOCK_CELLS) & IN_IMAGE(0, down) & IN_IMAGE(1, across); \
  const Index first = real ? ((image * TO(0) + down) * TO(1) + across) * CHANNELS + column : 0

// Until it `has_results`, it only has the cache fetch what it will load.
FUNCTION void map_block(float sums[][WIDTH], bool has_results, LOCAL const Cell* results_of_block,
                        Index block, Index first_channel, OPERANDS) {
  FIND_BLOCK(block);
  const Index column = first_channel + LOCAL_ID * WIDTH % LANES;
  if (LOCAL_ID >= MAPPERS || !IS_CHANNEL(column)) return;
  if (!has_results) {
    UNROLLED(4) for (int pass = 0; pass < PASSES; ++pass) {
      TAKE_PASS(pass);
      PREFETCH_RUNS;
    }
    return;
  }
  LOAD_COLUMNS;
  UNROLLED(1) for (int start = 0; start < PASSES; start += BATCH) {
    float all_runs[BATCH][RUNS + 1][WIDTH];
    EACH(k, BATCH) {
      TAKE_PASS(start + k);
      float(*runs)[WIDTH] = all_runs[k];
      LOAD_RUNS;
    }
    EACH(k, BATCH) {
      TAKE_PASS(start + k);
      if (!real) continue;
      float(*runs)[WIDTH] = all_runs[k];
      float held[WIDTH];
      load_cells(held, results_of_block + at, WIDTH);
      FINISH_RUN(sums);
    }
  }
}
#endif

KERNEL(depthwise_tiles) {
  BIND_OPERANDS;
#if ASYNC
  extern __shared__ __align__(16) Cell buffers[];
#else
  SHARED(Cell, buffers[CELLS]);
#endif
  const Index first_channel = MOD(GROUP_ID, CEIL_DIV(CHANNELS, LANES)) * LANES;
  const Index slot = DIV(GROUP_ID, CEIL_DIV(CHANNELS, LANES));
  const int lane = LOCAL_ID % LANES, place = LOCAL_ID / LANES;
  const int down = place / TILES(1) * TILE(0), across = place % TILES(1) * TILE(1);
  const Index channel = first_channel + lane;
  if (ASYNC) stage(buffers, slot, first_channel, PASS_OPERANDS);
  if (ASYNC) STAGING_DONE;

  float taps[TAPS] = {0.0f};
  float start = 0.0f;
#ifndef GRAD_WEIGHT
  EACH(tap, TAPS) taps[tap] = GET(w + LESSER(channel, CHANNELS - 1) * TAPS + tap);
#endif
#ifdef BIASES
  start = GET(bias + LESSER(channel, CHANNELS - 1));
#endif

#ifdef COMPUTE
  float sums[MAP_SUMS + 1][WIDTH] = {{0.0f}};
#endif

  Index block = slot;
  int turn = 0;
  ROLLED do {
    LOCAL Cell* const patch = buffers + turn * CELLS;
    turn ^= ASYNC;
    const Index staged = block + ASYNC * SLOTS;
    if (staged < ALL_BLOCKS) stage(buffers + turn * CELLS, staged, first_channel, PASS_OPERANDS);
#ifdef COMPUTE
    map_block(sums, false, patch, block, first_channel, PASS_OPERANDS);
#endif
    STAGING_DONE;
    BARRIER;
    LOCAL const Cell* span = patch + (SHIFT(0, down) * PATCH(1) + SHIFT(1, across)) * LANES + lane;
#define IN_BLOCK(i, j) (((down + (i)) * BLOCK(1) + across + (j)) * LANES + lane)
    float tile[TILE(0)][TILE(1)];
    EACH(i, TILE(0)) EACH(j, TILE(1)) {
#ifdef GRAD_WEIGHT
      tile[i][j] = GET_CELL(patch + PATCH_CELLS + IN_BLOCK(i, j));
#else
      tile[i][j] = start;
#endif
    }
    EACH(row, SPAN(0)) EACH(column, SPAN(1)) {
      const float cell = GET_CELL(span + (row * PATCH(1) + column) * LANES);
      EACH(i, TILE(0)) EACH(j, TILE(1)) {
        if (!HAS_TAP(0, row, i) || !HAS_TAP(1, column, j)) continue;
        const int tap = TAP(0, row, i) * SIZE(1) + TAP(1, column, j);
#ifdef GRAD_WEIGHT
        taps[tap] += tile[i][j] * cell;
#else
        tile[i][j] += taps[tap] * cell;
#endif
      }
    }
#ifdef COMPUTE
    BARRIER;
    EACH(i, TILE(0)) EACH(j, TILE(1)) PUT_CELL(patch + IN_BLOCK(i, j), tile[i][j]);
    BARRIER;
    map_block(sums, true, patch, block, first_channel, PASS_OPERANDS);
#elif !defined(GRAD_WEIGHT)
    FIND_BLOCK(block);
    const Index corner =
        ((image * TO(0) + top + down) * TO(1) + left + across) * CHANNELS + channel;
    EACH(i, TILE(0)) EACH(j, TILE(1)) {
      if (IN_IMAGE(0, top + down + i) & IN_IMAGE(1, left + across + j) & IS_CHANNEL(channel)) {
        PUT(tiled + corner + (i * TO(1) + j) * CHANNELS, tile[i][j]);
      }
    }
#endif
    BARRIER;
    block += SLOTS;
  } while (block < ALL_BLOCKS);

#ifdef COMPUTE
  write_share(sums, LOCAL_ID < MAPPERS ? LOCAL_ID * WIDTH : -1, MAPPERS * WIDTH / LANES, LANES,
              slot, first_channel, (LOCAL float*)buffers, PASS_OPERANDS);
#endif
#ifdef GRAD_WEIGHT
  // The block's tiles add up their taps, as many at a time as the buffers hold.
#define AT_ONCE LESSER(TAPS, CELLS / GROUP)
  LOCAL float* const terms = (LOCAL float*)buffers;
  EACH(round, CEIL_DIV(TAPS, AT_ONCE)) {
    const int count = LESSER(AT_ONCE, TAPS - round * AT_ONCE);
    EACH(i, AT_ONCE) if (i < count) terms[i * GROUP + LOCAL_ID] = taps[round * AT_ONCE + i];
    BARRIER;
    for (int i = place; i < count && IS_CHANNEL(channel); i += GROUP / LANES) {
      float total = 0.0f;
      for (int other = lane; other < GROUP; other += LANES) total += terms[i * GROUP + other];
      partials[(slot * TAPS + round * AT_ONCE + i) * CHANNELS + channel] = total;
    }
    BARRIER;
  }
#endif
}

#else  // For reduce.cl: a row is a share, and a column is (tap, channel).

FUNCTION void add_terms(float sums[SUMS][WIDTH], Index row, Index column, OPERANDS) {
  LOAD(term, shares + row * COLUMNS + column);
  EACH(lane, WIDTH) sums[0][lane] += term[lane];
}

FUNCTION void finish(const float* sums, Index column, OPERANDS) {
  PUT(dw + MOD(column, CHANNELS) * TAPS + DIV(column, CHANNELS), sums[0]);
}

#endif
