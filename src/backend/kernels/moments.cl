// For reduce.cl: the mean, variance and gain of each channel of x [SAMPLES, CHANNELS].

// Moments about a pivot rather than about 0, so that a large mean does not cancel the variance's
// digits, and one pass is enough. It is the median of three scattered samples, as any one, such as
// an image's corner, may lie far from the mean.
#define WITNESS(part, of) (x + (Index)(SAMPLES / (of) * (part)) * CHANNELS + column)
#define MEDIAN(a, b, c) fmax(fmin(a, b), fmin(fmax(a, b), c))

FUNCTION void add_terms(float sums[SUMS][WIDTH], Index row, Index column, OPERANDS) {
  LOAD(value, x + row * CHANNELS + column);
  LOAD(early, WITNESS(2, 13));
  LOAD(middle, WITNESS(5, 11));
  LOAD(late, WITNESS(6, 7));
  EACH(lane, WIDTH) {
    const float distance = value[lane] - MEDIAN(early[lane], middle[lane], late[lane]);
    sums[0][lane] += distance;
    sums[1][lane] += distance * distance;
  }
}

FUNCTION void finish(const float* sums, Index column, OPERANDS) {
  const float drift = sums[0] / (float)SAMPLES;
  const float spread = sums[1] / (float)SAMPLES - drift * drift;
  const float early = GET(WITNESS(2, 13)), middle = GET(WITNESS(5, 11)), late = GET(WITNESS(6, 7));
  mean[column] = MEDIAN(early, middle, late) + drift;
  variance[column] = spread < 0.0f ? 0.0f : spread;
  gain[column] = rsqrt(variance[column] + EPSILON);
}
