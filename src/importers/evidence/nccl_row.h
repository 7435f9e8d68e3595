#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "importers/evidence/benchmarks.h"

namespace caravan::importers {

/// What the header of a table of nccl-tests says.
struct NcclColumns {
  bool redop = false;
  /// The last column of a half counts wrong values; before 2022 it held the largest error.
  bool counts_wrong = true;
  /// From a column out of place to the same in place.
  std::size_t half = 4;
  Seconds time_unit{1e-6};
};

NcclColumns read_nccl_header(const Words& words);

/// A row of that table. It is printed in three pieces, and other output may come between them.
class NcclRow {
 public:
  /// Nothing unless the words hold a size, a count and a type.
  static std::optional<NcclRow> start(const Words& words, const NcclColumns& columns);
  /// Takes a line that holds only values, and ignores any other.
  void resume(const Words& words);

  bool complete() const;
  Bytes size() const { return size_; }
  /// Out of place; nothing while it has not been printed.
  std::optional<cluster::CollectiveCurve::Point> point() const;
  /// Nothing if the results were not checked.
  std::optional<double> wrong_values() const;

  /// The collectives that print such a row, the likeliest first. The row must have a point.
  std::vector<std::string_view> collectives(int ranks) const;
  /// Bus bandwidth over algorithm bandwidth.
  double bus_ratio() const;

 private:
  void take(const Words& words, std::size_t first);
  /// The place of the first bus bandwidth among the values.
  std::optional<std::size_t> bus_column() const;
  std::optional<double> value(std::size_t column) const;

  struct Value {
    std::optional<double> number;
    bool has_decimals = false;
  };

  NcclColumns columns_;
  Bytes size_;
  /// The count is of one rank's part of the buffer.
  bool parted_ = false;
  bool reduces_ = false;
  std::vector<Value> values_;
};

}  // namespace caravan::importers
