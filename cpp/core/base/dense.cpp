#include "core/base/dense.hpp"

#include <algorithm>
#include <vector>

#include "core/base/eight.hpp"

namespace xdcf {

void product(Matrix<const float> a, Matrix<const float> b, Matrix<float> out,
             const Workers& workers) {
  workers.parallel_for(a.rows, 512, [&](Offset begin, Offset end, int) {
    Offset row = begin;
    for (; row + 8 <= end; row += 8) {
      for (Offset column = 0; column < b.cols; column += 8) {
        Eight sums[8] = {};
        for (Offset inner = 0; inner < a.cols; ++inner) {
          const Eight right = load8(b[inner] + column);
#pragma GCC unroll 8
          for (int below = 0; below < 8; ++below) sums[below] += a[row + below][inner] * right;
        }
#pragma GCC unroll 8
        for (int below = 0; below < 8; ++below) store(out[row + below] + column, sums[below]);
      }
    }
    for (; row < end; ++row) times_matrix(a[row], b.data, b.cols, a.cols, b.cols, out[row]);
  });
}

void cross_product(Matrix<const float> a, Matrix<const float> b, Matrix<double> out,
                   const Workers& workers) {
  constexpr Offset kRun = 64;  // rows that stay in the nearest cache while every tile visits them
  constexpr Offset kSpan = 1024;  // rows summed in single precision
  const Offset size = a.cols * b.cols, grain = std::max(kSpan, round_up(a.rows / 64, kSpan));
  const bool symmetric = a.data == b.data && a.cols == b.cols;
  std::vector<std::vector<double>> chunks(chunk_count(a.rows, grain), std::vector<double>(size));
  workers.parallel_for(a.rows, grain, [&](Offset begin, Offset end, int) {
    std::vector<float> sums;
    for (Offset span = begin; span < end; span += kSpan) {
      sums.assign(size, 0);
      for (Offset run = span; run < std::min(span + kSpan, end); run += kRun) {
        for (Offset i = 0; i < a.cols; i += 8) {
          for (Offset j = 0; j < (symmetric ? i + 8 : b.cols); j += 8) {
            add_tile(a[run] + i, a.cols, b[run] + j, b.cols, std::min(kRun, end - run),
                     &sums[i * b.cols + j], b.cols);
          }
        }
      }
      for (Offset at = 0; at < size; ++at) chunks[begin / grain][at] += sums[at];
    }
  });
  add_in_order(chunks, out);
  for (Offset i = 0; symmetric && i < a.cols; ++i) {
    for (Offset j = 0; j < i; ++j) out[j][i] = out[i][j];
  }
}

void sum_rows(Sparse pattern, Span<const float> weights, Matrix<const float> b, Matrix<float> out,
              const Workers& workers) {
  workers.parallel_for(pattern.rows(), 128, [&](Offset begin, Offset end, int) {
    for (Offset row = begin; row < end; ++row) {
      std::fill_n(out[row], b.cols, 0.0f);
      const Span<const Code> columns = pattern[row];
      for (Offset at = 0; at < columns.size; ++at) {
        prefetch_row(b[columns[std::min(at + 8, columns.size - 1)]], b.cols);
        add_scaled(out[row], weights.size ? weights[pattern.starts[row] + at] : 1, b[columns[at]],
                   b.cols);
      }
    }
  });
}

}  // namespace xdcf
