#include "runtime/run/teacher.h"

#include <numeric>

#include "data/tokenizer.h"
#include "estimate/estimator.h"
#include "estimate/migration.h"
#include "framework/rules.h"
#include "runtime/nn/chunk.h"
#include "runtime/run/model_config.h"

namespace caravan::run {
namespace {

/// It cuts batches, sequences and the vocabulary as the student's does, so that each rank's logits meet the student's
/// own.
layout::Layout following(layout::Layout layout, const model::Model& teacher, int zero) {
  layout.ep = std::gcd(layout.ep, std::max(teacher.experts(), 1));
  layout.etp = 1;
  layout.zero = zero;
  layout.recompute = layout::Recompute::None;
  layout.layers_per_chunk = layout.recomputed_per_chunk = {};
  return layout;
}

void require_same_tokens(const std::string& folder, const model::Model& teacher, const TrainInput& input) {
  const std::string& name = input.request->teacher.value();
  if (teacher.vocabulary != input.run.model.vocabulary) {
    throw InputError(
        "--teacher {} has a vocabulary of {}, but MODEL one of {}; their logits must be for the same tokens", name,
        teacher.vocabulary, input.run.model.vocabulary);
  }
  const auto tokens_of = [](const std::filesystem::path& tokenizer) {
    const std::filesystem::path file = is_directory(tokenizer) ? tokenizer / "tokenizer.json" : tokenizer;
    return is_regular_file(file) ? Field::parse_json(read_text(file), file)["model"]["vocab"].to_json() : "";
  };
  const std::string own = tokens_of(input.tokenizer);
  const std::string its = tokens_of(folder);
  if (!own.empty() && !its.empty() && own != its)
    throw InputError("--teacher {} has another tokenizer than the data, so its ids mean other tokens", name);
}

void add_teacher(const estimate::Problem& problem, layout::Layout layout, estimate::Plan& student) {
  // Frozen and wholly recomputed, a model makes three passes of about the same length, and holds little but its
  // weights.
  layout.recompute = layout::Recompute::Full;
  const estimate::Plan own = estimate::Estimator(problem).estimate(layout);
  const Bytes value = cluster::value_size(problem.software.precision);
  const double tokens = static_cast<double>(problem.job.tokens_per_step()) / layout.dp(problem.job) / layout.cp;
  // The loss holds both models' logits several times in fp32.
  const int chunk = problem.software.framework.design.loss_chunk_tokens_on(problem.cluster.accelerator.kind);
  const double logit_tokens = static_cast<double>(layout.micro_batch) * problem.job.seq / layout.cp;
  const double logits = (layout.tp == 1 ? std::min<double>(chunk, logit_tokens) : logit_tokens / layout.tp) *
                        static_cast<double>(problem.model.vocabulary);
  Bytes most;
  for (const estimate::Stage& stage : own.stages) most = std::max(most, stage.memory.weights + stage.memory.gathered);
  const Bytes memory = most + tokens * static_cast<double>(problem.model.hidden) * value + logits * Bytes(16);
  for (estimate::Stage& stage : student.stages) stage.memory.buffers += memory;
  student.headroom -= memory;
  const Seconds time = own.step_time / 3;
  student.mfu *= student.step_time / (student.step_time + time);
  student.step_time += time;
  student.phases[schedule::Phase::Forward] += time;
}

}  // namespace

void read_teacher(const std::string& folder, TrainInput& input) {
  const model::Config config = text_config(model::find_config(folder));
  const train::Run& student = input.run;
  train::Run teacher{.model = model::read_model(config),
                     .job = student.job,
                     .recipe = {.path = student.recipe.path},
                     .overlap = student.overlap,
                     .type = student.type};
  teacher.model.mtp_layers.clear();
  require_same_tokens(folder, teacher.model, input);
  teacher.model_args = nn::read_model_args(config, teacher.model, student.job.seq);
  teacher.model_args.purpose = nn::Purpose::Teaching;
  input.teacher_weights = config.folder.empty() ? nullptr : train::StoredWeights::open(config.folder, config.fields);
  if (!input.teacher_weights) {
    throw InputError("--teacher {} has no weights; name a folder with config.json and safetensors, or an id",
                     input.request->teacher.value());
  }
  teacher.model.tied_embeddings = teacher.model.tied_embeddings && input.teacher_weights->tie_head();
  if (input.teacher_weights->holds("e_score_correction_bias")) teacher.model_args.router_bias = true;
  nn::Parameters whole_model;
  nn::declare_whole_model(teacher.model, teacher.model_args, whole_model);
  input.teacher_weights->check(whole_model);
  if (input.layout_given) {
    const framework::Rulebook rules(student.job, teacher.model, input.software.framework);
    if (const auto rule = rules.broken_by(following(student.layout, teacher.model, 0)))
      throw InputError("--teacher cannot follow this layout: {}", *rule);
  }
  input.run.teacher = std::make_shared<const train::Run>(std::move(teacher));
}

Teaching plan_teaching(const estimate::Problem& student, const std::vector<estimate::Plan>& plans,
                       const train::Run& teacher) {
  estimate::Problem problem{teacher.model, student.cluster, student.job, student.software};
  problem.software.method = framework::Method::Lora;
  problem.software.lora_rank = 1;
  problem.software.lora_targets.clear();
  const framework::Rulebook rules(problem.job, problem.model, problem.software.framework);
  std::optional<std::pair<layout::Layout, estimate::Plan>> best;
  const auto rank = [](const estimate::Plan& plan) { return std::pair(plan.shortfall(), plan.step_time); };
  for (const estimate::Plan& alone : plans) {
    for (const int zero : {0, 3}) {
      const layout::Layout layout = following(alone.layout, problem.model, zero);
      if (rules.broken_by(layout)) continue;
      estimate::Plan plan = alone;
      add_teacher(problem, layout, plan);
      if (!best || rank(plan) < rank(best->second)) best = {layout, plan};
      if (plan.fits()) break;
    }
  }
  if (!best) throw InputError("--teacher can follow none of the layouts that suit MODEL; give one, with --tp 1 --cp 1");
  train::Run placed = teacher;
  placed.layout = best->first;
  placed.deduplicate = estimate::deduplicates(problem, placed.layout);
  return {std::make_shared<const train::Run>(std::move(placed)), best->second};
}

}  // namespace caravan::run
