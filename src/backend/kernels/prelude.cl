// What lets one source serve CUDA C and OpenCL C 1.2. It leads every kernel, after the constants.
//
// A kernel's pointers are named by its plan. Its body starts with BIND_OPERANDS, which makes them
// variables; a function that needs them all takes OPERANDS and is called with PASS_OPERANDS.
// Threads of a group work together only where the plan defines GROUP, their number.

#ifdef __CUDACC__

typedef unsigned short ushort;
typedef unsigned int uint;
typedef long long Int64;
typedef unsigned long long UInt64;
#define ENTRY extern "C" __global__
#ifdef RESIDENT  // How many groups a multiprocessor must have registers for.
#define FIXED_GROUP __launch_bounds__(GROUP, RESIDENT)
#else
#define FIXED_GROUP __launch_bounds__(GROUP)
#endif
#define PREFETCH(pointer) asm volatile("prefetch.global.L2 [%0];" ::"l"(pointer))
#define FUNCTION __device__ __forceinline__
#define GLOBAL
#define LOCAL
#define SHARED(type, declarator) __shared__ __align__(16) type declarator
#define BARRIER __syncthreads()
#define GLOBAL_BARRIER __syncthreads()
#define LOCAL_ID ((int)threadIdx.x)
#define GROUP_ID ((Index)blockIdx.x)
#define THREAD_ID ((Index)blockIdx.x * (Index)blockDim.x + (Index)threadIdx.x)
#define FLOAT_BITS(bits) __uint_as_float(bits)
#define BITS_OF(number) __float_as_uint(number)
#define ROTATE_LEFT(word, bits) __funnelshift_l(word, word, bits)
#define BUFFER(type, name, restriction) type* restriction name
#define BIND(type, name)
// From compute capability 9.0 on, a kernel is launched while the one before it still runs. So it
// waits for that one before it touches memory, and then lets the next one be launched.
#if __CUDA_ARCH__ >= 900
#define AWAIT_EARLIER_KERNELS \
  asm volatile("griddepcontrol.wait; griddepcontrol.launch_dependents;" ::: "memory")
#else
#define AWAIT_EARLIER_KERNELS
#endif

#else

typedef long Int64;
typedef ulong UInt64;
#define ENTRY __kernel
#define FIXED_GROUP __attribute__((reqd_work_group_size(GROUP, 1, 1)))
#define PREFETCH(pointer)
#define FUNCTION static inline __attribute__((always_inline))
#define GLOBAL __global
#define LOCAL __local
#define SHARED(type, declarator) __local type declarator __attribute__((aligned(16)))
#define BARRIER barrier(CLK_LOCAL_MEM_FENCE)
#define GLOBAL_BARRIER barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE)
#define LOCAL_ID ((int)get_local_id(0))
#define GROUP_ID ((Index)get_group_id(0))
#define THREAD_ID ((Index)get_global_id(0))
#define FLOAT_BITS(bits) as_float(bits)
#define BITS_OF(number) as_uint(number)
#define ROTATE_LEFT(word, bits) rotate(word, bits)
// A buffer and a byte offset: drivers disagree on where a sub-buffer may start.
#define BUFFER(type, name, restriction) __global type *restriction name##_base, ulong name##_offset
#define BIND(type, name) __global type* const name = name##_base + name##_offset / sizeof(type)
#define AWAIT_EARLIER_KERNELS
#if EXACT
#pragma OPENCL FP_CONTRACT OFF
#endif

#endif

// A Map's operands may overlap. A product's do not, but told so, NVIDIA's compiler sinks the loads
// that gemm.cl starts early past the barrier and the arithmetic that was to hide them, and likewise
// in depthwise_tiles.cl. The threads of solve.cl read what others wrote, so no access of theirs may
// pass a barrier.
#if defined(ENTRY_map) || defined(ENTRY_gemm) || defined(ENTRY_depthwise_tiles) || \
    defined(ENTRY_factor) || defined(ENTRY_substitute)
#define RESTRICT
#elif defined(__CUDACC__)
#define RESTRICT __restrict__
#else
#define RESTRICT restrict
#endif

// CUDA takes what a restricted input holds to be constant, and might load it before the wait.
#ifdef __CUDACC__
#define RESTRICT_INPUT
#else
#define RESTRICT_INPUT RESTRICT
#endif

#ifdef GROUP
#define KERNEL(name) ENTRY void FIXED_GROUP name(ENTRY_PARAMETERS)
#else
#define KERNEL(name) ENTRY void name(ENTRY_PARAMETERS)
#endif

#if WIDE_INDEX
typedef Int64 Index;
typedef UInt64 UIndex;
#else
typedef int Index;
typedef uint UIndex;
#endif

// For operands that are not negative, which makes division by a constant cheaper.
#define DIV(a, b) ((Index)((UIndex)(a) / (UIndex)(b)))
#define MOD(a, b) ((Index)((UIndex)(a) % (UIndex)(b)))
#define CEIL_DIV(a, b) (((a) + (b)-1) / (b))
#define LESSER(a, b) ((b) < (a) ? (b) : (a))
#define GREATER(a, b) ((b) > (a) ? (b) : (a))
#define CLAMPED(a, least, most) LESSER(GREATER(a, least), most)
// 0 <= a < end
#define WITHIN(a, end) ((UIndex)(a) < (UIndex)(end))
#define MINUS_INFINITY FLOAT_BITS(0xff800000u)

// EACH(i, n) { ... } is unrolled, so that arrays indexed by i stay in registers.
#define EACH(i, count) _Pragma("unroll") for (int i = 0; i < (count); ++i)

// Leads a loop whose loads should be in flight together. A CPU overlaps them unasked, and its
// compiler takes much longer over unrolled code.
#define PRAGMA(words) _Pragma(#words)
#if IS_GPU
#define UNROLLED(times) PRAGMA(unroll times)
#else
#define UNROLLED(times) PRAGMA(unroll 1)
#endif
#define OVERLAPPED UNROLLED(8)

// Leads a `do` loop that is not to be unrolled. Mesa's Rusticl, which compiles by way of SPIR-V,
// crashes on that hint. It does not define __SPIR__. It also unrolls a `for` loop whatever the
// hint, and then compiles for minutes, unless the count is HIDDEN behind a 1 that it does not know.
#if defined(__SPIR32__) || defined(__SPIR64__) || defined(__SPIRV32__) || defined(__SPIRV64__)
#define ROLLED
#define HIDDEN(count) ((count) * (int)get_work_dim())
#else
#define ROLLED PRAGMA(unroll 1)
#define HIDDEN(count) (count)
#endif

// Moves 1, 2, 4 or 8 floats between registers and memory that is aligned to as many, or to 4.
#define DEFINE_MOVES(space, read, write)                                                        \
  FUNCTION void read(float* to, space const float* from, int width) {                           \
    if (width >= 4) {                                                                           \
      EACH(i, width / 4) {                                                                      \
        const float4 v = ((space const float4*)from)[i];                                        \
        to[4 * i] = v.x, to[4 * i + 1] = v.y, to[4 * i + 2] = v.z, to[4 * i + 3] = v.w;         \
      }                                                                                         \
    } else if (width == 2) {                                                                    \
      const float2 v = *(space const float2*)from;                                              \
      to[0] = v.x, to[1] = v.y;                                                                 \
    } else {                                                                                    \
      to[0] = from[0];                                                                          \
    }                                                                                           \
  }                                                                                             \
  FUNCTION void write(space float* to, const float* from, int width) {                          \
    if (width >= 4) {                                                                           \
      EACH(i, width / 4) {                                                                      \
        float4 v;                                                                               \
        v.x = from[4 * i], v.y = from[4 * i + 1], v.z = from[4 * i + 2], v.w = from[4 * i + 3]; \
        ((space float4*)to)[i] = v;                                                             \
      }                                                                                         \
    } else if (width == 2) {                                                                    \
      float2 v;                                                                                 \
      v.x = from[0], v.y = from[1];                                                             \
      *(space float2*)to = v;                                                                   \
    } else {                                                                                    \
      to[0] = from[0];                                                                          \
    }                                                                                           \
  }
DEFINE_MOVES(GLOBAL, load_floats, store_floats)
DEFINE_MOVES(LOCAL, load_local, store_local)

// Arithmetic is always float32, but a tensor may be stored in 16 bits: as bfloat16, or as float16
// where the plan sets LOADS_FP16 for the inputs or STORES_FP16 for the outputs. It is a struct so
// that an access that does not go through the macros below cannot compile.
typedef struct {
  ushort bits;
} Narrow;

// To nearest, with ties to even.
FUNCTION uint narrow(float number) {
#if STORES_FP16 && defined(__CUDACC__)
  ushort bits;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(number));
  return bits;
#elif STORES_FP16
  // As Float16 in base/dtype.h does, since some compilers abort on OpenCL's own type.
  const uint bits = BITS_OF(number), size = bits & 0x7fffffffu;
  const uint small = BITS_OF(FLOAT_BITS(size) + 0.5f) - 0x3f000000u;
  const uint normal = (size - (112u << 23) + 0xfffu + (size >> 13 & 1u)) >> 13;
  const uint rounded = size < (113u << 23) ? small : min(normal, 0x7c00u);
  return size > 0x7f800000u ? 0x7fffu : (bits >> 16 & 0x8000u) | rounded;
#else
  const uint bits = BITS_OF(number);
  return number != number ? 0x7fffu : (bits + 0x7fffu + (bits >> 16 & 1u)) >> 16;
#endif
}

#if STORES_FP16
#define NARROW_TYPE "f16"
#else
#define NARROW_TYPE "bf16"
#endif

// Two of them in one word, which is one instruction from compute capability 8.0 on.
FUNCTION uint narrow_pair(float low, float high) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
  uint pair;
  asm("cvt.rn." NARROW_TYPE "x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  return pair;
#else
  return narrow(low) | narrow(high) << 16;
#endif
}

// The number in the lower 16 bits of a word.
FUNCTION float widen(uint word) {
#if !LOADS_FP16
  return FLOAT_BITS(word << 16);
#elif defined(__CUDACC__)
  float number;
  asm("cvt.f32.f16 %0, %1;" : "=f"(number) : "h"((ushort)word));
  return number;
#else
  // The exponent lacks the difference of the biases, 112, or twice that if it is all ones.
  const uint size = word & 0x7fffu;
  const uint bits = size < 0x400u ? BITS_OF((float)size * 0x1p-24f)
                                  : (size << 13) + ((size < 0x7c00u ? 112u : 224u) << 23);
  return FLOAT_BITS((word & 0x8000u) << 16 | bits);
#endif
}

FUNCTION float widen_upper(uint word) {
  return LOADS_FP16 ? widen(word >> 16) : FLOAT_BITS(word & ~0xffffu);
}

// Moves 1, 2, 4 or 8 of them, aligned to as many, in one access.
FUNCTION void load_narrow(float* to, GLOBAL const ushort* from, int width) {
  uint pairs[4];
  if (width == 8) {
    const uint4 v = *(GLOBAL const uint4*)from;
    pairs[0] = v.x, pairs[1] = v.y, pairs[2] = v.z, pairs[3] = v.w;
  } else if (width == 4) {
    const uint2 v = *(GLOBAL const uint2*)from;
    pairs[0] = v.x, pairs[1] = v.y;
  } else if (width == 2) {
    pairs[0] = *(GLOBAL const uint*)from;
  } else {
    to[0] = widen(from[0]);
  }
  EACH(i, width / 2) to[2 * i] = widen(pairs[i]), to[2 * i + 1] = widen_upper(pairs[i]);
}

FUNCTION void store_narrow(GLOBAL ushort* to, const float* from, int width) {
  uint pairs[4];
  EACH(i, width / 2) pairs[i] = narrow_pair(from[2 * i], from[2 * i + 1]);
  if (width == 8) {
    uint4 v;
    v.x = pairs[0], v.y = pairs[1], v.z = pairs[2], v.w = pairs[3];
    *(GLOBAL uint4*)to = v;
  } else if (width == 4) {
    uint2 v;
    v.x = pairs[0], v.y = pairs[1];
    *(GLOBAL uint2*)to = v;
  } else if (width == 2) {
    *(GLOBAL uint*)to = pairs[0];
  } else {
    to[0] = (ushort)narrow(from[0]);
  }
}

// These take a pointer to global memory of either type; OpenCL C cannot overload a function.
#define IS_NARROW(pointer) (sizeof(*(pointer)) == 2)
#define load(to, from, width)                                             \
  (IS_NARROW(from) ? load_narrow(to, (GLOBAL const ushort*)(from), width) \
                   : load_floats(to, (GLOBAL const float*)(from), width))
#define store(to, from, width)                                     \
  (IS_NARROW(to) ? store_narrow((GLOBAL ushort*)(to), from, width) \
                 : store_floats((GLOBAL float*)(to), from, width))
#define GET(from) \
  (IS_NARROW(from) ? widen(*(GLOBAL const ushort*)(from)) : *(GLOBAL const float*)(from))
#define PUT(to, number)                                                   \
  (IS_NARROW(to) ? (void)(*(GLOBAL ushort*)(to) = (ushort)narrow(number)) \
                 : (void)(*(GLOBAL float*)(to) = (number)))

#define load_or_zero(to, from, at, real, width) \
  do {                                          \
    EACH(zeroed, width)(to)[zeroed] = 0.0f;     \
    if (real) load(to, (from) + (at), width);   \
  } while (0)

#ifdef __CUDACC__
// Within 2 + 1.2 |x| units in the last place.
FUNCTION float quick_exp(float x) {
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(x) : "f"(x * 1.442695041f));
  return x;
}

#define SHARED_ADDRESS(pointer) ((uint)__cvta_generic_to_shared(pointer))
// Starts to copy 16 bytes, or zeros, to an address of shared memory, from compute capability 8.0
// on. With `level` "ca" they pass through the first cache, and with "cg" only through the second.
#define copy_async(level, to, from, at, real)                                    \
  asm volatile("cp.async." level ".shared.global [%0], [%1], 16, %2;" ::"r"(to), \
               "l"((from) + ((real) ? (at) : 0)), "r"((real) ? 16 : 0)           \
               : "memory")
#endif

// Declares `name`, the WIDTH floats at `from`.
#define LOAD(name, from) \
  float name[WIDTH];     \
  load(name, from, WIDTH)

// Declares `first`, the first of this thread's WIDTH elements, or returns if all COUNT are taken.
#define TAKE_ELEMENTS                    \
  const Index first = THREAD_ID * WIDTH; \
  if (first >= COUNT) return
