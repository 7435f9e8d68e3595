#pragma once

#include <map>
#include <set>
#include <string>

#include "importers/evidence/benchmarks.h"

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

}  // namespace caravan::importers
