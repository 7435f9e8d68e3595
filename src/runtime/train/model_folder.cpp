#include "runtime/train/model_folder.h"

#include <ATen/ops/empty.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <set>
#include <sstream>

#include "base/fields.h"
#include "base/json_writer.h"
#include "runtime/train/weights.h"

namespace caravan::train {
namespace {

namespace fs = std::filesystem;

/// `from_pretrained` converts the weights to the type that the config names, in either spelling.
std::string with_type(const std::string& config_json, at::ScalarType type) {
  const std::string changes = fmt::format(R"({{"dtype": "{0}", "torch_dtype": "{0}", "quantization_config": null}})",
                                          type == at::kBFloat16 ? "bfloat16" : "float32");
  return Field::parse_json(changes, "changes").over(Field::parse_json(config_json, "config")).to_json();
}

void copy_if_there(const fs::path& file, const fs::path& to) {
  if (!fs::is_regular_file(file)) return;
  fs::create_directories(to.parent_path());
  fs::copy_file(file, to, fs::copy_options::overwrite_existing);
}

/// transformers would take `tool_use` for every chat with tools, in place of a template that the run was given.
void copy_named_templates(const fs::path& from, const fs::path& folder, bool has_own_template) {
  constexpr std::string_view kNamed = "additional_chat_templates";
  std::error_code absent;
  for (const fs::path& file : fs::directory_iterator(from / kNamed, absent)) {
    if (!has_own_template || file.stem() != "tool_use") copy_if_there(file, folder / kNamed / file.filename());
  }
}

}  // namespace

void save_model(const comm::Group& world, const std::map<std::string, at::Tensor>& tensors, at::ScalarType type,
                const std::string& config_json, const fs::path& folder) {
  std::string names;
  std::int64_t bytes = 0;
  for (const auto& [name, tensor] : tensors) {
    names += name + '\n';
    bytes += static_cast<std::int64_t>(tensor.nbytes());
  }
  if (world.index() == 0) fs::create_directories(folder);
  const std::vector<std::int64_t> sizes = world.all_gather_value(bytes);
  const auto file_of = [&](int rank) {
    const auto writes = [](std::int64_t size) { return size > 0; };
    const auto files = std::ranges::count_if(sizes, writes);
    if (files == 1) return std::string(kSingleFile);
    return fmt::format("model-{:05}-of-{:05}.safetensors",
                       std::count_if(sizes.begin(), sizes.begin() + rank + 1, writes), files);
  };
  if (bytes > 0) {
    write_safetensors(folder / file_of(world.index()), tensors);
    flush_to_disk(folder / file_of(world.index()));
  }

  const std::vector<std::string> lists = world.all_gather_text(names);  // also waits until every file is whole
  if (world.index() != 0) return;
  nlohmann::json map;
  std::int64_t total = 0;
  for (int rank = 0; rank < world.size(); ++rank) {
    std::istringstream lines(lists[rank]);
    const std::string file = file_of(rank);
    for (std::string name; std::getline(lines, name);) map[name] = file;
    total += sizes[rank];
  }
  const nlohmann::json index{{"metadata", {{"total_size", total}}}, {"weight_map", std::move(map)}};
  if (total != bytes) write_text(folder / kIndexFile, index.dump(2) + '\n');
  write_text(folder / "config.json", with_type(config_json, type) + '\n');
}

void save_adapter(const comm::Group& world, const std::map<std::string, at::Tensor>& tensors, const nn::Lora& lora,
                  const BaseModel& base, const fs::path& folder) {
  // PEFT reads one file, so rank 0 joins the parts.
  const auto part_of = [&](int rank) { return folder / fmt::format("part-{}", rank); };
  if (world.index() == 0) fs::create_directories(folder);
  world.barrier();
  write_safetensors(part_of(world.index()), tensors);
  world.barrier();
  if (world.index() != 0) return;
  std::map<std::string, at::Tensor> all;
  std::set<std::string> modules;
  for (int rank = 0; rank < world.size(); ++rank) {
    const SafetensorsFile part(part_of(rank));
    for (const auto& [name, stored] : part.tensors()) {
      stored.read(0, (all["base_model.model." + name] = at::empty(stored.shape)).view(-1));
      modules.insert(name.substr(0, name.rfind(".lora_")));
    }
    fs::remove(part_of(rank));
  }
  write_safetensors(folder / "adapter_model.safetensors", all);
  flush_to_disk(folder / "adapter_model.safetensors");
  const Json config = Json::object({{"peft_type", "LORA"},
                                    {"task_type", "CAUSAL_LM"},
                                    {"base_model_name_or_path", base.name},
                                    {"revision", base.revision},
                                    {"r", lora.rank},
                                    {"lora_alpha", lora.alpha},
                                    {"lora_dropout", 0.0},
                                    {"bias", "none"},
                                    {"inference_mode", true},
                                    {"target_modules", std::vector(modules.begin(), modules.end())}});
  write_text(folder / "adapter_config.json", config.indented() + '\n');
}

void save_companions(const Companions& companions, const fs::path& folder) {
  const bool has_own_template = !companions.chat_template.empty();
  if (const fs::path from = companions.tokenizer; !from.empty()) {
    copy_if_there(from, folder / "tokenizer.json");
    for (const char* const name : {"tokenizer.json", "tokenizer.model", "tokenizer_config.json", "vocab.json",
                                   "merges.txt", "added_tokens.json", "special_tokens_map.json"}) {
      copy_if_there(from / name, folder / name);
    }
    for (const char* const name : {"chat_template.jinja", "chat_template.json"}) {
      if (!has_own_template) copy_if_there(from / name, folder / name);
    }
    if (!companions.model.empty()) copy_named_templates(companions.model, folder, has_own_template);
    copy_named_templates(from, folder, has_own_template);
  }
  if (has_own_template) write_text(folder / "chat_template.jinja", companions.chat_template);
  if (!companions.generation_config.empty())
    write_text(folder / "generation_config.json", companions.generation_config);
}

}  // namespace caravan::train
