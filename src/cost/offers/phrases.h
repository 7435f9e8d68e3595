#pragma once

#include "cost/offers/machines.h"

// The words that people head columns with, and type into cells.
namespace caravan::offers {

inline constexpr Seconds kBilledHour{3600};
/// A twelfth of a year, as providers count it.
inline constexpr Seconds kBilledMonth = 730 * kBilledHour;
inline constexpr Seconds kLongestTerm = 1200 * kBilledMonth;

/// A text as words in lower case: "PricePerGPU ($/hr)" has price, per, gpu, $, per and hr. Numbers stand apart,
/// and "RD$" has rd and rd$.
class Phrase {
 public:
  explicit Phrase(std::string_view text);

  bool has(std::initializer_list<std::string_view> words) const;
  /// Whether it has no word but these.
  bool only(std::initializer_list<std::string_view> words) const;
  const std::vector<std::string>& words() const { return words_; }
  /// The first that is written in other letters or signs than the words, or nothing.
  const std::string& foreign_word() const { return foreign_word_; }

  std::optional<Seconds> period() const;
  /// If it names several, as "per month (24 h a day)" does, only "per" can settle it.
  std::optional<Seconds> price_period() const;
  std::optional<Market> market() const;
  /// Whether it speaks of one GPU, or of a node. If it names both, only "per" can settle it.
  std::optional<bool> per_gpu() const;
  /// "3 years", "12mo", "monthly". A bare number is in `unit`. Nothing if it can be read as several.
  std::optional<Seconds> duration(std::optional<Seconds> unit) const;
  /// Removes the term from a heading such as "3 yr price per month", where it is not the price's period.
  std::optional<Seconds> take_term();
  /// "8x400G InfiniBand", "3.2 Tb/s", "NDR". A bare number is in Gb/s. `ports` multiplies a rate without a count.
  std::optional<Network> network(double ports) const;

 private:
  std::vector<std::string> words_;
  std::string foreign_word_;
  /// "GB/s", and not "Gb/s".
  bool in_bytes_ = false;
};

/// As people and spreadsheets in several languages write it. An empty cell is a no.
std::optional<bool> yes_or_no(std::string_view cell);

/// What a column of a sheet holds.
enum class Role {
  Other,
  Price,
  Gpu,
  Gpus,
  GpuMemory,
  HostMemory,
  Nodes,
  Provider,
  Instance,
  Region,
  Market,
  Spot,
  Commitment,
  Network,
  Form,
  Currency,
  Unit
};

Role role_of(const Phrase& heading);

}  // namespace caravan::offers
