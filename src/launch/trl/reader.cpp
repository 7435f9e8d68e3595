#include <cctype>
#include <filesystem>

#include "base/files.h"
#include "base/spelling.h"
#include "base/text.h"
#include "launch/trl/job.h"
#include "launch/trl/yaml.h"

namespace caravan::launch::trl {
namespace {

namespace fs = std::filesystem;

/// The gist of the configs that TRL has for `--accelerate_config`; empty for another name.
std::string packaged_config(const std::string& name) {
  if (name == "single_gpu") return "num_processes: 1";
  const std::string node = "mixed_precision: bf16\nnum_processes: 8\n";
  if (name == "multi_gpu") return node;
  if (is_among(name, {"fsdp1", "fsdp2"})) return node + "distributed_type: FSDP";
  if (is_among(name, {"zero1", "zero2", "zero3"})) return node + "zero_stage: " + name.back();
  return "";
}

void add_accelerate_config(NamedValues& values) {
  const auto name = values.text("accelerate_config");
  if (!name) return;
  const std::string text = file_beside(values.source(), *name).value_or(packaged_config(*name));
  if (text.empty()) return values.doubt("accelerate_config");
  NamedValues config(*name);
  read_yaml(text, config);
  values.add_missing(config, from_accelerate);
}

/// For an argument that is either a table or the name of a JSON file with one.
void add_table(NamedValues& values, const std::string& argument) {
  const auto name = values.text(argument);
  if (!name) return;
  const auto text = file_beside(values.source(), *name);
  if (!text) return values.doubt(argument);
  const Field table = Field::parse_json(*text, *name);
  for (const std::string& key : table.keys()) values.set_json(dotted(argument, key), table[key]);
}

bool looks_like_python(const LaunchText& launch) {
  const std::string extension = to_lower(fs::path(launch.path).extension().string());
  if (extension == ".py") return true;
  const std::string_view first_line = std::string_view(launch.text).substr(0, launch.text.find('\n'));
  if (first_line.starts_with("#!")) return first_line.find("python") != std::string_view::npos;
  if (is_among(extension, {".sh", ".bash", ".sbatch", ".slurm"})) return false;
  return launch.text.starts_with("import ") || launch.text.find("\nimport ") != std::string::npos ||
         launch.text.find(" import ") != std::string::npos;
}

}  // namespace

std::optional<std::string> file_beside(const std::string& launch, const std::string& name) {
  std::error_code ignored;
  for (fs::path folder = fs::absolute(launch, ignored); folder.has_relative_path();) {
    folder = folder.parent_path();
    if (fs::is_regular_file(folder / name, ignored)) return read_text(folder / name);
  }
  return fs::is_regular_file(name, ignored) ? std::optional(read_text(name)) : std::nullopt;
}

std::string from_accelerate(std::string_view name) {
  for (const std::string_view section :
       {"deepspeed_config.", "dynamo_config.", "fsdp_config.", "parallelism_config."}) {
    if (name.starts_with(section)) name.remove_prefix(section.size());
  }
  for (const auto& [theirs, ours] :
       {std::pair{"config_file", "accelerate_config"},
        {"deepspeed_config_file", "deepspeed"},
        {"dynamo_backend", "torch_compile_backend"},
        {"fsdp_offload_params", "fsdp_config.cpu_offload"},
        {"offload_optimizer_device", "deepspeed.zero_optimization.offload_optimizer.device"},
        {"offload_param_device", "deepspeed.zero_optimization.offload_param.device"},
        {"zero_stage", "deepspeed.zero_optimization.stage"}}) {
    if (name == theirs) return ours;
  }
  for (const auto& [start, section] : {std::pair<std::string_view, std::string_view>{"fsdp_", "fsdp_config"},
                                       {"parallelism_config_", "parallelism_config"}}) {
    if (name.starts_with(start)) return dotted(section, name.substr(start.size()));
  }
  const bool bears_on_cost = is_among(
      name, {"distributed_type", "mixed_precision", "num_processes", "use_deepspeed", "use_fsdp", "use_megatron_lm"});
  return dotted(bears_on_cost ? "" : "launcher", name);
}

void require_supervised(std::string_view name, const std::string& source) {
  std::string words = to_lower(name);
  for (char& c : words) c = std::isalpha(static_cast<unsigned char>(c)) != 0 ? c : ' ';
  for (const std::string_view word : split(words, ' ')) {
    if (is_among(word, {"cpo", "distillation", "dpo", "gkd", "grpo", "kto", "orpo", "ppo", "reward", "rloo"}))
      throw InputError("{} trains with {}, but Caravan prices only supervised training", quote(source), quote(name));
  }
}

bool read_config(std::string_view text, Job& job) {
  NamedValues config(job.values.source());
  if (trim(text).starts_with('{')) {
    config.set_json("", Field::parse_json(text, config.source()));
  } else {
    read_yaml(text, config);
  }
  if (!config.has(config.first_of({"model_name_or_path", "per_device_train_batch_size"}))) return false;
  job.values.add_missing(config, [](std::string_view name) { return std::string(name); });
  return true;
}

std::optional<StatedLaunch> read(const LaunchText& launch) {
  Job job{NamedValues(launch.path)};
  const NamedValues no_options(launch.path);
  const bool is_read =
      looks_like_python(launch)
          ? read_program(launch.text, no_options, job) || read_config(launch.text, job)
          : read_config(launch.text, job) || read_command(launch, job) || read_program(launch.text, no_options, job);
  if (!is_read) return std::nullopt;
  add_accelerate_config(job.values);
  for (const char* const argument : {"accelerator_config", "deepspeed", "fsdp_config"}) add_table(job.values, argument);
  return stated_launch(std::move(job), launch.gpus);
}

}  // namespace caravan::launch::trl
