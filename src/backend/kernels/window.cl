// The geometry of a window over AXES axes. IN, OUT, SIZE, STRIDE, PAD, DILATION and PADDED are
// constants of an axis. A pixel is a flat index over the images and their spatial axes; a tap is a
// flat index over the window's TAPS cells.

#define EACH_AXIS_OUTWARDS(axis) _Pragma("unroll") for (int axis = AXES - 1; axis >= 0; --axis)

// Removes the innermost coordinate, which has `size` values, from a flat index and returns it.
FUNCTION Index peel(Index* index, Index size) {
  const Index coordinate = MOD(*index, size);
  *index = DIV(*index, size);
  return coordinate;
}

// Finds the input pixel under a tap of an output pixel; false if that is padding along one of the
// first `axes`. The pixel's part and the tap's are summed apart, so that a loop over either hoists
// the other.
#define find_input(output, tap, input) find_along(AXES, output, tap, input)
FUNCTION bool find_along(int axes, Index output, Index tap, Index* input) {
  bool real = true;
  Index corner = 0, shift = 0, pitch = 1;
  EACH_AXIS_OUTWARDS(axis) {
    const Index start = peel(&output, OUT(axis)) * STRIDE(axis) - PAD(axis);
    const Index reach = peel(&tap, SIZE(axis)) * DILATION(axis);
    if (axis < axes && PADDED(axis)) real &= WITHIN(start + reach, IN(axis));
    corner += start * pitch, shift += reach * pitch, pitch *= IN(axis);
  }
  *input = corner + output * pitch + shift;
  return real;
}

// At most COVERS(axis) windows along an axis, and ALL_COVERS in all, reach over one input pixel.
// Finds the output pixel of the `nth` of them, and its tap on the input; false if it has none.
FUNCTION bool find_output(Index input, Index nth, Index* output, Index* tap) {
  bool real = true;
  Index pitch = 1, tap_pitch = 1;
  *output = *tap = 0;
  EACH_AXIS_OUTWARDS(axis) {
    const Index padded = peel(&input, IN(axis)) + PAD(axis);
    const Index o = LESSER(DIV(padded, STRIDE(axis)), OUT(axis) - 1) - peel(&nth, COVERS(axis));
    const Index reach = padded - o * STRIDE(axis), k = DIV(reach, DILATION(axis));
    real &= (o >= 0) & (k < SIZE(axis)) & (MOD(reach, DILATION(axis)) == 0);
    *output += o * pitch, pitch *= OUT(axis);
    *tap += k * tap_pitch, tap_pitch *= SIZE(axis);
  }
  *output += input * pitch;
  return real;
}

// Small windows unroll whole, which turns the arithmetic on taps into constants.
#if IS_GPU && TAPS <= 27
#define EACH_TAP(tap, count) EACH(tap, count)
#else
#define EACH_TAP(tap, count) OVERLAPPED for (Index tap = 0; tap < (count); ++tap)
#endif
