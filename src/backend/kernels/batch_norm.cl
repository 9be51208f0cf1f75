// Batch normalisation of x [SAMPLES, CHANNELS]. Each direction is a pair of sums a channel, by
// reduce.cl, and then one element-wise pass.

#ifdef STATISTICS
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
}
#endif

#ifdef ENTRY_batch_norm
KERNEL(batch_norm) {
  BIND_OPERANDS;
  TAKE_ELEMENTS;
  const Index channel = MOD(first, CHANNELS);
  LOAD(value, x + first);
  LOAD(centre, mean + channel);
  LOAD(spread, variance + channel);
  LOAD(gain, scale + channel);
  LOAD(lift, shift + channel);
  EACH(lane, WIDTH) {
    const float normal = (value[lane] - centre[lane]) * rsqrt(spread[lane] + EPSILON);
    value[lane] = normal * gain[lane] + lift[lane];
  }
  store(y + first, value, WIDTH);
}
#endif

#ifdef PARAMETER_GRADIENTS
// dshift = sum of dy; dscale = sum of dy (x - mean) / sqrt(variance + epsilon).
FUNCTION void add_terms(float sums[SUMS][WIDTH], Index row, Index column, OPERANDS) {
  LOAD(gradient, dy + row * CHANNELS + column);
  LOAD(value, x + row * CHANNELS + column);
  LOAD(centre, mean + column);
  EACH(lane, WIDTH) {
    sums[0][lane] += gradient[lane];
    sums[1][lane] += gradient[lane] * (value[lane] - centre[lane]);
  }
}

FUNCTION void finish(const float* sums, Index column, OPERANDS) {
  dshift[column] = sums[0];
  dscale[column] = sums[1] * rsqrt(variance[column] + EPSILON);
}
#endif

#ifdef ENTRY_batch_norm_grad
// dx = scale r (dy - (dshift + (x - mean) r dscale) / SAMPLES), r = 1 / sqrt(variance + epsilon).
KERNEL(batch_norm_grad) {
  BIND_OPERANDS;
  TAKE_ELEMENTS;
  const Index channel = MOD(first, CHANNELS);
  LOAD(gradient, dy + first);
  LOAD(value, x + first);
  LOAD(centre, mean + channel);
  LOAD(spread, variance + channel);
  LOAD(gain, scale + channel);
  LOAD(dgain, dscale + channel);
  LOAD(dlift, dshift + channel);
  EACH(lane, WIDTH) {
    const float r = rsqrt(spread[lane] + EPSILON);
    const float shared_part = dlift[lane] + (value[lane] - centre[lane]) * r * dgain[lane];
    gradient[lane] = gain[lane] * r * (gradient[lane] - shared_part * (1.0f / (float)SAMPLES));
  }
  store(dx + first, gradient, WIDTH);
}
#endif
