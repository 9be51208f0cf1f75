// x [input pixels, CHANNELS] -> patches [output pixels, PITCH], after window.cl. A thread writes
// the same WIDTH columns for REPEATS pixels that lie side by side, so it finds their taps once. It
// loads PIECE channels at a time.
#define LAST (AXES - 1)

KERNEL(unfold) {
  BIND_OPERANDS;
  TAKE_ELEMENTS;
  const Index column = MOD(first, PITCH), pixel = DIV(first, PITCH) * REPEATS;
  float runs[REPEATS][WIDTH];
  EACH(piece, WIDTH / PIECE) {
    const Index place = column + piece * PIECE, tap = DIV(place, CHANNELS);
    const Index along =
        MOD(pixel, OUT(LAST)) * STRIDE(LAST) - PAD(LAST) + MOD(tap, SIZE(LAST)) * DILATION(LAST);
    Index input;
    const bool real = find_along(LAST, pixel, tap, &input) & (tap < TAPS);
    EACH(k, REPEATS) {
      load_or_zero(runs[k] + piece * PIECE, x,
                   (input + k * STRIDE(LAST)) * CHANNELS + MOD(place, CHANNELS),
                   real & WITHIN(along + k * STRIDE(LAST), IN(LAST)), PIECE);
    }
  }
  EACH(k, REPEATS) store(patches + (pixel + k) * PITCH + column, runs[k], WIDTH);
}
