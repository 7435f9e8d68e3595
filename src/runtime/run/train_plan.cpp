#include "runtime/run/train_plan.h"

#include "estimate/estimator.h"
#include "estimate/migration_pricer.h"
#include "estimate/operation_pricer.h"
#include "runtime/comm/all_to_all.h"
#include "runtime/probe/probe.h"
#include "runtime/run/device.h"
#include "runtime/run/launch.h"
#include "runtime/run/resume.h"
#include "search/search.h"

namespace caravan::run {
namespace {

cluster::Cluster measure(train::Backend& backend, int threads, const TrainInput& input) {
  if (input.cluster) return *input.cluster;
  if (input.on_gpu) return measure_gpus(backend, input.software.precision);
  comm::Transport& transport = backend.transport();
  if (transport.rank() == Rank(0)) say("Probing this machine, unless a result is cached");
  return probe::probe(transport, threads, false).cluster;
}

void follow_plan(PlannedRun& planned, const TrainInput& input) {
  const estimate::Problem& problem = planned.problem;
  estimate::Plan& plan = planned.plan;
  train::Run& run = planned.run;
  run.layout = plan.layout;
  run.layout.layers_per_chunk = plan.layers_per_chunk;
  run.deduplicate = estimate::deduplicates(problem, plan.layout);
  if (input.request->balance == Balance::Off || plan.layout.ep == 1) return;
  run.balance.prices = estimate::migration_prices(problem, plan.layout);
  const int others = run.model.experts() - run.model.experts() / plan.layout.ep;
  const bool has_room = estimate::with_spare_slots(problem, plan, 2).fits();
  run.spare_slots = std::min(others, input.request->spare_slots.value_or(has_room ? 1 : 0));
  plan = estimate::with_spare_slots(problem, plan, run.spare_slots);
}

}  // namespace

PlannedRun plan_run(train::Backend& backend, int threads, const TrainInput& input,
                    const train::Checkpoint* checkpoint) {
  const train::Run& run = input.run;
  PlannedRun planned{{run.model, measure(backend, threads, input), run.job, input.software}, {}, run};
  std::optional<layout::Layout> layout;
  if (checkpoint != nullptr) layout = stored_layout(*checkpoint, input);
  if (input.layout_given) layout = run.layout;
  if (layout) planned.plan = estimate::Estimator(planned.problem).estimate(*layout);
  planned.layout_resumed = layout && !input.layout_given && planned.plan.fits();
  if (!input.layout_given && !planned.layout_resumed)
    planned.plan = search::search(planned.problem, {}, 1).plans.front();

  follow_plan(planned, input);
  if (checkpoint != nullptr) {
    adopt_decisions(*checkpoint, input, planned.run);
    planned.run.recipe.continue_from(stored_recipe(*checkpoint, input), checkpoint->step());
  }
  planned.run.topology =
      comm::discover_topology(comm::Group::world(backend.transport()), input.cluster ? &*input.cluster : nullptr);
  return planned;
}

}  // namespace caravan::run
