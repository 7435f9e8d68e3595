#include "plan/plan_file.h"

#include <algorithm>
#include <cmath>
#include <filesystem>

#include "base/console.h"
#include "base/files.h"
#include "base/format_version.h"
#include "base/presets.h"
#include "base/version.h"
#include "cluster/cluster_file.h"
#include "estimate/estimator.h"
#include "estimate/settled.h"
#include "framework/rules.h"
#include "framework/settings.h"
#include "layout/settings.h"
#include "plan/lessons.h"
#include "plan/plan_row.h"

namespace caravan::plan {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kFormat = "caravan-plan";
constexpr int kVersion = 1;
constexpr OutputKind kPlanFile{"plan", ".json", R"("format": "caravan-plan")"};

int count(const Field& field, int min, int max) { return static_cast<int>(field.integer({min, max})); }

framework::Software software_from(const Field& table, const cluster::Accelerator& device) {
  const Field profile = table["profile"];
  const std::string typed = printable(table["framework"].text());
  const std::string name = profile.present() ? typed : to_lower(typed);
  if (!profile.present() && !find_preset("frameworks", name)) {
    table["framework"].refuse(fmt::format("there is no such preset{}", preset_hint("frameworks", name)));
  }
  framework::Software software{profile.present() ? framework::parse_framework(profile.text(), profile.where())
                                                 : framework::preset_framework(name)};
  software.framework.name = name;
  Settings(software).read(table);
  software.precision = framework::choose_precision(software.framework, device, software.precision);
  if (std::ranges::count(software.framework.rules.methods, software.method) == 0)
    table["method"].refuse(fmt::format("{} has only {}", name, join_names(software.framework.rules.methods)));
  for (std::string& target : software.lora_targets) target = printable(target);
  table.refuse_unknown_keys();
  return software;
}

model::Config config_from(const Field& table) {
  const Field text = table["config"];
  return {Field::parse_json(text.text(), text.where()), printable(table["name"].text()), table["folder"].text(""),
          table["is_description"].flag()};
}

layout::Job job_from(const Field& table, const cluster::Cluster& cluster) {
  table.refuse_keys_but({"gpus", "seq", "global_batch"});
  return {count(table["gpus"], 1, cluster.gpus > 0 ? cluster.gpus : cluster::kMaxGpus),
          count(table["seq"], 1, model::kMaxSequence), count(table["global_batch"], 1, layout::kMaxGlobalBatch)};
}

}  // namespace

PlanFile read_plan_file(const std::string& path) {
  const std::string text = read_text(path);
  const Field file = Field::parse_json(text, path);
  // Only a plan file has this key, so its format may be reported as missing or misspelt.
  const bool has_format = file["format"].is_text() || file["written_by"].present();
  if (!has_format || file["format"].text() != kFormat) {
    throw InputError("{} is not a plan file; write one with plan -o or estimate -o", quote(path));
  }
  require_version(file, kVersion);
  file.refuse_keys_but({"written_by", "model", "cluster", "job", "software", "layout", "learnt", "prediction"});
  PlanFile saved{path, config_from(file["model"])};
  saved.text = text;
  estimate::Problem& problem = saved.problem;
  problem.model = model::read_model(saved.config);
  if (!file["model"]["predictors"].flag()) problem.model.mtp_layers.clear();
  file["model"].refuse_unknown_keys();
  problem.cluster = cluster::parse_cluster(file["cluster"].text(), file["cluster"].where());
  problem.job = job_from(file["job"], problem.cluster);
  problem.software = software_from(file["software"], problem.cluster.accelerator);
  saved.layout = layout_from(file["layout"]);
  saved.predicted_step_time = Seconds(file["prediction"]["step_time_s"].number(1e-12, 1e300));
  if (const auto rule =
          framework::Rulebook(problem.job, problem.model, problem.software.framework).broken_by(saved.layout)) {
    throw InputError("{}: impossible layout: {}", printable(path), *rule);
  }
  if (file["learnt"].present()) restore_lessons(file["learnt"], saved.layout, problem);
  return saved;
}

estimate::Plan PlanFile::reproduce() const {
  estimate::Plan plan = estimate::Estimator(problem).estimate(layout);
  if (const double change = plan.step_time / predicted_step_time - 1; std::abs(change) > 1e-9) {
    complain(fmt::format(
        "the step time differs by {:+.2g}% from the {} in {}: the file was edited, or another version wrote it",
        100 * change, to_string(predicted_step_time), printable(path)));
  }
  return plan;
}

layout::LayoutChoices PlanFile::layout_for(const model::Model& model, const layout::Job& job) const {
  const layout::Job& planned = problem.job;
  if (problem.model.layers != model.layers || problem.model.hidden != model.hidden) {
    throw InputError("{} was made for another model, {}", quote(path), quote(config.name));
  }
  if (planned.gpus != job.gpus || planned.seq != job.seq || planned.global_batch != job.global_batch) {
    throw InputError("{} was made for {} with --seq {} --global-batch {}, not {} with {} and {}", quote(path),
                     counted(planned.gpus, "rank"), planned.seq, planned.global_batch, job.gpus, job.seq,
                     job.global_batch);
  }
  return fixed_to(layout);
}

std::string plan_file_text(const model::Config& config, const estimate::Problem& problem, const estimate::Plan& plan) {
  const Json model = Json::object({{"name", config.name},
                                   {"folder", config.folder.empty() ? Json() : fs::absolute(config.folder).string()},
                                   {"is_description", config.is_description},
                                   {"config", config.fields.to_json()},
                                   {"predictors", !problem.model.mtp_layers.empty()}});
  Json file = Json::object(
      {{"format", kFormat},
       {"version", kVersion},
       {"written_by", fmt::format("caravan {}", version())},
       {"model", model},
       {"cluster", cluster::to_toml(problem.cluster, cluster::Digits::Exact)},
       {"job", to_json(problem.job)},
       {"software", to_json(estimate::settled(problem, plan)).set("profile", problem.software.framework.profile)},
       {"layout", layout_json(plan.layout)},
       {"prediction", to_json(PlanRow(plan))}});
  if (problem.lessons) file.set("learnt", stored_lessons(problem, plan));
  return file.indented() + '\n';
}

Json layout_json(const layout::Layout& layout) { return to_json(layout); }

layout::Layout layout_from(const Field& table) {
  layout::Layout layout;
  Settings settings(layout);
  // Checked first, as keys this short give no hint of a misspelling.
  for (const Setting& setting : settings) table[setting.key()];
  table.refuse_unknown_keys();
  settings.read(table);
  layout.sequence_parallel = layout.sequence_parallel && layout.tp > 1;
  return layout;
}

Settings::Row list_plan_file(Settings& settings, std::optional<std::string>& path) {
  return settings.add("-o,--output", path, "PLAN.json", "Save the plan, for export, estimate --plan and train")
      .output(kPlanFile);
}

}  // namespace caravan::plan
