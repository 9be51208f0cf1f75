// Ops that move elements about, and at most add them up.

#ifdef ENTRY_copy
// Element i comes from x[SOURCE(i)]; runs of PIECE, or else of WIDTH, stay together.
#ifndef PIECE
#define PIECE WIDTH
#endif
KERNEL(copy) {
  BIND_OPERANDS;
  TAKE_ELEMENTS;
  float run[WIDTH];
  EACH(piece, WIDTH / PIECE) load(run + piece * PIECE, x + SOURCE(first + piece * PIECE), PIECE);
  store(y + first, run, WIDTH);
}
#endif

#ifdef ENTRY_widen_four_bit
// x is words. A block of BLOCK numbers is its scale, and then their codes, eight to a word from the
// lowest bits up. WIDTH divides 8.
KERNEL(widen_four_bit) {
  BIND_OPERANDS;
  TAKE_ELEMENTS;
  const Index block = DIV(first, BLOCK) * (1 + BLOCK / 8), place = MOD(first, BLOCK);
  const float scale = FLOAT_BITS(x[block]);
  const uint codes = x[block + 1 + place / 8] >> (uint)(place % 8 * 4);
  float run[WIDTH];
  EACH(i, WIDTH) run[i] = scale * LEVEL(codes >> 4 * i);
  store(y + first, run, WIDTH);
}
#endif

#ifdef ENTRY_concat
// Fills the first SPAN elements of y's rows, which are PITCH apart. PARTS has a PART for each input.
#define PART(x, start, length) \
  if (WITHIN(place - start, length)) load(run, x + row * length + (place - start), WIDTH);

KERNEL(concat) {
  BIND_OPERANDS;
  TAKE_ELEMENTS;
  const Index row = DIV(first, SPAN), place = MOD(first, SPAN);
  float run[WIDTH];
  PARTS;
  store(y + row * PITCH + place, run, WIDTH);
}
#endif

#ifdef ENTRY_transpose
// A transposition that changes the innermost axis, through a square tile of local memory, so that
// both reads and writes run along memory. Matrix b, of ROWS x COLUMNS, starts at x[SOURCE(b)] with
// rows X_PITCH apart; its transpose starts at y[TARGET(b)] with rows Y_PITCH apart.
KERNEL(transpose) {
  BIND_OPERANDS;
  SHARED(float, tile[TILE][TILE + 1]);  // The odd pitch spreads a column over the banks.
  const Index across = CEIL_DIV(COLUMNS, TILE), down = CEIL_DIV(ROWS, TILE);
  const Index left = MOD(GROUP_ID, across) * TILE, top = MOD(DIV(GROUP_ID, across), down) * TILE;
  const Index matrix = DIV(GROUP_ID, across * down);
  const int fast = LOCAL_ID % TILE;
  for (int slow = LOCAL_ID / TILE; slow < TILE; slow += GROUP / TILE) {
    if (top + slow < ROWS && left + fast < COLUMNS) {
      tile[slow][fast] = GET(x + SOURCE(matrix) + (top + slow) * X_PITCH + left + fast);
    }
  }
  BARRIER;
  for (int slow = LOCAL_ID / TILE; slow < TILE; slow += GROUP / TILE) {
    if (top + fast < ROWS && left + slow < COLUMNS) {
      PUT(y + TARGET(matrix) + (left + slow) * Y_PITCH + top + fast, tile[fast][slow]);
    }
  }
}
#endif

#ifdef ENTRY_gather
// table [ROWS, LENGTH], indices [N] -> y [N, LENGTH].
KERNEL(gather) {
  BIND_OPERANDS;
  TAKE_ELEMENTS;
  const Index n = DIV(first, LENGTH);
  const bool real = indices[n] >= 0 && indices[n] < ROWS;
  const Index row = real ? (Index)indices[n] : 0;
  float run[WIDTH];
  load_or_zero(run, table, row * LENGTH + MOD(first, LENGTH), real, WIDTH);
  store(y + first, run, WIDTH);
}
#endif

#ifdef ENTRY_gather_grad
// dy [N, LENGTH], indices [N] -> dtable [parts, ROWS, LENGTH], each part from PART of the indices.
// Of a part's GROUPS groups, each makes the rows with one remainder, in a fixed order and with no
// atomics. Thread t searches indices t, t + GROUP, ... and notes the span that holds its matches;
// then all threads walk those spans, each adding up its own columns.
#define MATCHES(n) (indices[n] >= 0 && indices[n] < ROWS && MOD((Index)indices[n], GROUPS) == own)

KERNEL(gather_grad) {
  BIND_OPERANDS;
  SHARED(Index, spans[GROUP][2]);
  const Index own = MOD(GROUP_ID, GROUPS), part = DIV(GROUP_ID, GROUPS);
  Index begin = N, end = 0;
  for (Index n = part * PART + LOCAL_ID; n < LESSER((part + 1) * PART, N); n += GROUP) {
    if (MATCHES(n)) begin = LESSER(begin, n), end = n + 1;
  }
  spans[LOCAL_ID][0] = begin, spans[LOCAL_ID][1] = end;
  BARRIER;
  for (Index column = LOCAL_ID * WIDTH; column < LENGTH; column += GROUP * WIDTH) {
    GLOBAL float* const sums = dtable + part * ROWS * LENGTH + column;
    const float zeros[WIDTH] = {0.0f};
    for (Index row = own; row < ROWS; row += GROUPS) store(sums + row * LENGTH, zeros, WIDTH);
#pragma unroll 1
    for (int t = 0; t < GROUP; ++t) {
      for (Index n = spans[t][0]; n < spans[t][1]; n += GROUP) {
        if (!MATCHES(n)) continue;
        LOAD(term, dy + n * LENGTH + column);
        LOAD(sum, sums + (Index)indices[n] * LENGTH);
        EACH(lane, WIDTH) sum[lane] += term[lane];
        store(sums + (Index)indices[n] * LENGTH, sum, WIDTH);
      }
    }
  }
}
#endif

#ifdef ENTRY_crop
// x [N, CHANNELS, X_ROWS, X_COLUMNS], cuts [N, 3] -> y [N, ROWS, COLUMNS, CHANNELS].
KERNEL(crop) {
  BIND_OPERANDS;
  TAKE_ELEMENTS;
  const Index pixel = DIV(first, CHANNELS), image = DIV(pixel, ROWS * COLUMNS);
  const Index i = MOD(DIV(pixel, COLUMNS), ROWS), j = MOD(pixel, COLUMNS);
  GLOBAL const int* cut = cuts + image * 3;
  const Index row = cut[0] + i;
  const Index column = cut[1] + (cut[2] != 0 ? COLUMNS - 1 - j : j);
  const Index plane = image * CHANNELS + MOD(first, CHANNELS);
  PUT(y + first, GET(x + (plane * X_ROWS + row) * X_COLUMNS + column));
}
#endif

#ifdef ENTRY_resample
// x [outer, LENGTH, INNER], starts [SIZE], weights [SIZE, TAPS] -> y [outer, SIZE, INNER].
KERNEL(resample) {
  BIND_OPERANDS;
  TAKE_ELEMENTS;
  const Index line = DIV(first, INNER), i = MOD(line, SIZE);
  const Index start = (DIV(line, SIZE) * LENGTH + starts[i]) * INNER + MOD(first, INNER);
  float sum[WIDTH] = {0.0f};
  OVERLAPPED for (Index tap = 0; tap < TAPS; ++tap) {
    const float weight = weights[i * TAPS + tap];
    float value[WIDTH];
    load_or_zero(value, x, start + tap * INNER, weight != 0.0f, WIDTH);
    EACH(lane, WIDTH) sum[lane] += weight * value[lane];
  }
  store(y + first, sum, WIDTH);
}
#endif

#ifdef ENTRY_rotate_pairs
// x [N, STEPS, HEADS, 2 HALF], cosines and sines [STEPS, HALF] -> y. A thread turns WIDTH pairs.
KERNEL(rotate_pairs) {
  BIND_OPERANDS;
  TAKE_ELEMENTS;
  const Index head = DIV(first, HALF), pair = MOD(first, HALF);
  const Index at = head * (2 * HALF) + pair, angle = MOD(DIV(head, HEADS), STEPS) * HALF + pair;
  LOAD(low, x + at);
  LOAD(high, x + at + HALF);
  LOAD(cosine, cosines + angle);
  LOAD(sine, sines + angle);
  EACH(i, WIDTH) {
    const float turned = low[i] * cosine[i] - high[i] * (SIGN * sine[i]);
    high[i] = high[i] * cosine[i] + low[i] * (SIGN * sine[i]);
    low[i] = turned;
  }
  store(y + at, low, WIDTH);
  store(y + at + HALF, high, WIDTH);
}
#endif
