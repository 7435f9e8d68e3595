#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "importers/evidence/benchmarks.h"

// The parts of a table that nccl-tests prints.
namespace caravan::importers {

/// The "# Rank" lines above a table of nccl-tests.
class NcclRanks {
 public:
  void add(std::string_view line, const Words& words, const LineReader& lines);
  bool empty() const { return by_host_.empty(); }

  /// Built without MPI, or against another than the launcher's, each process is a test of its own with a rank 0.
  int copies() const { return copies_; }
  /// Of one collective: one copy's, and under NCCL_TESTS_SPLIT one group's.
  int ranks() const;
  /// Those ranks'; 0 if some of them are not listed.
  int nodes() const;
  /// All groups together, if there are several.
  std::optional<Evidence::SplitJob> split_job(const std::string& source) const;
  /// The first GPU's name.
  const std::string& device() const { return device_; }

 private:
  /// Of the first group.
  std::map<std::string, std::set<int>> by_host_;
  std::set<int> ranks_;
  std::set<std::string> other_hosts_;
  std::set<int> other_ranks_;
  int copies_ = 0;
  int lines_ = 0;
  std::string device_;
};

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
