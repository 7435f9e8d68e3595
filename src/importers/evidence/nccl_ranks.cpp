#include "importers/evidence/nccl_ranks.h"

#include <algorithm>

#include "base/error.h"
#include "base/math.h"
#include "base/text.h"

namespace caravan::importers {

void NcclRanks::add(std::string_view line, const Words& words, const LineReader& lines) {
  const auto number = as_number(word_after(words, "Rank"));
  if (!number) return;
  if (*number < 0 || *number >= cluster::kMaxGpus || ++lines_ > cluster::kMaxGpus)
    throw InputError("{}: ranks must be from 0 to {}", lines.where(), cluster::kMaxGpus - 1);
  const auto rank = static_cast<int>(*number);
  std::string host = as_name(word_after(words, "on"));
  if (rank == 0) ++copies_;
  if (as_number(word_after(words, "Group")) > 0) {
    other_hosts_.insert(std::move(host));
    other_ranks_.insert(rank);
    return;
  }
  by_host_[std::move(host)].insert(rank);
  ranks_.insert(rank);
  const std::size_t bus = line.find(']', line.find(" device "));
  if (device_.empty() && bus != std::string_view::npos) device_ = printable(as_name(line.substr(bus + 1)));
}

int NcclRanks::ranks() const {
  return ranks_.empty() || !other_ranks_.empty() ? static_cast<int>(ranks_.size()) : *ranks_.rbegin() + 1;
}

int NcclRanks::nodes() const {
  if (ranks_.empty() || std::ssize(ranks_) < ranks()) return 0;
  if (copies_ <= 1) return static_cast<int>(by_host_.size());
  std::size_t most = 1;
  for (const auto& [host, own] : by_host_) most = std::max(most, own.size());
  return ceil_div(ranks(), static_cast<int>(most));
}

std::optional<Evidence::SplitJob> NcclRanks::split_job(const std::string& source) const {
  if (other_ranks_.empty()) return std::nullopt;
  std::set<std::string> hosts = other_hosts_;
  for (const auto& [host, own] : by_host_) hosts.insert(host);
  return {{static_cast<int>(ranks_.size() + other_ranks_.size()), static_cast<int>(hosts.size()), source}};
}

}  // namespace caravan::importers
