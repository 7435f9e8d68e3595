#include "cli/plan_file.h"

#include <algorithm>
#include <cmath>
#include <filesystem>

#include "base/files.h"
#include "base/format_version.h"
#include "base/presets.h"
#include "base/version.h"
#include "cli/options.h"
#include "cluster/cluster_file.h"
#include "estimate/estimator.h"
#include "framework/rules.h"
#include "plan/plan_json.h"

namespace caravan::cli {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kFormat = "caravan-plan";
constexpr int kVersion = 1;

template <Named Enum>
Json name_or_null(const std::optional<Enum>& value) {
  return value ? Json(name_of(*value)) : Json();
}

template <Named Enum>
std::optional<Enum> optional_choice(const Field& field) {
  return field.present() ? std::optional(field.choice<Enum>()) : std::nullopt;
}

int count(const Field& field, int min, int max) { return static_cast<int>(field.integer({min, max})); }

/// The text of the user's own profile; nothing for a preset.
std::optional<std::string> own_profile(const Arguments& arguments) {
  const auto path = arguments.text("--framework");
  if (!path || find_preset("frameworks", *path)) return std::nullopt;
  if (is_read_once(*path)) throw InputError("-o needs --framework {} to be a regular file", quote(*path));
  return read_text(*path);
}

Json software_json(const framework::Software& software, const std::optional<std::string>& profile) {
  return Json::object({{"framework", software.framework.name},
                       {"profile", profile},
                       {"precision", name_of(software.precision)},
                       {"attention", name_of(software.attention)},
                       {"overlap", software.overlap},
                       {"method", name_of(software.method)},
                       {"lora_rank", software.lora_rank},
                       {"lora_targets", software.lora_targets},
                       {"selective", name_of(software.selective)},
                       {"routing", name_of(software.routing)},
                       {"routing_skew", software.routing_skew},
                       {"dispatch", name_or_null(software.dispatch)},
                       {"optimizer", name_of(software.optimizer)},
                       {"state_precision", name_or_null(software.state_precision)},
                       {"gradient_precision", name_or_null(software.gradient_precision)},
                       {"loss_chunks", software.loss_chunks},
                       {"token_size_bytes", software.token_size.value()}});
}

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
  software.precision =
      framework::choose_precision(software.framework, device, table["precision"].choice<cluster::Precision>());
  software.attention = table["attention"].choice<framework::AttentionKernel>();
  software.overlap = table["overlap"].flag();
  software.method = table["method"].choice<framework::Method>();
  if (std::ranges::count(software.framework.rules.methods, software.method) == 0) {
    table["method"].refuse(fmt::format("{} has only {}", name, join_names(software.framework.rules.methods)));
  }
  software.lora_rank = count(table["lora_rank"], 1, 1 << 16);
  for (const Field& item : table["lora_targets"].items()) software.lora_targets.push_back(printable(item.text()));
  software.selective = table["selective"].choice<framework::Selective>();
  software.routing = table["routing"].choice<framework::Routing>();
  if (const Field skew = table["routing_skew"]; skew.present()) software.routing_skew = skew.number(1, 1e6);
  software.dispatch = optional_choice<framework::Dispatch>(table["dispatch"]);
  software.optimizer = table["optimizer"].choice<framework::Optimizer>();
  software.state_precision = optional_choice<framework::StatePrecision>(table["state_precision"]);
  software.gradient_precision = optional_choice<cluster::Precision>(table["gradient_precision"]);
  if (software.gradient_precision == cluster::Precision::Fp8) table["gradient_precision"].refuse("must not be fp8");
  if (const Field chunks = table["loss_chunks"]; chunks.present()) software.loss_chunks = count(chunks, 1, 1 << 20);
  software.token_size = Bytes(table["token_size_bytes"].number(0, 1e18));
  table.refuse_unknown_keys();
  return software;
}

}  // namespace

Json layout_json(const layout::Layout& layout) {
  return Json::object({{"tp", layout.tp},
                       {"cp", layout.cp},
                       {"pp", layout.pp},
                       {"vpp", layout.vpp},
                       {"ep", layout.ep},
                       {"etp", layout.etp},
                       {"micro_batch", layout.micro_batch},
                       {"zero", layout.zero},
                       {"recompute", name_of(layout.recompute)},
                       {"offload", name_of(layout.offload)},
                       {"sequence_parallel", layout.sequence_parallel},
                       {"schedule", name_of(layout.schedule)},
                       {"order", name_of(layout.order)},
                       {"layers_per_chunk", layout.layers_per_chunk},
                       {"recomputed_per_chunk", layout.recomputed_per_chunk}});
}

layout::Layout layout_from(const Field& table) {
  // Checked first, as keys this short give no hint of a misspelling.
  table.refuse_keys_but({"tp", "cp", "pp", "vpp", "ep", "etp", "micro_batch", "zero", "recompute", "offload",
                         "sequence_parallel", "schedule", "order", "layers_per_chunk", "recomputed_per_chunk"});
  const auto degree = [&](std::string_view key) { return count(table[key], 1, cluster::kMaxGpus); };
  const auto counts = [&](std::string_view key) {
    std::vector<int> values;
    for (const Field& item : table[key].items()) values.push_back(count(item, 0, model::kMaxLayers));
    return values;
  };
  layout::Layout layout{.tp = degree("tp"),
                        .cp = degree("cp"),
                        .pp = degree("pp"),
                        .vpp = count(table["vpp"], 1, model::kMaxLayers),
                        .ep = degree("ep"),
                        .etp = degree("etp"),
                        .micro_batch = count(table["micro_batch"], 1, layout::kMaxGlobalBatch),
                        .zero = count(table["zero"], 0, 3),
                        .recompute = table["recompute"].choice<layout::Recompute>(),
                        .offload = table["offload"].choice<layout::Offload>(),
                        .sequence_parallel = table["sequence_parallel"].flag() && degree("tp") > 1,
                        .schedule = table["schedule"].choice<layout::ScheduleKind>(),
                        .order = table["order"].choice<layout::Order>(),
                        .layers_per_chunk = counts("layers_per_chunk"),
                        .recomputed_per_chunk = counts("recomputed_per_chunk")};
  return layout;
}

namespace {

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
  file.refuse_keys_but({"written_by", "model", "cluster", "job", "software", "layout", "prediction"});
  PlanFile saved{path, config_from(file["model"])};
  saved.text = text;
  estimate::Problem& problem = saved.problem;
  problem.model = model::read_model(saved.config);
  if (!file["model"]["predictors"].flag()) problem.model.predictors.clear();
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

Option output_option() { return {"-o,--output", "PLAN.json", "Save the plan, for export, estimate --plan and train"}; }

std::string plan_file_text(const Arguments& arguments, const model::Config& config, const estimate::Problem& problem,
                           const estimate::Plan& plan) {
  const layout::Job& job = problem.job;
  const Json model = Json::object({{"name", config.name},
                                   {"folder", config.folder.empty() ? Json() : fs::absolute(config.folder).string()},
                                   {"is_description", config.is_description},
                                   {"config", config.fields.to_json()},
                                   {"predictors", !problem.model.predictors.empty()}});
  const Json file =
      Json::object({{"format", kFormat},
                    {"version", kVersion},
                    {"written_by", fmt::format("caravan {}", version())},
                    {"model", model},
                    {"cluster", cluster::to_toml(problem.cluster, cluster::Digits::Exact)},
                    {"job", Json::object({{"gpus", job.gpus}, {"seq", job.seq}, {"global_batch", job.global_batch}})},
                    {"software", software_json(problem.software, own_profile(arguments))},
                    {"layout", layout_json(plan.layout)},
                    {"prediction", plan::plan_json(plan, job)}});
  return file.indented() + '\n';
}

void save_plan(const Arguments& arguments, const model::Config& config, const estimate::Problem& problem,
               const estimate::Plan& plan) {
  if (arguments.has("--output")) write_text(arguments["--output"], plan_file_text(arguments, config, problem, plan));
}

void refuse_beside_plan(const Arguments& arguments, const OptionGroup& group) {
  for (const Option& option : group.options) {
    const bool typed =
        std::ranges::any_of(option.spellings(), [&](const auto& name) { return arguments.is_typed(name); });
    if (typed) throw InputError("--plan settles {}: leave one of the two out", option.name);
  }
}

layout::LayoutChoices read_planned_layout(const Arguments& arguments, const model::Model& model,
                                          const layout::Job& job) {
  if (!arguments.has("--plan")) return read_layout(arguments);
  refuse_beside_plan(arguments, layout_options(""));
  const PlanFile saved = read_plan_file(arguments["--plan"]);
  const layout::Job& planned = saved.problem.job;
  if (saved.problem.model.layers != model.layers || saved.problem.model.hidden != model.hidden) {
    throw InputError("{} was made for another model, {}", quote(saved.path), quote(saved.config.name));
  }
  if (planned.gpus != job.gpus || planned.seq != job.seq || planned.global_batch != job.global_batch) {
    throw InputError("{} was made for {} with --seq {} --global-batch {}, not {} with {} and {}", quote(saved.path),
                     counted(planned.gpus, "rank"), planned.seq, planned.global_batch, job.gpus, job.seq,
                     job.global_batch);
  }
  const layout::Layout& layout = saved.layout;
  const auto unless_empty = [](const std::vector<int>& counts) {
    return counts.empty() ? std::nullopt : std::optional(counts);
  };
  return {layout.tp,
          layout.cp,
          layout.pp,
          layout.vpp,
          layout.ep,
          layout.etp,
          layout.micro_batch,
          layout.zero,
          layout.recompute,
          layout.offload,
          layout.sequence_parallel,
          layout.schedule,
          layout.order,
          unless_empty(layout.layers_per_chunk),
          unless_empty(layout.recomputed_per_chunk)};
}

}  // namespace caravan::cli
