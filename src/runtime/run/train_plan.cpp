#include "runtime/run/train_plan.h"

#include "estimate/estimator.h"
#include "estimate/migration.h"
#include "estimate/operation_estimator.h"
#include "model/totals.h"
#include "runtime/comm/all_to_all.h"
#include "runtime/probe/probe.h"
#include "runtime/run/device.h"
#include "runtime/run/launch.h"
#include "runtime/run/resume.h"
#include "runtime/run/teacher.h"
#include "search/limits.h"
#include "search/pick.h"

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
  run.balance.migration_times = estimate::migration_times(problem, plan.layout);
  const int others = run.model.experts() - run.model.experts() / plan.layout.ep;
  const bool has_room = estimate::with_redundant_experts(problem, plan, 2).fits();
  run.redundant_experts = std::min(others, input.request->redundant_experts.value_or(has_room ? 1 : 0));
  plan = estimate::with_redundant_experts(problem, plan, run.redundant_experts);
}

std::string layout_text(const PlannedRun& planned, const TrainInput& input) {
  const train::Run& run = planned.run;
  std::string details = run.overlap ? "" : ", no overlap";
  if (run.layout.ep * run.layout.etp > 1) details += run.deduplicate ? ", dedup dispatch" : ", flat dispatch";
  if (run.redundant_experts > 0) details += ", " + counted(run.redundant_experts, "redundant expert");
  return fmt::format("{} {}{}; predicted {} a step",
                     input.layout_given || planned.layout_resumed ? "Layout:" : "The planner chose",
                     describe(planned.plan.layout, run.job), details, to_string(planned.plan.step_time));
}

std::string weights_text(const TrainInput& input) {
  const auto& lora = input.run.model_args.lora;
  return fmt::format("Weights: {} parameters, {}, {} in {}",
                     short_count(static_cast<double>(model::count_parameters(input.run.model).total)),
                     input.weights  ? "stored in " + input.weights->folder()
                     : input.parent ? "from " + input.parent->path().string()
                                    : "random at the start",
                     lora ? fmt::format("frozen under LoRA adapters of rank {}", lora->rank)
                     : input.run.model_args.freezes_routers ? "all but the routers trained"
                                                            : "all trained",
                     name_of(input.software.precision));
}

std::string data_text(const data::Dataset& data) {
  const data::Contents& contents = data.contents();
  std::string text = fmt::format("Data: {}, {}, {} tokens", counted(contents.files, "file"),
                                 counted(contents.documents, "document"), with_commas(contents.tokens));
  if (contents.tokens_with_loss < contents.tokens)
    text += fmt::format(", {} of them with a loss", with_commas(contents.tokens_with_loss));
  text += fmt::format("; {} to train on", counted(data.samples(), "sample"));
  return data.has_validation() ? fmt::format("{} and {} to validate", text, with_commas(data.validation_samples()))
                               : text;
}

std::string length_text(const train::Run& run, const TrainInput& input) {
  const double steps = run.recipe.steps;
  const double epochs = steps * run.job.global_batch / static_cast<double>(input.data->samples());
  return fmt::format("Length: {} of {} x {} tokens, which is {} tokens and {} epochs",
                     counted(run.recipe.steps, "step"), run.job.global_batch, run.job.seq,
                     short_count(steps * static_cast<double>(run.job.tokens_per_step())),
                     epochs < 1000 ? fmt::format("{:.3g}", epochs) : short_count(epochs));
}

/// A line for each corpus of a blend, or for one that an earlier run has begun.
std::vector<std::string> corpus_lines(const train::Run& run, const TrainInput& input) {
  const std::int64_t samples = std::int64_t{run.recipe.steps} * run.job.global_batch;
  const std::vector<data::Dataset::Use> uses = input.data->use_before(samples);
  std::vector<std::string> lines;
  for (const auto& [name, taken, first_epoch, last_epoch] : uses) {
    if (uses.size() == 1 && first_epoch == 0) continue;
    lines.push_back(fmt::format("  {:.3g}% from {}, epochs {:.3g} to {:.3g} of it",
                                100.0 * static_cast<double>(taken) / static_cast<double>(samples), printable(name),
                                first_epoch, last_epoch));
  }
  return lines;
}

/// Empty for the cross-entropy alone.
std::string loss_text(const train::Run& run) {
  const nn::Objective& objective = run.model_args.objective;
  std::vector<std::string> terms;
  if (run.teacher) {
    terms.push_back(fmt::format("{:g} of it gives way to the divergence from {}, at temperature {:g}",
                                objective.distillation, run.teacher->model.name, objective.temperature));
  }
  if (!run.model.mtp_layers.empty())
    terms.push_back(
        fmt::format("{:g} x that of {}", objective.mtp, counted(std::ssize(run.model.mtp_layers), "MTP layer")));
  if (objective.z_loss > 0) terms.push_back(fmt::format("{:g} x the z-loss", objective.z_loss));
  if (objective.router_z_loss > 0) terms.push_back(fmt::format("{:g} x the routers' z-loss", objective.router_z_loss));
  return terms.empty() ? "" : "Beside the cross-entropy: " + join(terms, "; ");
}

std::string rate_text(const train::Recipe& recipe, int step) {
  std::string text = fmt::format("Learning rate: {:.3g}", recipe.learning_rate);
  if (recipe.warmup > 1) text += fmt::format(" after a warm-up to step {}", recipe.warmup);
  text += fmt::format(", {}", name_of(recipe.schedule));
  if (step > 0) text += fmt::format(", now at {:.3g}", recipe.rate_at(step + 1));
  text += fmt::format(", ending at {:.3g}; weight decay {:g}", recipe.rate_at(recipe.steps), recipe.weight_decay);
  if (recipe.uses_muon()) text += "; Muon for the layers' projections";
  if (recipe.anchor && recipe.anchor->share < 0.5 && recipe.warmup <= step) {
    text += fmt::format(". It goes on from where it had fallen to; --warmup {} would bring it back to the peak",
                        step + std::max((recipe.steps - step) / 10, 1));
  }
  return text;
}

std::string balance_text(const train::Run& run) {
  std::vector<std::string> means;
  if (run.model_args.aux_loss > 0) means.push_back(fmt::format("a loss of weight {:g}", run.model_args.aux_loss));
  if (run.balance.bias_rate > 0) means.push_back(fmt::format("a bias with steps of {:g}", run.balance.bias_rate));
  return "Balancing of the experts: " + (means.empty() ? "none" : join(means, " and "));
}

/// The one that `plan` recommends; or, if none leaves that much memory free, one that goes to the edge.
estimate::Plan choose_plan(const estimate::Problem& problem) {
  estimate::Problem roomy = problem;
  roomy.limits.headroom = search::default_headroom(problem);
  const search::Ranking ranking = search::rank_for_launch(roomy, {}, 1, search::Mode::FittingOnly);
  if (ranking.plans.empty()) return search::rank_for_launch(problem, {}, 1).plans.front();
  return estimate::Estimator(problem).estimate(ranking.plans.front().layout);
}

/// A teacher takes memory, and may not suit every layout, so there are more to choose from.
void add_teacher(PlannedRun& planned, bool may_choose) {
  constexpr int kCandidates = 40;
  std::vector<estimate::Plan> plans{planned.plan};
  // The later searches leave the teacher ever more room.
  for (const double share : may_choose ? std::vector{0.0, 0.4, 0.7} : std::vector<double>()) {
    estimate::Problem roomy = planned.problem;
    roomy.limits.headroom = share;
    for (const estimate::Plan& found : search::rank_for_launch(roomy, {}, kCandidates, search::Mode::FittingOnly).plans)
      plans.push_back(estimate::Estimator(planned.problem).estimate(found.layout));
  }
  Teaching teaching = plan_teaching(planned.problem, plans, *planned.run.teacher);
  planned.run.teacher = std::move(teaching.teacher);
  planned.plan = std::move(teaching.plan);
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
  if (!input.layout_given && !planned.layout_resumed) planned.plan = choose_plan(planned.problem);
  if (run.teacher) add_teacher(planned, !input.layout_given && !planned.layout_resumed);

  follow_plan(planned, input);
  if (checkpoint != nullptr) {
    adopt_decisions(*checkpoint, input, planned.run);
    planned.run.recipe.continue_from(stored_recipe(*checkpoint, input), checkpoint->step());
  }
  planned.run.topology =
      comm::discover_topology(comm::Group::world(backend.transport()), input.cluster ? &*input.cluster : nullptr);
  if (planned.run.teacher) {
    train::Run teacher = *planned.run.teacher;
    teacher.topology = planned.run.topology;
    planned.run.teacher = std::make_shared<const train::Run>(std::move(teacher));
  }
  return planned;
}

void announce(const PlannedRun& planned, const TrainInput& input, const train::Checkpoint* checkpoint, int threads) {
  const train::Run& run = planned.run;
  const int step = checkpoint != nullptr ? checkpoint->step() : 0;
  for (const std::string& warning : input.warnings) say("Warning: " + warning);
  std::string origin = input.weights ? "its stored weights" : fmt::format("seed {}", run.recipe.seed);
  if (input.parent) {
    origin = fmt::format("step {} of another run, with {} optimizer state,", input.parent->step(),
                         input.takes_parents_state() ? "its" : "a new");
  }
  if (step > 0) origin = fmt::format("the checkpoint of step {}", step);
  const std::string each = input.on_gpu ? fmt::format("with a GPU{}, in {}", run.job.gpus > 1 ? " each" : "",
                                                      name_of(input.software.precision))
                                        : "of " + counted(threads, "thread");
  say(fmt::format("Training {} from {} on {} {}", run.model.name, origin, counted(run.job.gpus, "rank"), each));
  say(layout_text(planned, input));
  say(weights_text(input));
  say(data_text(*input.data));
  say(length_text(run, input));
  for (const std::string& line : corpus_lines(run, input)) say(line);
  if (const std::string loss = loss_text(run); !loss.empty()) say(loss);
  if (step < run.recipe.steps) say(rate_text(run.recipe, step));
  if (run.model.experts() > 0) say(balance_text(run));
}

}  // namespace caravan::run
