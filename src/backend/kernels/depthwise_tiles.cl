// Convolution of a line or a plane in which filter f reads channel f alone, in all three
// directions. A kernel that goes tap by tap loads a number for each multiplication. Here a thread
// keeps one channel's TAPS weights in registers, and works on a tile of TILE(0) x TILE(1) pixels.
// It reads each of the SPAN(0) x SPAN(1) pixels that reach the tile once, and uses it for every
// pixel of the tile that it reaches.
//
// A group has LANES channels of a block of TILES(0) x TILES(1) tiles. It first brings the PATCH(0) x
// PATCH(1) pixels that reach the block into local memory, WIDTH channels to a load, with zeros for
// the padding. Read straight from global memory, each pixel kept its thread waiting in turn.
//
//   direction     `from` [FROM(0), FROM(1)]   `tiled` [TO(0), TO(1)]   the thread's taps
//   forward       x                           y, written               w, read
//   GRAD_INPUT    dy                          dx, written              w, read
//   GRAD_WEIGHT   x                           dy, read                 its share of dw, written
//
// SLOTS groups take a channel's blocks in turn. The shares of dw are `partials` [SLOTS, a block's
// tiles, TAPS, CHANNELS], which reduce.cl adds up.

#ifdef ENTRY_depthwise_tiles

// What reaches pixels from `start` on begins at SHIFT(start) + LEAD. REACH is how far into the
// window `cell` of a span lies from pixel `at` of its tile. Tiles of dx are multiples of the stride.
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
#define PATCH_FLOATS (PATCH(0) * PATCH(1) * LANES)

FUNCTION void stage(LOCAL float* patch, Index image, Index top, Index left, Index first_channel,
                    OPERANDS) {
  UNROLLED(4) for (int at = LOCAL_ID * WIDTH; at < PATCH_FLOATS; at += GROUP * WIDTH) {
    const Index channel = first_channel + MOD(at, LANES);
    const Index row = SHIFT(0, top) + LEAD(0) + DIV(at, PATCH(1) * LANES);
    const Index column = SHIFT(1, left) + LEAD(1) + MOD(DIV(at, LANES), PATCH(1));
    float run[WIDTH];
    load_or_zero(run, from, ((image * FROM(0) + row) * FROM(1) + column) * CHANNELS + channel,
                 WITHIN(row, FROM(0)) & WITHIN(column, FROM(1)) & IS_CHANNEL(channel), WIDTH);
    store_local(patch + at, run, WIDTH);
  }
}

KERNEL(depthwise_tiles) {
  BIND_OPERANDS;
  SHARED(float, patch[PATCH_FLOATS]);
  const Index first_channel = MOD(GROUP_ID, CEIL_DIV(CHANNELS, LANES)) * LANES;
  const Index slot = DIV(GROUP_ID, CEIL_DIV(CHANNELS, LANES));
  const int lane = LOCAL_ID % LANES, place = LOCAL_ID / LANES;
  const int down = place / TILES(1) * TILE(0), across = place % TILES(1) * TILE(1);
  const Index channel = first_channel + lane;
  LOCAL const float* span = patch + (SHIFT(0, down) * PATCH(1) + SHIFT(1, across)) * LANES + lane;

  float taps[TAPS] = {0.0f};
  float start = 0.0f;
#ifndef GRAD_WEIGHT
  EACH(tap, TAPS) taps[tap] = GET(w + LESSER(channel, CHANNELS - 1) * TAPS + tap);
#endif
#ifdef BIASES
  start = GET(bias + LESSER(channel, CHANNELS - 1));
#endif

  Index block = slot;
  ROLLED do {
    const Index left = MOD(block, BLOCKS(1)) * BLOCK(1);
    const Index top = MOD(DIV(block, BLOCKS(1)), BLOCKS(0)) * BLOCK(0);
    const Index image = DIV(block, BLOCKS(0) * BLOCKS(1));
    const Index corner =
        ((image * TO(0) + top + down) * TO(1) + left + across) * CHANNELS + channel;
#define PIXEL(i, j) (tiled + corner + ((i)*TO(1) + (j)) * CHANNELS)
#define IS_REAL(i, j) \
  (IN_IMAGE(0, top + down + (i)) & IN_IMAGE(1, left + across + (j)) & IS_CHANNEL(channel))

    float tile[TILE(0)][TILE(1)];
    EACH(i, TILE(0)) EACH(j, TILE(1)) {
      tile[i][j] = start;
#ifdef GRAD_WEIGHT
      if (IS_REAL(i, j)) tile[i][j] = GET(PIXEL(i, j));
#endif
    }
    stage(patch, image, top, left, first_channel, PASS_OPERANDS);
    BARRIER;
    EACH(row, SPAN(0)) EACH(column, SPAN(1)) {
      const float cell = span[(row * PATCH(1) + column) * LANES];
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
#ifndef GRAD_WEIGHT
    EACH(i, TILE(0)) EACH(j, TILE(1)) if (IS_REAL(i, j)) PUT(PIXEL(i, j), tile[i][j]);
#endif
    BARRIER;
    block += SLOTS;
  } while (block < IMAGES * BLOCKS(0) * BLOCKS(1));

#ifdef GRAD_WEIGHT
  const Index share = slot * TILES(0) * TILES(1) + place;
  EACH(tap, TAPS) {
    if (IS_CHANNEL(channel)) partials[(share * TAPS + tap) * CHANNELS + channel] = taps[tap];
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
