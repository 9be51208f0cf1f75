// Local response normalisation of x [rows, CHANNELS]: y = x s^-BETA, where s is BASE plus GAIN
// times the sum of x^2 over the channels within REACH. A thread takes WIDTH channels; where the
// loops unroll, their windows share loads.

// `row` is where a row starts in x.
FUNCTION float divisor(Index row, Index channel, OPERANDS) {
  float sum = 0.0f;
  for (int step = -REACH; step <= REACH; ++step) {
    const float value = WITHIN(channel + step, CHANNELS) ? GET(x + row + channel + step) : 0.0f;
    sum += value * value;
  }
  return BASE + GAIN * sum;
}

// For s > 0; several times cheaper than pow.
FUNCTION float power(float s, float exponent) { return exp2(exponent * log2(s)); }

#ifdef ENTRY_lrn
KERNEL(lrn) {
  BIND_OPERANDS;
  TAKE_ELEMENTS;
  const Index channel = MOD(first, CHANNELS);
  LOAD(value, x + first);
  EACH(lane, WIDTH) {
    value[lane] *= power(divisor(first - channel, channel + lane, PASS_OPERANDS), -BETA);
  }
  store(y + first, value, WIDTH);
}
#endif

#ifdef ENTRY_lrn_grad
// dx[c] = dy[c] s[c]^-BETA - 2 GAIN BETA x[c] (sum over j near c of dy[j] x[j] s[j]^-BETA / s[j])
KERNEL(lrn_grad) {
  BIND_OPERANDS;
  TAKE_ELEMENTS;
  const Index channel = MOD(first, CHANNELS);
  float direct[WIDTH] = {0.0f}, through_sums[WIDTH] = {0.0f};
#if IS_GPU && REACH <= 4
#pragma unroll
#endif
  for (int j = -REACH; j < WIDTH + REACH; ++j) {
    const bool real = WITHIN(channel + j, CHANNELS);
    const Index at = real ? first + j : first;
    const float s = divisor(first - channel, channel + j, PASS_OPERANDS);
    const float scaled = GET(dy + at) * power(s, -BETA);
    const float term = real ? scaled * GET(x + at) / s : 0.0f;
    EACH(lane, WIDTH) {
      if (j == lane) direct[lane] = scaled;
      if (j >= lane - REACH && j <= lane + REACH) through_sums[lane] += term;
    }
  }
  LOAD(value, x + first);
  EACH(lane, WIDTH) direct[lane] -= 2.0f * GAIN * BETA * value[lane] * through_sums[lane];
  store(dx + first, direct, WIDTH);
}
#endif
