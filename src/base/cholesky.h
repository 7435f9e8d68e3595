#pragma once

#include <vector>

namespace caravan {

/// A symmetric positive-definite matrix A, as the L of A = L L'.
class Cholesky {
 public:
  using Vector = std::vector<double>;

  /// Makes A one larger. `row` is its new last row, which ends on the diagonal.
  void append(Vector row);

  std::size_t size() const { return rows_.size(); }
  /// The x of A x = b.
  Vector solve(Vector b) const;
  /// b' inverse(A) b
  double quadratic(Vector b) const;

 private:
  void solve_lower(Vector& b) const;

  std::vector<Vector> rows_;
};

}  // namespace caravan
