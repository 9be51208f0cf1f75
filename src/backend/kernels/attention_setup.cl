// Puts an attention's lengths and counter as a vendor's fused kernel takes them; see attention.h.
// A thread takes one of the COUNT sequences.

KERNEL(attention_setup) {
  BIND_OPERANDS;
  TAKE_ELEMENTS;
#if MASKED
  ((GLOBAL int*)query_lengths)[first] = STEPS;
  ((GLOBAL int*)key_lengths)[first] = (int)fmin(fmax((float)lengths[first], 1.0f), (float)STEPS);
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
