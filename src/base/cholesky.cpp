#include "base/cholesky.h"

#include <cmath>
#include <numeric>

namespace caravan {

void Cholesky::solve_lower(Vector& b) const {
  for (std::size_t i = 0; i < size(); ++i) {
    const Vector& row = rows_[i];
    b[i] = (b[i] - std::inner_product(row.begin(), row.end() - 1, b.begin(), 0.0)) / row.back();
  }
}

void Cholesky::append(Vector row) {
  solve_lower(row);
  row.back() = std::sqrt(row.back() - std::inner_product(row.begin(), row.end() - 1, row.begin(), 0.0));
  rows_.push_back(std::move(row));
}

Cholesky::Vector Cholesky::solve(Vector b) const {
  solve_lower(b);
  for (std::size_t i = size(); i-- > 0;) {
    b[i] /= rows_[i][i];
    for (std::size_t j = 0; j < i; ++j) b[j] -= rows_[i][j] * b[i];
  }
  return b;
}

double Cholesky::quadratic(Vector b) const {
  solve_lower(b);
  return std::inner_product(b.begin(), b.end(), b.begin(), 0.0);
}

}  // namespace caravan
