// For gemm.cl, after window.cl: convolution as a product whose matrix of patches is never stored.
// x is [input pixels, CHANNELS], w is [FILTERS, TAPS, GROUP_CHANNELS] and y is [output pixels,
// FILTERS]. Each of the GROUPS is one product of the batch.

#define GROUP_CHANNELS (CHANNELS / GROUPS)
#define GROUP_FILTERS (FILTERS / GROUPS)
#define PATCH (TAPS * GROUP_CHANNELS)

// Where entry `cell`, which is (tap, channel), of an output pixel's patch lies in x.
FUNCTION bool find_in_patch(Index group, Index pixel, Index cell, Index* at) {
  Index input;
  const bool real = find_input(pixel, DIV(cell, GROUP_CHANNELS), &input);
  *at = input * CHANNELS + group * GROUP_CHANNELS + MOD(cell, GROUP_CHANNELS);
  return real;
}

FUNCTION bool find_in_filter(Index group, Index filter, Index cell, Index* at) {
  *at = (group * GROUP_FILTERS + filter) * PATCH + cell;
  return true;
}

FUNCTION bool find_in_output(Index group, Index pixel, Index filter, Index* at) {
  *at = pixel * FILTERS + group * GROUP_FILTERS + filter;
  return true;
}

#ifdef FORWARD
// y[pixel, filter] = sum over the cells of patch[pixel, cell] w[filter, cell]
#define depth(group) K
#define find_a find_in_patch
#define find_b find_in_filter
#define find_y find_in_output
#endif

#ifdef GRAD_WEIGHT
// dw[filter, cell] = sum over the pixels of dy[pixel, filter] patch[pixel, cell]
#define depth(group) K
#define find_a(group, filter, pixel, at) find_in_output(group, pixel, filter, at)
#define find_b(group, cell, pixel, at) find_in_patch(group, pixel, cell, at)
#define find_y find_in_filter
#endif

#ifdef GRAD_INPUT
// dx[pixel, channel] = sum over (tap, filter) of dy[output, filter] w[filter, tap, channel], where
// `output` is the pixel that has this tap on `pixel`.
//
// Under a stride s only every s-th tap can lie on a given pixel. So the pixels of an undilated axis
// are dealt into PERIOD = s phases, and each phase is a product of its own, over its own taps. The
// batch is then (phase, group), and a row is the pixel at row * PERIOD + phase along each axis.

#define PHASES(axis) LESSER(PERIOD(axis), IN(axis))
#define PHASE_PIXELS(axis) CEIL_DIV(IN(axis), PERIOD(axis))
#define MOST_TAPS(axis) CEIL_DIV(SIZE(axis), PERIOD(axis))

FUNCTION Index first_tap(int axis, Index phase) { return MOD(phase + PAD(axis), PERIOD(axis)); }

// Otherwise the phase has one tap fewer.
FUNCTION bool has_most_taps(int axis, Index phase) {
  return first_tap(axis, phase) + (MOST_TAPS(axis) - 1) * PERIOD(axis) < SIZE(axis);
}

// Like peel, for the taps of a phase; both divisors are constants.
FUNCTION Index peel_tap(Index* taps, int axis, Index phase) {
  if (has_most_taps(axis, phase) || MOST_TAPS(axis) == 1) return peel(taps, MOST_TAPS(axis));
  return peel(taps, MOST_TAPS(axis) - 1);
}

FUNCTION Index depth(Index batch) {
  Index phases = DIV(batch, GROUPS), count = GROUP_FILTERS;
  EACH_AXIS_OUTWARDS(axis) {
    count *= MOST_TAPS(axis) - (has_most_taps(axis, peel(&phases, PHASES(axis))) ? 0 : 1);
  }
  return count;
}

FUNCTION bool find_a(Index batch, Index row, Index k, Index* at) {
  Index phases = DIV(batch, GROUPS), taps = DIV(k, GROUP_FILTERS), output = 0, pitch = 1;
  bool real = true;
  EACH_AXIS_OUTWARDS(axis) {
    const Index phase = peel(&phases, PHASES(axis));
    Index o = peel(&row, PHASE_PIXELS(axis)) + DIV(phase + PAD(axis), PERIOD(axis)) -
              peel_tap(&taps, axis, phase) * DILATION(axis);
    if (PERIOD(axis) != STRIDE(axis)) {
      real &= (o >= 0) & (MOD(o, STRIDE(axis)) == 0);
      o = DIV(o, STRIDE(axis));
    }
    real &= WITHIN(o, OUT(axis));
    output += o * pitch, pitch *= OUT(axis);
  }
  find_in_output(MOD(batch, GROUPS), output + row * pitch, MOD(k, GROUP_FILTERS), at);
  return real;
}

FUNCTION bool find_b(Index batch, Index channel, Index k, Index* at) {
  Index phases = DIV(batch, GROUPS), taps = DIV(k, GROUP_FILTERS), tap = 0, pitch = 1;
  EACH_AXIS_OUTWARDS(axis) {
    const Index phase = peel(&phases, PHASES(axis));
    tap += (first_tap(axis, phase) + peel_tap(&taps, axis, phase) * PERIOD(axis)) * pitch;
    pitch *= SIZE(axis);
  }
  const Index cell = tap * GROUP_CHANNELS + channel;
  return find_in_filter(MOD(batch, GROUPS), MOD(k, GROUP_FILTERS), cell, at);
}

FUNCTION bool find_y(Index batch, Index row, Index channel, Index* at) {
  Index phases = DIV(batch, GROUPS), pixel = 0, pitch = 1;
  bool real = true;
  EACH_AXIS_OUTWARDS(axis) {
    const Index i = peel(&row, PHASE_PIXELS(axis)) * PERIOD(axis) + peel(&phases, PHASES(axis));
    real &= i < IN(axis);
    pixel += i * pitch, pitch *= IN(axis);
  }
  *at = (pixel + row * pitch) * CHANNELS + MOD(batch, GROUPS) * GROUP_CHANNELS + channel;
  return real;
}
#endif
