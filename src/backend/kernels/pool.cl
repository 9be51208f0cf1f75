// Pooling between x [input pixels, CHANNELS] and y [output pixels, CHANNELS], after window.cl. A
// thread takes WIDTH channels of one pixel of its result; the gradient gathers, with no atomics.

// The modes of PoolMode.
#define FIRST_MAXIMUM 0
#define ALL_MAXIMA 1
#define AVERAGE 2
#define AVERAGE_WITH_PADDING 3

// What an average multiplies the sum of an output pixel's window by.
FUNCTION float share(Index output) {
  Index cells = 1;
  EACH_AXIS_OUTWARDS(axis) {
    const Index start = peel(&output, OUT(axis)) * STRIDE(axis) - PAD(axis);
    const Index before = start < 0 ? CEIL_DIV(-start, DILATION(axis)) : 0;
    const Index until = LESSER(SIZE(axis), CEIL_DIV(IN(axis) - start, DILATION(axis)));
    cells *= MODE == AVERAGE && PADDED(axis) ? until - before : SIZE(axis);
  }
  return 1.0f / (float)cells;
}

#ifdef ENTRY_pool
KERNEL(pool) {
  BIND_OPERANDS;
  TAKE_ELEMENTS;
  const Index pixel = DIV(first, CHANNELS), channel = MOD(first, CHANNELS);
  float result[WIDTH] = {0.0f};
  int winner[WIDTH];
  EACH(lane, WIDTH) winner[lane] = -1;
  EACH_TAP(tap, TAPS) {
    Index input;
    const bool real = find_input(pixel, tap, &input);
    float value[WIDTH];
    load_or_zero(value, x, input * CHANNELS + channel, real, WIDTH);
    EACH(lane, WIDTH) {
#if MODE >= AVERAGE
      result[lane] += value[lane];
#else
      // A NaN wins, so that it is not hidden.
      const bool wins = winner[lane] < 0 || value[lane] > result[lane] || isnan(value[lane]);
      if (real && wins) result[lane] = value[lane], winner[lane] = (int)tap;
#endif
    }
  }
#if MODE >= AVERAGE
  EACH(lane, WIDTH) result[lane] *= share(pixel);
#elif MODE == FIRST_MAXIMUM
  float bits[WIDTH];  // Moved as floats, in whole runs.
  EACH(lane, WIDTH) bits[lane] = FLOAT_BITS((uint)winner[lane]);
  store_floats((GLOBAL float*)taps + first, bits, WIDTH);
#endif
  store(y + first, result, WIDTH);
}
#endif

#ifdef ENTRY_pool_grad
KERNEL(pool_grad) {
  BIND_OPERANDS;
  TAKE_ELEMENTS;
  const Index pixel = DIV(first, CHANNELS), channel = MOD(first, CHANNELS);
  float sum[WIDTH] = {0.0f};
  EACH_TAP(nth, ALL_COVERS) {
    Index output, tap;
    const bool real = find_output(pixel, nth, &output, &tap);
    // Where there is no such window the first is read instead, so that no load waits on a branch.
    if (!real) output = 0;
    const Index at = output * CHANNELS + channel;
    LOAD(gradient, dy + at);
#if MODE == FIRST_MAXIMUM
    float winner[WIDTH];
    load_floats(winner, (GLOBAL const float*)taps + at, WIDTH);
#endif
    EACH(lane, WIDTH) {
#if MODE == FIRST_MAXIMUM
      const float term = BITS_OF(winner[lane]) == (uint)tap ? gradient[lane] : 0.0f;
#elif MODE == ALL_MAXIMA
      const float term = GET(x + first + lane) == GET(y + at + lane) ? gradient[lane] : 0.0f;
#else
      const float term = gradient[lane] * share(output);
#endif
      sum[lane] += real ? term : 0.0f;
    }
  }
  store(dx + first, sum, WIDTH);
}
#endif
