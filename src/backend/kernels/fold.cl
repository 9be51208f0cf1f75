// After window.cl: adds up patches [output pixels, TAPS, CHANNELS], each where its window lies,
// into dx [input pixels, CHANNELS]. A thread gathers WIDTH channels of one pixel.

KERNEL(fold) {
  BIND_OPERANDS;
  TAKE_ELEMENTS;
  float sum[WIDTH] = {0.0f};
  EACH_TAP(nth, ALL_COVERS) {
    Index output, tap;
    const bool real = find_output(DIV(first, CHANNELS), nth, &output, &tap);
    const Index at = (output * TAPS + tap) * CHANNELS + MOD(first, CHANNELS);
    float term[WIDTH];
    load_or_zero(term, patches, at, real, WIDTH);
    EACH(lane, WIDTH) sum[lane] += term[lane];
  }
  store(dx + first, sum, WIDTH);
}
