#include "importers/evidence/nccl_table.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "base/error.h"
#include "base/math.h"
#include "base/text.h"

namespace caravan::importers {
namespace {

constexpr double kLargest = 1e15;

/// 0 for a word that is no type.
int type_bytes(std::string_view word) {
  constexpr auto kTypes = std::to_array<std::pair<std::string_view, int>>({{"float", 4},
                                                                           {"double", 8},
                                                                           {"half", 2},
                                                                           {"bfloat16", 2},
                                                                           {"int8", 1},
                                                                           {"uint8", 1},
                                                                           {"char", 1},
                                                                           {"int", 4},
                                                                           {"int32", 4},
                                                                           {"uint32", 4},
                                                                           {"int64", 8},
                                                                           {"uint64", 8},
                                                                           {"f8", 1},
                                                                           {"fp8", 1}});
  for (const auto& [name, bytes] : kTypes) {
    if (word == name || (name.ends_with("8") && word.starts_with(name))) return bytes;
  }
  return 0;
}

/// rccl-tests marks too large an error with a star.
std::optional<double> cell(std::string_view word) {
  const auto number = as_number(word.substr(0, word.find('*')));
  return number && std::abs(*number) < kLargest ? number : std::nullopt;
}

}  // namespace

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

NcclColumns read_nccl_header(const Words& words) {
  const auto has = [&](std::string_view word) { return std::ranges::find(words, word) != words.end(); };
  NcclColumns columns{.redop = has("redop") || has("op"), .counts_wrong = has("#wrong")};
  if (has("bytes")) columns.time_unit = Seconds(1e-3);
  const auto first = std::ranges::find(words, "busbw");
  const auto second = first == words.end() ? first : std::find(first + 1, words.end(), "busbw");
  columns.half = second == words.end() ? 0 : second - first;
  return columns;
}

std::optional<NcclRow> NcclRow::start(const Words& words, const NcclColumns& columns) {
  for (std::size_t i = 2; i < words.size(); ++i) {
    const int bytes = type_bytes(words[i]);
    if (bytes == 0) continue;
    const auto size = cell(words[i - 2]);
    const auto count = cell(words[i - 1]);
    if (!size || !count) return {};
    NcclRow row;
    row.columns_ = columns;
    row.size_ = Bytes(*size);
    row.parted_ = *size > 1.5 * *count * bytes;
    row.reduces_ = i + 1 < words.size() && !words[i + 1].starts_with("none") && !cell(words[i + 1]);
    row.take(words, i + 1);
    return row;
  }
  return {};
}

void NcclRow::take(const Words& words, std::size_t first) {
  constexpr std::size_t kMaxValues = 64;
  for (std::size_t i = first; i < words.size() && values_.size() < kMaxValues; ++i) {
    const auto number = cell(words[i]);
    const bool decimals = words[i].find_first_of(".,") != std::string_view::npos && !contains(words[i], "e");
    if (number || !values_.empty()) values_.push_back({number, number && decimals});
  }
}

void NcclRow::resume(const Words& words) {
  const auto is_value = [](std::string_view word) { return word == "N/A" || cell(word); };
  const auto first = std::ranges::find_if(words, is_value);
  if (words.end() - first >= 4 && std::all_of(first, first + 3, is_value)) take(words, first - words.begin());
}

std::optional<std::size_t> NcclRow::bus_column() const {
  // The bandwidths always have decimals and the check after them never does, whichever columns come before.
  for (std::size_t i = 2; i < values_.size(); ++i) {
    const bool ends = i + 1 == values_.size() || !values_[i + 1].has_decimals;
    if (ends && values_[i].has_decimals && values_[i - 1].has_decimals && values_[i - 2].number > 0) return i;
  }
  return {};
}

std::optional<double> NcclRow::value(std::size_t column) const {
  return column < values_.size() ? values_[column].number : std::nullopt;
}

bool NcclRow::complete() const {
  const auto bus = bus_column();
  return bus && values_.size() > *bus + columns_.half + 1;
}

std::optional<cluster::CollectiveCurve::Point> NcclRow::point() const {
  const auto bus = bus_column();
  if (!bus) return {};
  return {{size_, value(*bus - 2).value_or(0) * columns_.time_unit, Bandwidth(value(*bus).value_or(0) * 1e9)}};
}

std::optional<double> NcclRow::wrong_values() const {
  const std::size_t check = bus_column().value_or(values_.size()) + 1;
  const auto wrong = value(check);
  if (!wrong) return {};
  if (!columns_.counts_wrong) return 0;
  return *wrong + (columns_.half > 0 ? value(check + columns_.half).value_or(0) : 0);
}

double NcclRow::bus_ratio() const {
  const std::size_t bus = bus_column().value_or(1);
  const double algorithm = value(bus - 1).value_or(0);
  return algorithm > 0 ? value(bus).value_or(0) / algorithm : 0;
}

std::vector<std::string_view> NcclRow::collectives(int ranks) const {
  using Names = std::vector<std::string_view>;
  const std::size_t bus = bus_column().value_or(2);
  const bool has_root = bus > 2;
  if (has_root && value(0) >= 0) {
    if (reduces_) return {"reduce"};
    return parted_ ? Names{"gather", "scatter"} : Names{"broadcast"};
  }
  // Neither alltoall nor sendrecv can work in place, so they leave that half unchecked.
  const bool checked = columns_.counts_wrong && value(bus + 1);
  const bool exchange = checked && !value(bus + 1 + columns_.half);
  if (parted_) {
    if (reduces_) return {"reduce_scatter"};
    if (!has_root) return {columns_.redop ? "alltoall" : "all_gather"};
    if (checked) return {exchange ? "alltoall" : "all_gather"};
    return {"all_gather", "alltoall"};
  }
  if (!reduces_ || exchange) return {"sendrecv"};
  if (ranks == 2 && has_root && !checked) return {"all_reduce", "sendrecv"};
  return {ranks > 2 && std::abs(bus_ratio() - 1) < 0.01 ? "sendrecv" : "all_reduce"};
}

}  // namespace caravan::importers
