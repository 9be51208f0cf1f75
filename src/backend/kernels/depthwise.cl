// Convolution in which each filter reads one channel, after window.cl. As a product it would be one
// column wide, so it is computed directly: x [input pixels, CHANNELS], w [FILTERS, TAPS] and
// y [output pixels, FILTERS], where filter f reads channel f / MULTIPLIER. WIDTH is 1 unless
// MULTIPLIER is. This takes any window; depthwise_tiles.cl is faster on the usual ones.

#define MULTIPLIER (FILTERS / CHANNELS)

#ifndef ENTRY_depthwise_grad_input
// What WIDTH filters from `filter` on see at a tap of an output pixel.
FUNCTION void load_tap(float* to, Index pixel, Index tap, Index filter, OPERANDS) {
  Index input;
  const bool real = find_input(pixel, tap, &input);
  load_or_zero(to, x, input * CHANNELS + DIV(filter, MULTIPLIER), real, WIDTH);
}
#endif

#ifdef ENTRY_depthwise
KERNEL(depthwise) {
  BIND_OPERANDS;
  TAKE_ELEMENTS;
  const Index filter = MOD(first, FILTERS);
  float sum[WIDTH] = {0.0f};
#ifdef BIASES
  load(sum, bias + filter, WIDTH);
#endif
  EACH_TAP(tap, TAPS) {
    float value[WIDTH];
    load_tap(value, DIV(first, FILTERS), tap, filter, PASS_OPERANDS);
    EACH(lane, WIDTH) sum[lane] += value[lane] * GET(w + (filter + lane) * TAPS + tap);
  }
  store(y + first, sum, WIDTH);
}
#endif

#ifdef ENTRY_depthwise_grad_input
KERNEL(depthwise_grad_input) {
  BIND_OPERANDS;
  TAKE_ELEMENTS;
  float sum[WIDTH] = {0.0f};
  for (Index copy = 0; copy < MULTIPLIER; ++copy) {
    const Index filter = MOD(first, CHANNELS) * MULTIPLIER + copy;
    EACH_TAP(nth, ALL_COVERS) {
      Index output, tap;
      if (!find_output(DIV(first, CHANNELS), nth, &output, &tap)) continue;
      LOAD(gradient, dy + output * FILTERS + filter);
      EACH(lane, WIDTH) sum[lane] += gradient[lane] * GET(w + (filter + lane) * TAPS + tap);
    }
  }
  store(dx + first, sum, WIDTH);
}
#endif

#ifdef ENTRY_reduce
// The weight gradient, for reduce.cl: a row is an output pixel and a column is (tap, filter).
FUNCTION void add_terms(float sums[SUMS][WIDTH], Index row, Index column, OPERANDS) {
  const Index filter = MOD(column, FILTERS);
  float value[WIDTH];
  load_tap(value, row, DIV(column, FILTERS), filter, PASS_OPERANDS);
  LOAD(gradient, dy + row * FILTERS + filter);
  EACH(lane, WIDTH) sums[0][lane] += gradient[lane] * value[lane];
}

FUNCTION void finish(const float* sums, Index column, OPERANDS) {
  PUT(dw + MOD(column, FILTERS) * TAPS + DIV(column, FILTERS), sums[0]);
}
#endif
