#include <limits>

#include "base/files.h"
#include "cli/commands.h"
#include "cli/offer_options.h"
#include "cli/options.h"
#include "cli/rent_options.h"
#include "cli/run_options.h"
#include "cost/offers/catalog_report.h"
#include "cost/rent/rent_report.h"
#include "cost/rent/skypilot.h"
#include "plan/plan_file.h"

namespace caravan::cli {
namespace {

rent::RentCase read_case(const Arguments& arguments, const model::Config& config) {
  rent::RentCase read{.workload = read_workload(arguments, model::read_model(config))};
  const rent::Workload& workload = read.workload;
  read.label = printable(fmt::format("{}, {}{}", workload.model.name, name_of(workload.software.method),
                                     workload.teacher ? ", taught by " + workload.teacher->name : ""));
  return read;
}

rent::RentCase read_variation(const Arguments& arguments, const model::Config& config, const std::string& change) {
  try {
    const Arguments varied = vary(arguments, change);
    rent::RentCase read =
        read_case(varied, varied["MODEL"] == arguments["MODEL"] ? config : model::find_config(varied["MODEL"]));
    read.label = printable(trim(change).starts_with('-') ? fmt::format("{} {}", config.name, trim(change)) : change);
    return read;
  } catch (const InputError& error) {
    throw InputError("in --compare {}: {}", quote(change), error.what());
  }
}

/// A row of the ranking, from 1; 0 for the fastest.
int read_choice(const Arguments& arguments) {
  const std::string typed = to_lower(trim(arguments.text("--choose").value_or("cheapest")));
  if (typed == "cheapest" || typed == "fastest") return typed == "cheapest" ? 1 : 0;
  if (typed.empty() || typed.find_first_not_of("0123456789") != std::string::npos)
    throw InputError("--choose is {}, but must be cheapest, fastest or the number of a row", quote(typed));
  return arguments.count("--choose", 1, 1'000'000'000).value();
}

const rent::Option* choose(const rent::RentRanking& ranking, int row) {
  if (ranking.options.empty()) return nullptr;
  if (row > std::ssize(ranking.options))
    throw InputError("--choose is {}, but the ranking has {}", row, counted(std::ssize(ranking.options), "row"));
  return row == 0 ? &ranking.frontier.back() : &ranking.options[row - 1];
}

void save_choice(const Arguments& arguments, const model::Config& config, const rent::RentAnswer& answer) {
  if (!arguments.has("--output") && !arguments.has("--skypilot")) return;
  if (answer.choice == nullptr) return complain("no offer is feasible, so no plan or task is written");
  const rent::Option& choice = *answer.choice;
  const rent::Workload& workload = answer.first().workload;
  const estimate::Problem problem = problem_on(workload, *choice.offer->machine, choice.rung->nodes);
  const std::string plan = plan::plan_file_text(config, problem, choice.rung->plan);
  if (const auto path = arguments.text("--output")) write_text(*path, plan);
  if (const auto path = arguments.text("--skypilot")) {
    const auto data = arguments.has("--data") ? std::optional(arguments.list("--data").front()) : std::nullopt;
    const launch::Launch task = rent::make_sky_task(
        {choice, answer.conditions.terms.at(choice.offer->provider).skypilot, plan, workload.steps(), data}, problem,
        config);
    write_text(*path, task.text);
    for (const std::string& note : task.notes) complain(note);
    if (workload.teacher) complain("the task trains the student alone; add the teacher to its script");
  }
}

/// The usual batch is one for pretraining, and leaves a small fine-tune with few steps. That hardly changes its
/// price, but a task that was launched so would learn little.
void check_for_few_steps(const Arguments& arguments, const rent::Workload& workload) {
  constexpr int kFewSteps = 100;
  if (arguments.has("--global-batch") || workload.steps() >= kFewSteps) return;
  const std::string message =
      fmt::format("the usual batch of {} sequences leaves only {}; to fine-tune, try --global-batch 64",
                  with_commas(workload.global_batch), counted(workload.steps(), "step"));
  if (arguments.has("--skypilot")) throw InputError("--skypilot needs --global-batch: {}", message);
  complain(message);
}

ExitCode run(const Arguments& arguments) {
  constexpr std::size_t kRowsForPeople = 10;
  constexpr std::size_t kRowsOfJson = 10'000;
  refuse_together(arguments, "--json", "--csv");
  const std::optional<std::size_t> top = arguments.count("--top", 1, 1'000'000'000);
  const int row = read_choice(arguments);
  const model::Config config = model::find_config(arguments["MODEL"]);
  std::vector<rent::RentCase> cases{read_case(arguments, config)};
  for (const std::string& change : arguments.list("--compare"))
    cases.push_back(read_variation(arguments, config, change));

  offers::Catalog catalog = read_catalog(arguments);
  if (const auto spot = arguments.toggle("--spot")) {
    std::erase_if(catalog.offers,
                  [&](const offers::Offer& offer) { return (offer.market == offers::Market::Spot) != *spot; });
    if (catalog.offers.empty()) complain(*spot ? "--spot leaves no offer" : "--no-spot leaves no offer");
  }
  const rent::Conditions conditions = read_conditions(arguments, catalog.offers);
  check_for_few_steps(arguments, cases.front().workload);
  for (rent::RentCase& each : cases) each.ranking = rank_offers(catalog.offers, each.workload, conditions);
  rent::RentAnswer answer{conditions, std::move(cases)};
  answer.choice = choose(answer.first().ranking, row);
  answer.top = top.value_or(kRowsForPeople);

  save_choice(arguments, config, answer);
  if (const auto path = arguments.text("--html"))
    write_text(*path, rent::rent_html(answer, offers::sources_text(catalog)));
  if (arguments.has("--json")) {
    answer.top = top.value_or(kRowsOfJson);
    rent::write_rent_json(answer, offers::sources_json(catalog), print);
  } else if (arguments.has("--csv")) {
    answer.top = top.value_or(std::numeric_limits<std::size_t>::max());
    print(rent::rent_csv(answer));
    for (const std::string& warning : catalog.warnings) complain(warning);
  } else {
    if (catalog.sources.front().examples)
      print("No catalog was found, so the prices are only examples. Give --offers or --refresh.\n");
    print(fmt::format("{}\n{}", rent::rent_text(answer), offers::sources_summary(catalog)));
  }
  return answer.choice != nullptr ? ExitCode::Done : ExitCode::NothingFits;
}

}  // namespace

Command rent_command() {
  std::vector<OptionGroup> groups{workload_options(), offer_options()};
  groups.front().options.push_back(
      {"--compare", "CHANGE...", R"(Price another model or other flags beside it: "--method lora")"});
  for (OptionGroup& group : condition_options()) groups.push_back(std::move(group));
  groups.push_back(software_options());
  groups.push_back(layout_options("flags left out are searched"));
  groups.push_back({"Output",
                    {{"--top", "K", "How many options to list (10; 10,000 in JSON; all in CSV)"},
                     {"--choose", "WHICH", "To itemise and save: cheapest, fastest, or a row's number (cheapest)"},
                     output_option(),
                     {"--skypilot", "TASK.yaml", "Write a SkyPilot task that launches the choice"},
                     json_option(),
                     {"--csv", "", "Print the options as comma-separated values instead of text"},
                     {"--html", "FILE", "Write a self-contained page with the chart of cost against time"}}});
  return {"rent", "Rank cloud offers by the cost of finishing a run",
          "caravan rent llama-3.1-8b --method lora --tokens 100M --global-batch 64 --deadline friday", groups, run};
}

}  // namespace caravan::cli
