// Layer normalisation of x [rows, LENGTH]. The kernels follow rows.cl; they go over a row several
// times, and all but the first come from the cache.

// Declares `name`, WIDTH of (x - centre) * factor.
#define LOAD_NORMAL(name, column, centre, factor) \
  LOAD(name, x + row * LENGTH + column);          \
  EACH(i, WIDTH) name[i] = (name[i] - centre) * factor

#ifdef ENTRY_layer_norm
KERNEL(layer_norm) {
  BIND_OPERANDS;
  TAKE_ROW;
  float centre = 0.0f, squares = 0.0f;
#if CENTERS
  EACH_RUN(c) {
    LOAD(value, x + row * LENGTH + c);
    EACH(i, WIDTH) centre += value[i];
  }
  centre = combine(centre, false, cells) / (float)LENGTH;
#endif
  EACH_RUN(c) {
    LOAD_NORMAL(distance, c, centre, 1.0f);
    EACH(i, WIDTH) squares += distance[i] * distance[i];
  }
  const float factor = rsqrt(combine(squares, false, cells) / (float)LENGTH + EPSILON);
  if (writes) {
    if (lane == 0) mean[row] = centre, gain[row] = factor;
    EACH_RUN(c) {
      LOAD_NORMAL(z, c, centre, factor);
      LOAD(stretch, scale + c);
      LOAD(lift, shift + c);
      EACH(i, WIDTH) z[i] = z[i] * stretch[i] + lift[i];
      store(y + row * LENGTH + c, z, WIDTH);
    }
  }
}
#endif

#ifdef ENTRY_layer_norm_grad
KERNEL(layer_norm_grad) {
  BIND_OPERANDS;
  TAKE_ROW;
  const float centre = mean[row], factor = gain[row];
  float level = 0.0f, slope = 0.0f;
  EACH_RUN(c) {
    LOAD_NORMAL(z, c, centre, factor);
    LOAD(gradient, dy + row * LENGTH + c);
    LOAD(stretch, scale + c);
    EACH(i, WIDTH) {
      const float g = gradient[i] * stretch[i];
      level += g, slope += g * z[i];
    }
  }
  level = combine(level, false, cells) / (float)LENGTH;
  slope = combine(slope, false, cells) / (float)LENGTH;
  if (writes && lane == 0) levels[row] = level, slopes[row] = slope;
}
#endif
