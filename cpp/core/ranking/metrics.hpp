// Measures of predicted ratings and of ranked lists.
#pragma once

#include "core/base/parallel.hpp"

namespace xdcf {

struct Errors {
  double rmse, mae;
};

Errors rating_errors(Span<const double> predicted, Span<const double> observed,
                     const Workers& workers);

enum ListMetric { kRecall, kPrecision, kNdcg, kAveragePrecision, kHit, kListMetrics };

// Scores each row of `lists` (best first, padded with -1) against that row of `liked`, whose
// columns are sorted and distinct. The definitions are trec_eval's at the cut-off k.
void list_metrics(Matrix<const Code> lists, Sparse liked, Offset k, Matrix<double> metrics,
                  const Workers& workers);

}  // namespace xdcf
