#include "base/report/sheet.h"
#include "cost/own/own_report.h"

namespace caravan::own {
namespace {

/// As JSON and the sheet both name them.
std::vector<std::pair<std::string, double>> entries(const Ledger& ledger) {
  std::vector<std::pair<std::string, double>> list{{"total_usd", ledger.total()}};
  for (const Item item : all_values<Item>()) list.emplace_back(std::string(name_of(item)) + "_usd", ledger[item]);
  list.insert(list.end(), {{"depreciation_usd", ledger.depreciation},
                           {"cost_of_capital_usd", ledger.capital},
                           {"purchases_usd", ledger.purchases},
                           {"fleet_gpu_hours", ledger.fleet_hours},
                           {"used_gpu_hours", ledger.used_hours},
                           {"rented_gpu_hours", ledger.rented_hours},
                           {"energy_kwh", ledger.energy_kwh}});
  return list;
}

Json with_entries(Json object, const Ledger& ledger) {
  for (const auto& [key, value] : entries(ledger)) object.set(key, value);
  return object;
}

std::int64_t gpus_of(const Outcome& outcome, const Year& year) {
  return std::int64_t{year.nodes} * outcome.supply.gpus_per_node;
}

Json outcome_json(const Ownership& answer, const Outcome& outcome) {
  Json years = Json::list();
  int number = 0;
  for (const Year& year : outcome.years) {
    years.push(with_entries(Json::object({{"year", ++number},
                                          {"nodes", year.nodes},
                                          {"gpus", gpus_of(outcome, year)},
                                          {"peak_demand_gpus", year.peak_gpus},
                                          {"book_value_usd", year.book_value}}),
                            year.ledger));
  }
  Json workloads = Json::list();
  for (std::size_t i = 0; i < outcome.workloads.size(); ++i) {
    const WorkCost& cost = outcome.workloads[i];
    const SiteWorkload& work = answer.site.workloads[i];
    workloads.push(Json::object({{"name", work.name},
                                 {"kind", name_of(work.kind)},
                                 {"speed_is_predicted", work.predicted},
                                 {"run_gpu_hours", outcome.supply.run_hours[i]},
                                 {"total_gpu_hours", cost.hours},
                                 {"total_usd", cost.cost},
                                 {"per_successful_run_usd", cost.per_run},
                                 {"per_million_tokens_usd", cost.per_million_tokens}}));
  }
  Json object = with_entries(Json::object({{"name", outcome.supply.name},
                                           {"kind", name_of(outcome.supply.tenure)},
                                           {"per_used_gpu_hour_usd", outcome.per_used_hour()},
                                           {"per_completed_job_usd", answer.per_completed_job(outcome)},
                                           {"utilisation", outcome.utilisation()},
                                           {"break_even_utilisation", outcome.break_even()},
                                           {"saving", outcome.saving()},
                                           {"idle_usd", outcome.idle_cost()},
                                           {"present_value_usd", outcome.present_value}}),
                             outcome.sum);
  object.set("years", years).set("workloads", workloads);
  return object;
}

Json usage_json(const AccountedUse& usage) {
  return Json::object({{"jobs", usage.jobs},
                       {"completed_jobs", usage.completed_jobs},
                       {"steps", usage.steps},
                       {"other_jobs", usage.other_jobs},
                       {"unreadable_rows", usage.unreadable_rows},
                       {"repeated_rows", usage.repeated_rows},
                       {"span_s", usage.span},
                       {"completed_gpu_hours", usage.completed_hours},
                       {"failed_gpu_hours", usage.failed_hours},
                       {"stopped_gpu_hours", usage.stopped_hours},
                       {"running_gpu_hours", usage.running_hours},
                       {"utilisation", usage.utilisation},
                       {"failed_share", usage.failed_share()}});
}

}  // namespace

Json ownership_json(const Ownership& answer) {
  const auto& [site, comparison, usage] = answer;
  Json options = Json::list();
  for (const Outcome& outcome : comparison.outcomes) options.push(outcome_json(answer, outcome));
  Json inputs = Json::list();
  for (const auto& [input, change, saving] : comparison.sensitivities) {
    inputs.push(Json::object({{"input", input},
                              {"cost_change", Json::list().push(change[0]).push(change[1])},
                              {"saving", Json::list().push(saving[0]).push(saving[1])}}));
  }
  return Json::object({{"name", site.name},
                       {"years", site.years},
                       {"utilisation", site.utilisation},
                       {"failed_share", site.failed_share},
                       {"options", options},
                       {"sensitivity", Json::object({{"option", comparison.outcomes[comparison.best_quote].supply.name},
                                                     {"swing", kSwing},
                                                     {"inputs", inputs}})},
                       {"sacct", usage ? usage_json(*usage) : Json()},
                       {"defaults", site.defaults}});
}

std::string ownership_csv(const Ownership& answer) {
  std::vector<Sheet::Cell> headings{"name", "kind", "year", "nodes", "gpus", "book_value_usd"};
  for (const auto& entry : entries({})) headings.emplace_back(entry.first);
  Sheet sheet(headings);
  for (const Outcome& outcome : answer.comparison.outcomes) {
    int number = 0;
    for (const Year& year : outcome.years) {
      std::vector<Sheet::Cell> row{outcome.supply.name, name_of(outcome.supply.tenure), ++number,
                                   year.nodes,          gpus_of(outcome, year),         year.book_value};
      for (const auto& entry : entries(year.ledger)) row.emplace_back(entry.second);
      sheet.add(row);
    }
  }
  return sheet.text();
}

}  // namespace caravan::own
