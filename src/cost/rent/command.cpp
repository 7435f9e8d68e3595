#include "cost/rent/command.h"

#include "cost/rent/skypilot.h"
#include "plan/plan_file.h"

namespace caravan::rent {
namespace {

RentCase first_case(const WorkloadRequest& request, const model::Config& config) {
  Workload workload = make_workload(request, config);
  std::string label = printable(fmt::format("{}, {}{}", workload.model.name, name_of(workload.method()),
                                            workload.teacher ? ", taught by " + workload.teacher->name : ""));
  return {std::move(label), std::move(workload)};
}

RentCase varied_case(const WorkloadRequest& request, const model::Config& config, const std::string& change) {
  try {
    const WorkloadRequest varied = vary(request, change);
    const bool is_same_model = varied.problem.model == request.problem.model;
    return {printable(trim(change).starts_with('-') ? fmt::format("{} {}", config.name, trim(change)) : change),
            make_workload(varied, is_same_model ? config : model::find_config(varied.problem.model.value()))};
  } catch (const InputError& error) {
    throw InputError("in --compare {}: {}", quote(change), error.what());
  }
}

offers::Catalog offers_for(const RentRequest& request) {
  offers::Catalog catalog = read_catalog(request.catalog);
  if (const std::optional<bool> spot = request.conditions.spot) {
    std::erase_if(catalog.offers,
                  [&](const offers::Offer& offer) { return (offer.market == offers::Market::Spot) != *spot; });
    if (catalog.offers.empty()) complain(*spot ? "--spot leaves no offer" : "--no-spot leaves no offer");
  }
  return catalog;
}

/// The default batch is one for pretraining, and leaves a small fine-tune with few steps. That hardly changes its
/// price, but a task that was launched so would learn little.
void check_for_few_steps(const RentRequest& request, const Workload& workload) {
  constexpr int kFewSteps = 100;
  if (request.workload.problem.global_batch || workload.steps() >= kFewSteps) return;
  const std::string message =
      fmt::format("the default batch of {} sequences leaves only {}; to fine-tune, try --global-batch 64",
                  with_commas(workload.global_batch), counted(workload.steps(), "step"));
  if (request.task_file) throw InputError("--skypilot needs --global-batch: {}", message);
  complain(message);
}

std::optional<Option> choose(const RentRanking& ranking, std::optional<int> row) {
  if (ranking.options.empty()) return std::nullopt;
  if (!row) return ranking.frontier.back();
  if (*row > std::ssize(ranking.options))
    throw InputError("--choose is {}, but the ranking has {}", *row, counted(std::ssize(ranking.options), "row"));
  return ranking.options[*row - 1];
}

void save_choice(const RentRequest& request, const RentAnswer& answer) {
  if (!request.plan_file && !request.task_file) return;
  if (!answer.choice) return complain("no offer is feasible, so no plan or task is written");
  const Option& choice = *answer.choice;
  const Workload& workload = answer.first().workload;
  const SizedPlan& sized = *choice.sized;
  const estimate::Problem problem = problem_on(workload, *sized.candidate, *choice.offer->machine, sized.nodes);
  const std::string plan = plan::plan_file_text(workload.config, problem, sized.plan);
  if (request.plan_file) write_text(*request.plan_file, plan);
  if (!request.task_file) return;
  const auto data = request.workload.data.empty() ? std::nullopt : std::optional(request.workload.data.front());
  const launch::Launch task = make_sky_task({choice, answer.conditions.terms.at(choice.offer->provider), workload,
                                             problem, plan, data, request.workload.epochs.value_or(1)});
  write_text(*request.task_file, task.text);
  for (const std::string& note : task.notes) complain(note);
}

}  // namespace

RentAnswer run_rent(const RentRequest& request) {
  if (request.task_file && request.workload.data.size() > 1)
    throw InputError("--skypilot takes one --data to the nodes; put the files in one folder, and name that");
  const model::Config config = model::find_config(request.workload.problem.model.value());
  RentAnswer answer{.cases = {first_case(request.workload, config)}, .top = request.top};
  for (const std::string& change : request.compare)
    answer.cases.push_back(varied_case(request.workload, config, change));
  if (request.task_file) require_task(answer.first().workload);
  answer.catalog = std::make_shared<const offers::Catalog>(offers_for(request));
  const std::vector<offers::Offer>& offers = answer.catalog->offers;
  answer.conditions = make_conditions(request.conditions, offers);
  check_for_few_steps(request, answer.first().workload);

  for (RentCase& each : answer.cases) each.ranking = rank_offers(offers, each.workload, answer.conditions);
  answer.choice = choose(answer.first().ranking, request.choice.row);
  save_choice(request, answer);
  // A sheet has no place for these.
  if (request.output.csv) {
    for (const std::string& warning : answer.catalog->warnings) complain(warning);
  }
  return answer;
}

}  // namespace caravan::rent
