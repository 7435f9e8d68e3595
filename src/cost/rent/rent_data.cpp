// The answer of `rent` for programs and spreadsheets.
#include <span>
#include <utility>

#include "base/names.h"
#include "base/report/sheet.h"
#include "cost/rent/rent_report.h"
#include "plan/plan_row.h"

namespace caravan::rent {
namespace {

using offers::Market;

std::span<const Option> listed(const RentCase& ranked, std::size_t top) {
  return std::span(ranked.ranking.options).first(std::min(top, ranked.ranking.options.size()));
}

Json option_json(const Option* option) {
  if (option == nullptr) return {};
  const offers::Offer& offer = *option->offer;
  const Rung& rung = *option->rung;
  const Usage& usage = option->usage;
  return Json::object({{"provider", offer.provider},
                       {"instance", offer.instance},
                       {"accelerator", offer.accelerator},
                       {"chip", offer.machine->chip},
                       {"region", offer.region},
                       {"zone", offer.zone.empty() ? Json() : offer.zone},
                       {"spot", offer.market == Market::Spot},
                       {"market", name_of(offer.market)},
                       {"nodes", rung.nodes},
                       {"gpus", rung.job.gpus},
                       {"node_price_per_hour_usd", offer.price_per_hour},
                       {"duration_s", usage.duration},
                       {"billed_s", option->billed()},
                       {"waiting_s", usage.waiting},
                       {"cost_usd", option->cost_usd},
                       {"bill", Json::object({{"training_usd", option->usd_for(usage.training)},
                                              {"startup_usd", option->usd_for(usage.startup)},
                                              {"interruptions_usd", option->usd_for(usage.lost)},
                                              {"rounding_usd", option->usd_for(usage.rounding)},
                                              {"unused_reservation_usd", option->usd_for(option->unused)},
                                              {"storage_usd", usage.storage_usd}})},
                       {"goodput", usage.training / usage.duration},
                       {"checkpoint_interval_s", usage.progress.interval},
                       {"precision", name_of(rung.precision)},
                       {"assumed", offer.machine->assumed},
                       {"plan", to_json(plan::PlanRow(rung.plan))}});
}

Json case_json(const RentCase& ranked) {
  const Workload& workload = ranked.workload;
  const RentRanking& ranking = ranked.ranking;
  const bool any = !ranking.options.empty();
  return Json::object({{"model", workload.model.name},
                       {"method", name_of(workload.software.method)},
                       {"teacher", workload.teacher ? Json(workload.teacher->name) : Json()},
                       {"tokens", workload.tokens},
                       {"tokens_estimated", workload.tokens_estimated},
                       {"seq", workload.seq},
                       {"global_batch", workload.global_batch},
                       {"steps", workload.steps()},
                       {"experiments", workload.experiments},
                       {"feasible_offers", std::ssize(ranking.options)},
                       {"cheapest", option_json(any ? &ranking.options.front() : nullptr)},
                       {"fastest", option_json(any ? &ranking.frontier.back() : nullptr)}});
}

Json rejection_json(const Rejection& group) {
  return Json::object({{"reason", name_of(group.obstacle)},
                       {"offers", group.offers},
                       {"provider", group.example->provider},
                       {"instance", group.example->instance},
                       {"accelerator", group.example->accelerator},
                       {"detail", group.detail}});
}

}  // namespace

void write_rent_json(const RentAnswer& answer, Json sources, const std::function<void(std::string_view)>& write) {
  const RentRanking& ranking = answer.first().ranking;
  Json frontier = Json::list();
  for (const Option& point : ranking.frontier) frontier.push(option_json(&point));
  Json rejected = Json::list();
  for (const Rejection& group : ranking.rejections) rejected.push(rejection_json(group));
  Json comparison = Json::list();
  for (const RentCase& other : std::span(answer.cases).subspan(1))
    comparison.push(case_json(other).set("label", other.label));

  const std::optional<Deadline>& deadline = answer.conditions.deadline;
  const Json moment = deadline && deadline->moment ? Json(moment_in_iso_8601(*deadline->moment)) : Json();
  std::string text = case_json(answer.first())
                         .set("deadline_s", deadline ? Json(deadline->left) : Json())
                         .set("deadline", moment)
                         .set("choice", option_json(answer.choice))
                         .set("frontier", std::move(frontier))
                         .set("rejected", std::move(rejected))
                         .set("comparison", std::move(comparison))
                         .set("sources", std::move(sources))
                         .set("options", Json::list())
                         .indented();
  // The options go into that last, empty list, one on each line.
  text.erase(text.rfind(']'));
  write(text);
  std::string_view comma;
  for (const Option& option : listed(answer.first(), answer.top))
    write(fmt::format("{}\n    {}", std::exchange(comma, ","), option_json(&option).on_one_line()));
  write("\n  ]\n}\n");
}

std::string rent_csv(const RentAnswer& answer) {
  Sheet sheet({"job", "provider", "instance", "accelerator", "region", "spot", "market", "nodes", "gpus",
               "node_price_per_hour_usd", "duration_s", "billed_s", "storage_usd", "cost_usd", "precision",
               "step_time_s", "mfu", "layout", "assumed"});
  for (const RentCase& ranked : answer.cases) {
    for (const Option& option : listed(ranked, answer.top)) {
      const offers::Offer& offer = *option.offer;
      const Rung& rung = *option.rung;
      sheet.add({ranked.label, offer.provider, offer.instance, offer.accelerator, offer.region,
                 offer.market == Market::Spot, name_of(offer.market), rung.nodes, rung.job.gpus, offer.price_per_hour,
                 option.usage.duration, option.billed(), option.usage.storage_usd, option.cost_usd,
                 name_of(rung.precision), rung.plan.step_time, rung.plan.mfu,
                 layout::describe(rung.plan.layout, rung.job), join(offer.machine->assumed, "; ")});
    }
  }
  return sheet.text();
}

}  // namespace caravan::rent
