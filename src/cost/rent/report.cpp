#include "cost/rent/report.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <set>
#include <span>
#include <utility>

#include "base/console.h"
#include "base/report/chart.h"
#include "base/report/csv.h"
#include "base/report/page.h"
#include "cost/offers/report.h"
#include "cost/rent/skypilot.h"
#include "estimate/evidence.h"
#include "launch/target.h"
#include "plan/lessons.h"
#include "plan/plan_row.h"

namespace caravan::rent {
namespace {

using html::Html;
using html::Point;
using offers::Market;
using offers::Offer;

constexpr int kRowsForPeople = 10;
constexpr int kRowsOfJson = 10'000;

std::string node_of(const offers::Offer& offer) {
  return fmt::format("{} x {}", offer.machine->cluster.gpus_per_node, offer.machine->chip);
}

/// "2 x aws p5.48xlarge (16 H100) in us-east-1, spot"
std::string describe(const Option& option) {
  const offers::Offer& offer = *option.offer;
  return printable(fmt::format("{} x {} {} ({} {}){}{}, {}, with {}", option.sized->nodes, offer.provider,
                               offer.instance, option.sized->job.gpus, offer.machine->chip,
                               offer.region.empty() ? "" : " in ", offer.region, name_of(offer.market),
                               option.sized->software.framework.name));
}

std::span<const Option> first_options(const RentCase& ranked, std::size_t most) {
  return std::span(ranked.ranking.options).first(std::min(most, ranked.ranking.options.size()));
}

std::span<const Option> options_in_json(const RentAnswer& answer) {
  return first_options(answer.first(), answer.top.value_or(kRowsOfJson));
}

const Option* cheapest(const RentCase& ranked) {
  return ranked.ranking.options.empty() ? nullptr : &ranked.ranking.options.front();
}

struct Bill {
  const Option& option;
};

void list_columns(Columns<Bill>& columns) {
  columns.name("Bill");
  const auto add = [&](const char* key, Seconds Usage::*time) {
    columns.add(key, [time](const Bill& bill) { return bill.option.usd_for(bill.option.usage.*time); });
  };
  add("training_usd", &Usage::training);
  add("startup_usd", &Usage::startup);
  add("interruptions_usd", &Usage::lost);
  add("rounding_usd", &Usage::rounding);
  columns.add("unused_reservation_usd", [](const Bill& bill) { return bill.option.usd_for(bill.option.unused); });
  columns.add("storage_usd", [](const Bill& bill) { return bill.option.usage.storage_usd; });
}

}  // namespace

// The CSV has the market, the price and the cost in other places than Python's tables do.
static void list_columns(Columns<Option>& columns) {
  columns.name("RentOption", "The whole run on one offer, with the columns of its `plan`.");
  const auto offer = [&](const char* key, const char* heading, auto get) {
    return columns.add(key, heading, [get](const Option& option) { return std::invoke(get, *option.offer); });
  };
  const auto planned = [&](const char* key, const char* heading, auto get) {
    return columns.add(key, heading, [get](const Option& option) { return std::invoke(get, *option.sized); });
  };
  const auto usage = [&](const char* key, const char* heading, auto get) {
    return columns.add(key, heading, [get](const Option& option) { return std::invoke(get, option.usage); });
  };
  offer("provider", "Provider", &Offer::provider).csv();
  offer("instance", "Instance", &Offer::instance).csv();
  offer("accelerator", "", &Offer::accelerator).csv();
  offer("region", "Region", &Offer::region).csv();
  offer("zone", "", [](const Offer& one) { return one.zone.empty() ? nullptr : &one.zone; });
  offer("market", "Market", &Offer::market);
  offer("spot", "", [](const Offer& one) { return one.market == Market::Spot; }).csv();
  offer("market", "", &Offer::market).only(kInCsv);
  offer("node_price_per_hour_usd", "Price/h", &Offer::price_per_hour).format(dollars);
  offer("chip", "", [](const Offer& one) { return one.machine->chip; });
  planned("nodes", "Nodes", &SizedPlan::nodes).csv();
  offer("", "Each", node_of);
  planned("gpus", "", [](const SizedPlan& sized) { return sized.job.gpus; }).csv();
  offer("node_price_per_hour_usd", "", &Offer::price_per_hour).only(kInCsv);
  columns.add("cost_usd", "Cost", &Option::cost_usd).format(dollars);
  usage("duration_s", "Time", &Usage::duration).csv();
  columns.add("billed_s", &Option::billed).csv();
  usage("storage_usd", "", &Usage::storage_usd).only(kInCsv);
  columns.add("cost_usd", &Option::cost_usd).only(kInCsv);
  usage("waiting_s", "", &Usage::waiting);
  usage("goodput", "", [](const Usage& used) { return used.training / used.duration; });
  usage("checkpoint_interval_s", "", [](const Usage& used) {
    return std::isfinite(used.progress.interval.value()) ? &used.progress.interval : nullptr;
  });
  planned("precision", "", [](const SizedPlan& sized) { return sized.software.precision; }).csv();
  planned("step_time_s", "", [](const SizedPlan& sized) { return sized.plan.step_time; }).only(kInCsv);
  planned("mfu", "MFU", [](const SizedPlan& sized) { return sized.plan.mfu; }).percent(0).only(kInCsv | kInTables);
  planned("layout", "", [](const SizedPlan& sized) {
    return layout::describe(sized.plan.layout, sized.job);
  }).only(kInCsv);
  columns.add("bill", [](const Option& option) { return Bill{option}; });
  offer("assumed", "", [](const Offer& one) { return one.machine->assumed; });
  offer("assumed", "", [](const Offer& one) { return join(one.machine->assumed, "; "); }).only(kInCsv);
  planned("framework", "Framework", [](const SizedPlan& sized) { return sized.software.framework.name; }).csv();
  planned("plan", "", [](const SizedPlan& sized) {
    plan::PlanRow row(sized.plan);
    row.software = sized.software;
    return row;
  });
}

static void list_columns(Columns<Rejection>& columns) {
  columns.name("Rejection");
  columns.add("reason", "For", &Rejection::obstacle);
  columns.add("offers", "Offers", &Rejection::offers);
  columns.add("provider", [](const Rejection& group) { return group.example->provider; });
  columns.add("instance", [](const Rejection& group) { return group.example->instance; });
  columns.add("accelerator", [](const Rejection& group) { return group.example->accelerator; });
  columns.add("", "Such as", [](const Rejection& group) {
    const Offer* const offer = group.example;
    return offer == nullptr ? "others" : fmt::format("{} {} ({})", offer->provider, offer->instance, node_of(*offer));
  });
  columns.add("detail", "Because", &Rejection::detail);
}

static void list_columns(Columns<RentCase>& columns) {
  columns.name("Comparison", "One job of `compare`. Its cost and duration are those of its cheapest option.");
  const auto job = [&](const char* key, auto get) {
    return columns.add(key, [get](const RentCase& ranked) { return std::invoke(get, ranked.workload); });
  };
  const auto best = [&](const char* heading, auto get) {
    return columns.add("", heading, [get](const RentCase& ranked) {
      return cheapest(ranked) != nullptr ? std::optional(std::invoke(get, *cheapest(ranked))) : std::nullopt;
    });
  };
  job("model", [](const Workload& workload) { return workload.model.name; });
  job("method", [](const Workload& workload) { return workload.method(); });
  job("teacher", [](const Workload& workload) { return workload.teacher ? &workload.teacher->name : nullptr; });
  job("tokens", &Workload::tokens).heading("Tokens").format(short_count);
  job("tokens_estimated", &Workload::tokens_estimated);
  job("seq", &Workload::seq);
  job("global_batch", &Workload::global_batch);
  job("steps", &Workload::steps);
  job("experiments", &Workload::experiments);
  columns.add("feasible_offers", [](const RentCase& ranked) { return ranked.ranking.options.size(); });
  columns.add("cheapest", cheapest);
  columns.add("fastest", [](const RentCase& ranked) {
    return cheapest(ranked) != nullptr ? &ranked.ranking.frontier.back() : nullptr;
  });
  columns.add("label", "Job", &RentCase::label);
  best("Cost", &Option::cost_usd).format(dollars);
  best("Time", [](const Option& option) { return option.usage.duration; });
  best("On", describe).blank("no offer is feasible");
}

static std::optional<estimate::Problem> chosen_problem(const RentAnswer& answer) {
  if (!answer.choice) return std::nullopt;
  const SizedPlan& sized = *answer.choice->sized;
  return problem_on(answer.first().workload, *sized.candidate, *answer.choice->offer->machine, sized.nodes);
}

void list_columns(Columns<RentAnswer>& columns) {
  columns.name("Rental", "The feasible options, cheapest first. If there is none, `rejected` says why.");
  columns.include(&RentAnswer::first, kInJson);
  columns.edit("label").only(0);
  columns.add("deadline_s", [](const RentAnswer& answer) {
    return answer.conditions.deadline ? &answer.conditions.deadline->left : nullptr;
  });
  columns.add("deadline", [](const RentAnswer& answer) {
    const std::optional<Deadline>& deadline = answer.conditions.deadline;
    return deadline && deadline->moment ? std::optional(moment_in_iso_8601(*deadline->moment)) : std::nullopt;
  });
  columns.add("choice", &RentAnswer::choice);
  columns.add("frontier", [](const RentAnswer& answer) { return answer.first().ranking.frontier; });
  columns.add("rejected", [](const RentAnswer& answer) { return answer.first().ranking.rejections; });
  columns.add("comparison", [](const RentAnswer& answer) { return std::span(answer.cases).subspan(1); });
  columns.add("sources", [](const RentAnswer& answer) { return offers::Sources{*answer.catalog}; });
  columns
      .add("learnt",
           [](const RentAnswer& answer) {
             const auto problem = chosen_problem(answer);
             return problem && problem->lessons ? std::optional(*problem->lessons) : std::nullopt;
           })
      .omit_null();
  // Last, for `print_json`.
  columns.add("options", options_in_json);
}

namespace {

struct JobOption {
  const RentCase& job;
  const Option& option;
};

void list_columns(Columns<JobOption>& columns) {
  columns.add("job", [](const JobOption& row) { return row.job.label; }).csv();
  columns.include([](const JobOption& row) -> const Option& { return row.option; });
}

Table in_order(Table table) {
  return std::move(
      table.lead_with({"#", "Cost", "Time", "Provider", "Instance", "Region", "Market", "Nodes", "Each", "Framework"}));
}

/// A single option needs no comparing.
Table comparing(const std::vector<Option>& options) {
  return in_order(Table::of(options.size() > 1 ? options : std::vector<Option>()));
}

bool differ_only_in_region(const Option& a, const Option& b) {
  const auto facts = [](const Option& option) {
    const offers::Offer& offer = *option.offer;
    return std::tie(offer.provider, offer.instance, offer.market, offer.machine, option.cost_usd);
  };
  return facts(a) == facts(b);
}

/// A row keeps its number in the ranking, which --choose takes.
Table cheapest_table(const std::vector<Option>& options, int most) {
  std::vector<Option> rows;
  std::vector<std::string> numbers;
  std::vector<std::string> regions;
  for (auto first = options.begin(); first != options.end() && std::ssize(rows) < most;) {
    const auto next = std::find_if_not(first + 1, options.end(),
                                       [&](const Option& other) { return differ_only_in_region(*first, other); });
    rows.push_back(*first);
    numbers.push_back(std::to_string(first - options.begin() + 1));
    regions.push_back(first->offer->region + (next - first > 1 ? fmt::format(" and {} more", next - first - 1) : ""));
    first = next;
  }
  return in_order(Table::of(rows).remove("Region").add_column("<Region", regions).add_column("#", numbers));
}

Table markets_table(const std::vector<Option>& options) {
  std::vector<Option> firsts;
  for (const Market market : all_values<Market>()) {
    const auto first = std::ranges::find(options, market, [](const Option& option) { return option.offer->market; });
    if (first != options.end()) firsts.push_back(*first);
  }
  return comparing(firsts);
}

Table frontier_table(const std::vector<Option>& frontier) {
  constexpr double kWorthARow = 0.8;
  std::vector<Option> shown;
  for (const Option& point : frontier) {
    if (shown.empty() || &point == &frontier.back() || point.usage.duration < kWorthARow * shown.back().usage.duration)
      shown.push_back(point);
  }
  return comparing(shown);
}

Table bill_table(const Option& choice) {
  const Usage& usage = choice.usage;
  Table table({"<Item", "Each node", "Cost"});
  const auto item = [&](const char* name, Seconds time) {
    if (time > Seconds(0)) table.add({name, to_string(time), dollars(choice.usd_for(time))});
  };
  item("Training", usage.training);
  item("Starting", usage.startup);
  item("Checkpoints and interruptions", usage.lost);
  item("Billing unit and minimum", usage.rounding);
  item("Unused reservation", choice.unused);
  table.add({"Storage for checkpoints", "", dollars(usage.storage_usd)});
  table.add({"Total", to_string(choice.billed()), dollars(choice.cost_usd)});
  return table;
}

std::vector<std::string> notes_on(const Option& choice, const RentAnswer& answer) {
  const Usage& usage = choice.usage;
  const SizedPlan& sized = *choice.sized;
  std::vector<std::string> notes;
  notes.push_back(fmt::format("Plan: {}, in {}; {} a step.", layout::describe(sized.plan.layout, sized.job),
                              name_of(sized.software.precision), to_string(sized.plan.step_time)));
  const Workload& workload = answer.first().workload;
  const framework::Framework& framework = sized.software.framework;
  const launch::Target* const target = launch::target_of(framework);
  if (workload.frameworks.size() > 1)
    notes.push_back(fmt::format("The framework is the best on each machine of {}.", join(workload.frameworks)));
  if (target == nullptr) {
    notes.push_back(fmt::format("Nothing launches a plan for {}; leave out --framework for one that can be launched.",
                                framework.name));
  } else if (workload.is_fine_tune && !loads_weights(*target)) {
    notes.push_back(fmt::format("The launch of {} does not load the model's weights.", framework.name));
  }
  const auto cost_at = [&](Seconds step) {
    const Seconds billed = usage.billed() + usage.training * (step / sized.plan.step_time - 1);
    return dollars(choice.usd_for(std::max(billed, choice.offer->commitment.value_or(billed))) + usage.storage_usd);
  };
  notes.push_back(fmt::format("Over the likely range of step times it costs {} to {}.",
                              cost_at(sized.plan.fastest_likely), cost_at(sized.plan.slowest_likely)));
  if (usage.progress.interval < sized.work)
    notes.push_back(fmt::format("Save every {}; each takes {}.", to_string(usage.progress.interval),
                                to_string(usage.checkpoint_time)));
  if (choice.offer->market == Market::Spot) {
    const Seconds lifetime = answer.conditions.terms.at(choice.offer->provider).spot_lifetime;
    const double preemptions = usage.progress.preemptions * workload.experiments;
    notes.push_back(
        std::isinf(lifetime.value())
            ? "The trace shows no preemption, so none is expected."
            : fmt::format("On average, expect {:.{}f} preemptions and {} of unbilled waiting, if a node lasts {}.",
                          preemptions, preemptions < 1 ? 2 : 1, to_string(usage.waiting), to_string(lifetime)));
  }
  const offers::Machine& machine = *choice.offer->machine;
  const estimate::Problem problem = problem_on(workload, *sized.candidate, machine, sized.nodes);
  if (!resembles_measured_runs(problem, sized.plan.layout))
    notes.push_back(fmt::format("No measured run of {} has a layout of this kind; try it first.", framework.name));
  if (const launch::Target* const target = launch::target_of(framework);
      target != nullptr && target->is_chosen_on_gpus && !target->loads_weights)
    notes.push_back(fmt::format(
        "The launch of {} starts from random weights. To fine-tune, name a folder with weights, or an id and --data.",
        framework.name));
  if (!is_hardware_backed(problem))
    notes.push_back(fmt::format("No published run stands behind the speed of {}.", choice.offer->machine->chip));
  for (const std::string& assumed : choice.offer->machine->assumed)
    notes.push_back(fmt::format("Assumed: {}.", assumed));
  return notes;
}

Table rejections_table(const std::vector<Rejection>& rejections) {
  constexpr int kRowsEach = 3;
  std::vector<Rejection> rows;
  for (const Obstacle obstacle : all_values<Obstacle>()) {
    int shown = 0;
    Rejection others{.obstacle = obstacle, .detail = "--json lists them", .offers = 0};
    for (const Rejection& group : rejections) {
      if (group.obstacle != obstacle) continue;
      if (++shown > kRowsEach) {
        others.offers += group.offers;
      } else {
        rows.push_back(group);
      }
    }
    if (others.offers > 0) rows.push_back(others);
  }
  return Table::of(rows);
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

std::string heading(const RentAnswer& answer) {
  const Workload& workload = answer.first().workload;
  return fmt::format(
      "{}{} tokens{}, in {} of {} x {}. Costs and times are predicted.{}",
      workload.experiments > 1 ? fmt::format("{} experiments of ", with_commas(workload.experiments)) : "",
      short_count(static_cast<double>(workload.tokens)),
      workload.tokens_estimated ? " (estimated from the size of the text)" : "", counted(workload.steps(), "step"),
      with_commas(workload.global_batch), with_commas(workload.seq), deadline_line(answer.conditions.deadline));
}

constexpr std::array<std::string_view, 3> kMarketColours{"blue", "green", "pink"};

Point point_of(const Option& option) {
  return {std::log10(option.usage.duration.value() / 3600), std::log10(option.cost_usd)};
}

/// For values given as their logarithms.
html::Axis log_axis(std::string title, double low, double high, std::string_view prefix) {
  html::Axis axis{std::move(title), low - 0.2, high + 0.2};
  const double decades = axis.to - axis.from;
  for (auto power = static_cast<int>(std::floor(axis.from)); power <= axis.to; ++power) {
    for (const int digit : {1, 2, 5}) {
      const double at = power + std::log10(digit);
      if (at < axis.from || at > axis.to || (digit > 1 && decades > 2.5)) continue;
      const double value = std::pow(10, at);
      axis.ticks.push_back(
          {at,
           fmt::format("{}{}", prefix, value < 1 ? fmt::format("{:g}", value) : html::round_count(std::round(value)))});
    }
  }
  return axis;
}

/// The cheapest of each machine in each market.
std::vector<const Option*> dots_of(const std::vector<Option>& options) {
  constexpr std::size_t kMost = 400;
  std::vector<const Option*> dots;
  std::set<std::pair<const offers::Machine*, offers::Market>> seen;
  for (const Option& option : options) {
    if (dots.size() < kMost && seen.emplace(option.offer->machine.get(), option.offer->market).second)
      dots.push_back(&option);
  }
  return dots;
}

Html cost_chart(const RentRanking& ranking, const Option& choice) {
  std::vector<const Option*> dots = dots_of(ranking.options);
  const std::size_t plain = dots.size();
  std::vector<Point> frontier;
  for (const Option& point : ranking.frontier) {
    dots.push_back(&point);
    frontier.push_back(point_of(point));
  }
  Point low = point_of(choice);
  Point high = low;
  for (const Option* dot : dots) {
    const Point at = point_of(*dot);
    low = {std::min(low.x, at.x), std::min(low.y, at.y)};
    high = {std::max(high.x, at.x), std::max(high.y, at.y)};
  }
  html::Chart chart(log_axis("Hours", low.x, high.x, ""), log_axis("Cost", low.y, high.y, "$"), 320);
  const auto mark = [&](const Option& option, double radius_px, std::string_view colour) {
    chart.dot(
        point_of(option), radius_px, colour,
        fmt::format("{} in {}: {}", dollars(option.cost_usd), to_string(option.usage.duration), describe(option)));
  };
  for (std::size_t i = 1; i < frontier.size(); ++i) chart.line(frontier[i - 1], frontier[i], "slate");
  std::set<offers::Market> markets;
  for (std::size_t i = 0; i < dots.size(); ++i) {
    markets.insert(dots[i]->offer->market);
    mark(*dots[i], i < plain ? 3.5 : 5, kMarketColours.at(static_cast<std::size_t>(dots[i]->offer->market)));
  }
  mark(choice, 6.5, "orange");

  std::vector<html::Series> key{{"The choice", "orange"}, {"Frontier", "slate"}};
  for (const offers::Market market : markets)
    key.push_back({name_of(market), kMarketColours.at(static_cast<std::size_t>(market))});
  return html::legend(key) + chart.render("The cost of finishing against the time that it takes");
}

html::Figure figure(std::string label, const Option& option) {
  return {std::move(label), fmt::format("{} in {}", dollars(option.cost_usd), to_string(option.usage.duration)),
          describe(option)};
}

}  // namespace

void compose(Document& document, const RentAnswer& answer) {
  const RentRanking& ranking = answer.first().ranking;
  document.head("rent", answer.first().label, heading(answer));
  Document::Section& opening = document.section().only(Document::Form::Text);
  if (answer.catalog->sources.front().examples)
    opening.say("No catalog was found, so the prices are only examples. Give --offers or --refresh.");
  opening.say(fmt::format("{}: {}", answer.first().label, heading(answer)));
  if (document.is_page() && answer.choice) {
    document.drawn(
        html::figures({figure("Cheapest", ranking.options.front()), figure("Fastest", ranking.frontier.back())}));
    document.section("chart", "Cost against time")
        .note("Predicted, on logarithmic axes. Small dots are each kind of node at its lowest cost.")
        .draw(cost_chart(ranking, *answer.choice));
  } else {
    document.section("verdict", "Verdict").untitled_in_text().say(verdict(ranking));
  }

  if (answer.cases.size() > 1)
    document.section("comparison", "Side by side, each at its cheapest")
        .table(Table::of(answer.cases).lead_with({"Job"}));
  document.section("options", fmt::format("The cheapest of {}", counted(std::ssize(ranking.options), "feasible offer")))
      .table(cheapest_table(ranking.options, answer.top.value_or(kRowsForPeople)));
  document.section("markets", "The cheapest in each market").table(markets_table(ranking.options));
  document.section("frontier", "From the cheapest to the fastest").table(frontier_table(ranking.frontier));
  if (const std::optional<Option>& choice = answer.choice)
    document.section("choice", "The choice: " + describe(*choice))
        .table(bill_table(*choice))
        .list(notes_on(*choice, answer), "");
  if (const auto problem = chosen_problem(answer)) plan::add_lessons(document, *problem);
  document.section("rejected", "Rejected").table(rejections_table(ranking.rejections));
  const offers::Sources sources{*answer.catalog};
  document.section("sources", "Prices")
      .untitled_in_text()
      .list(document.is_page() ? sources.lines() : sources.summary(), "");
}

std::string to_csv(const RentAnswer& answer) {
  std::vector<JobOption> rows;
  for (const RentCase& ranked : answer.cases) {
    for (const Option& option : first_options(ranked, answer.top.value_or(std::numeric_limits<int>::max())))
      rows.push_back({ranked, option});
  }
  return csv_of(rows);
}

void print_json(const RentAnswer& answer) {
  Schema schema = schema_of<RentAnswer>();
  schema.at("options").cell = [](const void* /*answer*/) { return Column::Cell(Json::list()); };
  // The options go into that last, empty list, one on each line.
  const std::string text = schema.json(&answer).indented();
  print(text.substr(0, text.rfind(']')));
  std::string_view comma;
  for (const Option& option : options_in_json(answer))
    print(fmt::format("{}\n    {}", std::exchange(comma, ","), to_json(option).on_one_line()));
  print("\n  ]\n}\n");
}

}  // namespace caravan::rent
