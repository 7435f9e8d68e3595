// The site file, through to the ledger and the reports. A model's speed is taken as given.
#include <cmath>

#include "base/report/output.h"
#include "cost/own/report.h"
#include "fuzz/support.h"

namespace caravan::fuzz {
namespace {

void check_outcome(const own::Outcome& outcome) {
  for (const double figure : {outcome.sum.total(), outcome.present_value, outcome.unit_cost, outcome.per_used_hour()})
    require(std::isfinite(figure) && figure >= 0, "a cost is finite and not negative");
  for (const auto& share : {outcome.utilisation(), outcome.break_even(), outcome.saving()})
    require(std::isfinite(share.value_or(0)) && share.value_or(0) <= 1 + 1e-9, "a share is at most the whole");
  for (const own::WorkCost& work : outcome.workloads)
    require(std::isfinite(work.cost + work.per_run.value_or(0) + work.per_million_tokens.value_or(0)),
            "work has a cost");
  for (const own::Year& year : outcome.years)
    require(year.nodes >= 0 && std::isfinite(year.book_value), "a fleet has a size and a value");
}

}  // namespace

void consume(std::string_view input) {
  // A site can name other files, and only presets are to be read here.
  if (input.find_first_of("/\\") != std::string_view::npos) return;
  own::Ownership answer;
  answer.site = own::read_site(as_file(input, "site.toml"), [](const own::ModelWork&) { return 1000.0; });
  answer.comparison = own::compare(answer.site);
  for (const own::Outcome& outcome : answer.comparison.outcomes) check_outcome(outcome);
  for (const own::Sensitivity& entry : answer.comparison.sensitivities)
    require(std::isfinite(entry.cost_change[0] + entry.cost_change[1]), "a sensitivity is finite");
  require(render(answer).find('\x1b') == std::string::npos, "a file cannot steer the terminal");
  to_json(answer).on_one_line();
  to_csv(answer);
  render(answer, Document::Form::Page);
}

}  // namespace caravan::fuzz
