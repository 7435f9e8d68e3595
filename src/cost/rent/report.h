#pragma once

#include "base/error.h"
#include "base/report/document.h"
#include "cost/rent/ranking.h"

// The result of `rent`.
namespace caravan::rent {

/// One workload, ranked.
struct RentCase {
  /// "qwen3-8b, lora"
  std::string label;
  Workload workload;
  RentRanking ranking;
};

struct RentAnswer {
  /// The one that was asked for, and then those that it is compared with.
  std::vector<RentCase> cases;
  /// The options point into it.
  std::shared_ptr<const offers::Catalog> catalog;
  Conditions conditions;
  /// Of the first case; nothing if no offer is feasible.
  std::optional<Option> choice;
  /// How many options to list, if not as many as suit each form.
  std::optional<int> top;

  const RentCase& first() const { return cases.front(); }
};

void list_columns(Columns<RentAnswer>& columns);
void compose(Document& document, const RentAnswer& answer);
std::string to_csv(const RentAnswer& answer);
/// An option at a time, since they may be many.
void print_json(const RentAnswer& answer);

inline ExitCode exit_code(const RentAnswer& answer) { return answer.choice ? ExitCode::Done : ExitCode::NothingFits; }

}  // namespace caravan::rent
