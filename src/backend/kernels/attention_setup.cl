// The small kernels that run before an attention.

#ifdef ENTRY_attention_runs
// For each of the COUNT keys of all sequences, the begin and the end of its run of equal segments.
KERNEL(attention_runs) {
  BIND_OPERANDS;
  TAKE_ELEMENTS;
  int begin = (int)MOD(first, KEY_STEPS), end = begin;
  GLOBAL const int* ids = segments + (first - begin);
  while (begin > 0 && ids[begin - 1] == segments[first]) --begin;
  while (end < KEY_STEPS && ids[end] == segments[first]) ++end;
  ((GLOBAL int*)runs)[2 * first] = begin;
  ((GLOBAL int*)runs)[2 * first + 1] = end;
}
#endif

#ifdef ENTRY_attention_bias
// A row of the bias is PAIRS words of two numbers. A hidden key gets -32768: near the largest
// float, the rounding of a fused multiply-add in the softmax could overflow the exponential.
KERNEL(attention_bias) {
  BIND_OPERANDS;
  TAKE_ELEMENTS;
  GLOBAL const int* run = (GLOBAL const int*)runs + 2 * DIV(first, PAIRS);
  float words[WIDTH];
  EACH(i, WIDTH) {
    const int key = 2 * ((int)MOD(first, PAIRS) + i) - run[0], count = run[1] - run[0];
    words[i] = FLOAT_BITS(narrow_pair(WITHIN(key, count) ? 0.0f : -32768.0f,
                                      WITHIN(key + 1, count) ? 0.0f : -32768.0f));
  }
  store(bias + first, words, WIDTH);
}
#endif

#ifdef ENTRY_attention_setup
// Puts the lengths and the counter as a vendor's fused kernel takes them; see attention.h.
// A thread takes one of the COUNT sequences.
KERNEL(attention_setup) {
  BIND_OPERANDS;
  TAKE_ELEMENTS;
#ifdef HAS_LENGTHS
  ((GLOBAL int*)query_lengths)[first] = QUERY_STEPS;
  ((GLOBAL int*)key_lengths)[first] = CLAMPED(lengths[first], 1, KEY_STEPS);
#endif
#ifdef DROPOUT
  if (first == 0) {
    // The first sample goes into the seed, as the draws of nearby offsets would overlap.
    const uint k0 = (uint)counter[0] ^ STREAM_LOW, k1 = (uint)counter[1] ^ STREAM_HIGH;
    *(GLOBAL UInt64*)seed = (UInt64)(k1 + (uint)counter[2] * 0x9E3779B9u) << 32 | k0;
    *(GLOBAL UInt64*)offset = 0;
  }
#endif
}
#endif
