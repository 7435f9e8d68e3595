#pragma once

#include <functional>

#include "base/json_writer.h"
#include "cost/rent/ranking.h"

namespace caravan::rent {

/// One workload, ranked.
struct RentCase {
  /// "qwen3-8b, lora"
  std::string label;
  Workload workload;
  RentRanking ranking;
};

struct RentAnswer {
  const Conditions& conditions;
  /// The one that was asked for, and then those that it is compared with.
  std::vector<RentCase> cases;
  /// Of the first case; null if nothing is feasible.
  const Option* choice = nullptr;
  /// How many options to list.
  std::size_t top = 0;

  const RentCase& first() const { return cases.front(); }
};

/// A table as plain text, for the terminal and the page alike.
struct RentTable {
  std::string id;
  std::string title;
  /// As `Table` takes them.
  std::vector<std::string> headings;
  std::vector<std::vector<std::string>> rows;
  std::vector<std::string> notes;
};

std::string rent_heading(const RentAnswer& answer);
/// "2 x aws p5.48xlarge (16 H100) in us-east-1, spot"
std::string describe(const Option& option);
/// Those that have something to say.
std::vector<RentTable> rent_tables(const RentAnswer& answer);

std::string rent_text(const RentAnswer& answer);
std::string rent_csv(const RentAnswer& answer);
/// In pieces, since the options may be many. `sources` is what was read.
void write_rent_json(const RentAnswer& answer, Json sources, const std::function<void(std::string_view)>& write);
std::string rent_html(const RentAnswer& answer, const std::string& sources);

}  // namespace caravan::rent
