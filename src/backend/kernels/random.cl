// The counter-based random numbers that every back end shares.

#define MIX(bits) x0 += x1, x1 = ROTATE_LEFT(x1, bits##u) ^ x0
#define EVEN_ROUNDS MIX(13), MIX(15), MIX(26), MIX(6)
#define ODD_ROUNDS MIX(17), MIX(29), MIX(16), MIX(24)

// UnitInterval(Threefry(key, x0, x1)[0]) of lionet/random.h.
FUNCTION float draw(uint k0, uint k1, uint x0, uint x1) {
  const uint k2 = k0 ^ k1 ^ 0x1BD11BDAu;
  x0 += k0, x1 += k1;
  EVEN_ROUNDS, x0 += k1, x1 += k2 + 1;
  ODD_ROUNDS, x0 += k2, x1 += k0 + 2;
  EVEN_ROUNDS, x0 += k0, x1 += k1 + 3;
  ODD_ROUNDS, x0 += k1, x1 += k2 + 4;
  EVEN_ROUNDS, x0 += k2;
  return (float)(x0 >> 8) * (1.0f / 16777216.0f);
}
