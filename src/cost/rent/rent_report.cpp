#include "cost/rent/rent_report.h"

#include <algorithm>
#include <cmath>

#include "base/names.h"
#include "base/report/sheet.h"
#include "base/report/table.h"

namespace caravan::rent {
namespace {

using offers::Market;

std::string node_of(const offers::Offer& offer) {
  return fmt::format("{} x {}", offer.machine->cluster.gpus_per_node, offer.machine->chip);
}

std::vector<std::string> option_row(std::ptrdiff_t number, const Option& option) {
  const offers::Offer& offer = *option.offer;
  return {std::to_string(number),
          dollars(option.cost_usd),
          to_string(option.usage.duration),
          printable(offer.provider),
          printable(offer.instance),
          printable(offer.region),
          std::string(name_of(offer.market)),
          with_commas(option.rung->nodes),
          node_of(offer),
          dollars(offer.price_per_hour),
          percent(option.rung->plan.mfu, 0)};
}

RentTable options_table(std::string id, std::string title, const std::vector<const Option*>& options) {
  RentTable table{
      std::move(id),
      std::move(title),
      {"#", "Cost", "Time", "<Provider", "<Instance", "<Region", "<Market", "Nodes", "<Each", "Price/h", "MFU"}};
  for (const Option* option : options) table.rows.push_back(option_row(std::ssize(table.rows) + 1, *option));
  return table;
}

RentTable unnumbered(RentTable table) {
  table.headings.erase(table.headings.begin());
  for (std::vector<std::string>& row : table.rows) row.erase(row.begin());
  return table;
}

bool differ_only_in_region(const Option& a, const Option& b) {
  const auto facts = [](const Option& option) {
    const offers::Offer& offer = *option.offer;
    return std::tie(offer.provider, offer.instance, offer.market, offer.machine, option.cost_usd);
  };
  return facts(a) == facts(b);
}

/// A row keeps its number in the ranking, which --choose takes.
RentTable cheapest_table(const RentAnswer& answer) {
  const std::vector<Option>& options = answer.first().ranking.options;
  RentTable table =
      options_table("options", fmt::format("The cheapest of {}", counted(std::ssize(options), "feasible offer")), {});
  const auto region = std::ranges::find(table.headings, "<Region") - table.headings.begin();
  for (auto first = options.begin(); first != options.end() && table.rows.size() < answer.top;) {
    const auto next = std::find_if_not(first + 1, options.end(),
                                       [&](const Option& other) { return differ_only_in_region(*first, other); });
    std::vector<std::string>& row = table.rows.emplace_back(option_row(first - options.begin() + 1, *first));
    if (next - first > 1) row[region] += fmt::format(" and {} more", next - first - 1);
    first = next;
  }
  return table;
}

RentTable markets_table(const std::vector<Option>& options) {
  std::vector<const Option*> firsts;
  for (const Market market : all_values<Market>()) {
    const auto first = std::ranges::find(options, market, [](const Option& option) { return option.offer->market; });
    if (first != options.end()) firsts.push_back(&*first);
  }
  if (firsts.size() < 2) return {};
  return unnumbered(options_table("markets", "The cheapest in each market", firsts));
}

RentTable frontier_table(const std::vector<Option>& frontier) {
  constexpr double kWorthARow = 0.8;
  std::vector<const Option*> shown;
  for (const Option& point : frontier) {
    if (shown.empty() || &point == &frontier.back() || point.usage.duration < kWorthARow * shown.back()->usage.duration)
      shown.push_back(&point);
  }
  if (shown.size() < 2) return {};
  return unnumbered(options_table("frontier", "From the cheapest to the fastest", shown));
}

RentTable bill_table(const RentAnswer& answer) {
  const Option& choice = *answer.choice;
  const Usage& usage = choice.usage;
  const Rung& rung = *choice.rung;
  RentTable table{"choice", "The choice: " + describe(choice), {"<Item", "Each node", "Cost"}};
  const auto item = [&](const char* name, Seconds time) {
    if (time > Seconds(0)) table.rows.push_back({name, to_string(time), dollars(choice.usd_for(time))});
  };
  item("Training", usage.training);
  item("Starting", usage.startup);
  item("Checkpoints and interruptions", usage.lost);
  item("Billing unit and minimum", usage.rounding);
  item("Unused reservation", choice.unused);
  table.rows.push_back({"Storage for checkpoints", "", dollars(usage.storage_usd)});
  table.rows.push_back({"Total", to_string(choice.billed()), dollars(choice.cost_usd)});

  table.notes.push_back(fmt::format("Plan: {}, in {}; {} a step.", layout::describe(rung.plan.layout, rung.job),
                                    name_of(rung.precision), to_string(rung.plan.step_time)));
  const auto cost_at = [&](Seconds step) {
    const Seconds billed = usage.billed() + usage.training * (step / rung.plan.step_time - 1);
    return dollars(choice.usd_for(std::max(billed, choice.offer->commitment.value_or(billed))) + usage.storage_usd);
  };
  table.notes.push_back(fmt::format("Over the likely range of step times it costs {} to {}.",
                                    cost_at(rung.plan.fastest_likely), cost_at(rung.plan.slowest_likely)));
  if (usage.progress.interval < rung.work)
    table.notes.push_back(fmt::format("Save every {}; each takes {}.", to_string(usage.progress.interval),
                                      to_string(usage.checkpoint_time)));
  if (choice.offer->market == Market::Spot) {
    const Seconds lifetime = answer.conditions.terms.at(choice.offer->provider).spot_lifetime;
    const double preemptions = usage.progress.preemptions * answer.first().workload.experiments;
    table.notes.push_back(
        std::isinf(lifetime.value())
            ? "The trace shows no preemption, so none is expected."
            : fmt::format("On average, expect {:.{}f} preemptions and {} of unbilled waiting, if a node lasts {}.",
                          preemptions, preemptions < 1 ? 2 : 1, to_string(usage.waiting), to_string(lifetime)));
  }
  if (!choice.offer->machine->cluster.backed())
    table.notes.push_back(fmt::format("No published run stands behind the speed of {}.", choice.offer->machine->chip));
  for (const std::string& assumed : choice.offer->machine->assumed)
    table.notes.push_back(fmt::format("Assumed: {}.", assumed));
  return table;
}

RentTable rejections_table(const std::vector<Rejection>& rejections) {
  RentTable table{"rejected", "Rejected", {"<For", "Offers", "<Such as", "<Because"}};
  for (const Obstacle obstacle : all_values<Obstacle>()) {
    constexpr int kRowsEach = 3;
    int rows = 0;
    int others = 0;
    for (const Rejection& group : rejections) {
      if (group.obstacle != obstacle) continue;
      const offers::Offer& offer = *group.example;
      if (++rows > kRowsEach) {
        others += group.offers;
      } else {
        table.rows.push_back(
            {std::string(name_of(obstacle)), with_commas(group.offers),
             fmt::format("{} {} ({})", printable(offer.provider), printable(offer.instance), node_of(offer)),
             group.detail});
      }
    }
    if (others > 0)
      table.rows.push_back({std::string(name_of(obstacle)), with_commas(others), "others", "--json lists them"});
  }
  return table;
}

RentTable comparison_table(const std::vector<RentCase>& cases) {
  RentTable table{"comparison", "Side by side, each at its cheapest", {"<Job", "Tokens", "Cost", "Time", "<On"}};
  if (cases.size() < 2) return table;
  for (const RentCase& each : cases) {
    const Option* best = each.ranking.options.empty() ? nullptr : &each.ranking.options.front();
    table.rows.push_back({each.label, short_count(static_cast<double>(each.workload.tokens)),
                          best ? dollars(best->cost_usd) : "", best ? to_string(best->usage.duration) : "",
                          best ? describe(*best) : "no offer is feasible"});
  }
  return table;
}

std::string verdict(const RentRanking& ranking) {
  if (ranking.options.empty()) return "No offer is feasible.";
  const Option& best = ranking.options.front();
  return fmt::format("The cheapest costs {} and takes {}: {}.", dollars(best.cost_usd), to_string(best.usage.duration),
                     describe(best));
}

std::string deadline_line(const std::optional<Deadline>& deadline) {
  if (!deadline) return "";
  const std::string moment = deadline->moment ? moment_in_words(*deadline->moment) + ", " : "";
  return fmt::format("\nThe deadline is {}{} from now.", moment, to_string(deadline->left));
}

}  // namespace

std::string rent_heading(const RentAnswer& answer) {
  const Workload& workload = answer.first().workload;
  return fmt::format(
      "{}{} tokens{}, in {} of {} x {}. Costs and times are predicted.{}",
      workload.experiments > 1 ? fmt::format("{} experiments of ", with_commas(workload.experiments)) : "",
      short_count(static_cast<double>(workload.tokens)),
      workload.tokens_estimated ? " (estimated from the size of the text)" : "", counted(workload.steps(), "step"),
      with_commas(workload.global_batch), with_commas(workload.seq), deadline_line(answer.conditions.deadline));
}

std::string describe(const Option& option) {
  const offers::Offer& offer = *option.offer;
  return printable(fmt::format("{} x {} {} ({} {}){}{}, {}", option.rung->nodes, offer.provider, offer.instance,
                               option.rung->job.gpus, offer.machine->chip, offer.region.empty() ? "" : " in ",
                               offer.region, name_of(offer.market)));
}

std::vector<RentTable> rent_tables(const RentAnswer& answer) {
  const RentRanking& ranking = answer.first().ranking;
  std::vector<RentTable> tables{comparison_table(answer.cases),
                                cheapest_table(answer),
                                markets_table(ranking.options),
                                frontier_table(ranking.frontier),
                                answer.choice != nullptr ? bill_table(answer) : RentTable(),
                                rejections_table(ranking.rejections)};
  std::erase_if(tables, [](const RentTable& table) { return table.rows.empty(); });
  return tables;
}

std::string rent_text(const RentAnswer& answer) {
  std::string text = fmt::format("{}: {}\n", answer.first().label, rent_heading(answer));
  text += fmt::format("\n{}\n", verdict(answer.first().ranking));
  for (const RentTable& part : rent_tables(answer)) {
    Table table(part.headings);
    for (const std::vector<std::string>& row : part.rows) table.add(row);
    text += fmt::format("\n{}\n{}", part.title, table.render());
    for (const std::string& note : part.notes) text += note + '\n';
  }
  return text;
}

}  // namespace caravan::rent
