// The loops that move blocks of numbers: what packs the operands of products, and what the ops that
// only rearrange a tensor are made of. Each rounds or widens where the two types differ.
#pragma once

#include <cstdint>

#include "backend/cpu/numbers.h"

namespace lionet::cpu {

// to[i * to_pitch + j] = from[i * from_pitch + j], for i < rows and j < columns.
void CopyBlock(Numbers from, int64_t from_pitch, int64_t rows, int64_t columns, Numbers to,
               int64_t to_pitch);

inline void CopyNumbers(Numbers from, int64_t count, Numbers to) {
  CopyBlock(from, 0, 1, count, to, 0);
}

// to[j * to_pitch + i] = from[i * from_pitch + j], likewise.
void TransposeBlock(Numbers from, int64_t from_pitch, int64_t rows, int64_t columns, Numbers to,
                    int64_t to_pitch);

// Word (i, j) of `to` gets the numbers (2 i, j) and (2 i + 1, j) of `from`, for i < words. Rows
// from `rows` on count as 0. Whole vectors are written.
void PairRows(const Bfloat16* from, int64_t from_pitch, int64_t rows, int64_t columns, float* to,
              int64_t to_pitch, int64_t words);

// to[i * to_pitch + j] = from[i * from_pitch + j] + addend[i * addend_pitch + j]. `to` may be the
// addend, which may be null.
void AddBlock(const float* from, int64_t from_pitch, int64_t rows, int64_t columns, Numbers addend,
              int64_t addend_pitch, Numbers to, int64_t to_pitch);

// to[i] += from[i], for i < count.
void AddTo(Numbers from, int64_t count, float* to);

// Row i of `to`, for i < rows, is the sum over the t < taps of weights[i, t] times row firsts[i] +
// t of `from`. A row of weight 0 is not read.
void WeighRows(Numbers from, const int32_t* firsts, const float* weights, int64_t taps,
               int64_t rows, int64_t columns, Numbers to);

}  // namespace lionet::cpu
