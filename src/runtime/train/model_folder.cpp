#include "runtime/train/model_folder.h"

#include <ATen/ops/empty.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <nlohmann/json.hpp>
#include <set>
#include <sstream>

#include "base/fields.h"
#include "base/json_writer.h"
#include "base/math.h"
#include "runtime/train/process_group.h"

namespace caravan::train {
namespace {

namespace fs = std::filesystem;

void put_in_place(NamedTensors& tensors, const nn::Place& place, const at::Tensor& values) {
  at::Tensor& whole = tensors[place.name];
  if (!whole.defined()) whole = values.new_empty(place.shape);
  whole
      .as_strided(values.sizes(), place.strides.empty() ? values.strides() : at::IntArrayRef(place.strides),
                  place.offset)
      .copy_(values);
}

/// The files of a model's weights, each with its tensors' names.
class Index {
 public:
  static std::string file_name(std::int64_t number, std::int64_t files) {
    return files == 1 ? std::string(kSingleFile) : fmt::format("model-{:05}-of-{:05}.safetensors", number, files);
  }

  void add(const std::string& names, std::int64_t bytes) {
    if (bytes == 0) return;
    names_.push_back(names);
    bytes_ += bytes;
  }
  std::int64_t files() const { return std::ssize(names_); }

  void write(const fs::path& folder) const {
    if (files() == 1) return;
    nlohmann::json map;
    for (std::int64_t i = 0; i < files(); ++i) {
      std::istringstream lines(names_[i]);
      const std::string file = file_name(i + 1, files());
      for (std::string name; std::getline(lines, name);) map[name] = file;
    }
    const nlohmann::json index{{"metadata", {{"total_size", bytes_}}}, {"weight_map", std::move(map)}};
    write_text(folder / kIndexFile, index.dump(2) + '\n');
  }

 private:
  std::vector<std::string> names_;
  std::int64_t bytes_ = 0;
};

/// One to a line.
std::string names_of(const NamedTensors& tensors) {
  std::string names;
  for (const auto& [name, tensor] : tensors) names += name + '\n';
  return names;
}

std::int64_t bytes_in(const NamedTensors& tensors) {
  std::int64_t bytes = 0;
  for (const auto& [name, tensor] : tensors) bytes += static_cast<std::int64_t>(tensor.nbytes());
  return bytes;
}

void write_to_last(const fs::path& file, const NamedTensors& tensors) {
  write_safetensors(file, tensors);
  flush_to_disk(file);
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

NamedTensors in_stored_form(const comm::Group& world, Pieces pieces, const nn::Parameters& whole_model,
                            const StoredWeights* like) {
  std::map<std::string, std::vector<std::pair<const nn::Piece*, nn::Place>>> stacks;
  whole_model.for_each_piece([&](const nn::Piece& piece, const nn::Parameter& parameter, const at::Tensor&) {
    const bool is_copied = like != nullptr && like->supplies(piece);
    if (parameter.frozen || (!is_copied && !piece.is_saved_in_place)) return;
    const nn::Place place = is_copied ? like->place_of(piece) : piece.places.front();
    if (place.name != piece.name) stacks[place.name].emplace_back(&piece, place);
  });
  if (stacks.empty()) return pieces;
  std::map<std::string, int> holders;
  for (int rank = 0; const std::string& names : world.all_gather_text(names_of(pieces))) {
    std::istringstream lines(names);
    for (std::string name; std::getline(lines, name);) holders[name] = rank;
    ++rank;
  }
  NamedTensors tensors;
  ProcessGroup ranks(world);
  for (const auto& [name, parts] : stacks) {
    // One of the ranks that have a part of it, so that all write about as much.
    const int writer = holders.at(parts[mix(0, name) % parts.size()].first->name);
    const bool writes = writer == world.index();
    const auto is_own = [&](const auto& part) { return pieces.contains(part.first->name); };
    const auto own = std::ranges::find_if(parts, is_own);
    if (own == parts.end()) continue;
    const at::ScalarType type = pieces.at(own->first->name).scalar_type();
    for (const auto& [piece, place] : parts) {
      const int holder = holders.at(piece->name);
      if (holder != world.index() && !writes) continue;
      const at::Tensor values =
          holder == world.index() ? pieces.extract(piece->name).mapped() : at::empty(piece->shape, type);
      if (!writes) ranks.exchange({{writer, values}}, {});
      if (writes && holder != writer) ranks.exchange({}, {{holder, values}});
      if (writes) put_in_place(tensors, place, values);
    }
  }
  tensors.merge(pieces);
  return tensors;
}

void save_weights(const comm::Group& world, const NamedTensors& tensors, const fs::path& folder) {
  if (world.index() == 0) fs::create_directories(folder);
  const std::vector<std::int64_t> sizes = world.all_gather_value(bytes_in(tensors));
  const auto files_before = [&](int rank) {
    return std::count_if(sizes.begin(), sizes.begin() + rank, [](std::int64_t size) { return size > 0; });
  };
  if (sizes[world.index()] > 0)
    write_to_last(folder / Index::file_name(files_before(world.index() + 1), files_before(world.size())), tensors);

  const std::vector<std::string> names =
      world.all_gather_text(names_of(tensors));  // also waits until every file is whole
  if (world.index() != 0) return;
  Index index;
  for (int rank = 0; rank < world.size(); ++rank) index.add(names[rank], sizes[rank]);
  index.write(folder);
}

void save_weights(const nn::Parameters& whole_model, const std::function<at::Tensor(const nn::Piece&)>& values_of,
                  const fs::path& folder) {
  constexpr std::int64_t kFileBytes = std::int64_t{1} << 31;
  Index index;
  NamedTensors tensors;
  const auto end_file = [&] {
    index.add(names_of(tensors), bytes_in(tensors));
    write_to_last(folder / std::to_string(index.files()), std::exchange(tensors, {}));
  };
  int unit = 0;
  whole_model.for_each_piece([&](const nn::Piece& piece, const nn::Parameter& parameter, const at::Tensor&) {
    if (std::exchange(unit, parameter.unit) != parameter.unit && bytes_in(tensors) >= kFileBytes) end_file();
    add_in_stored_form(tensors, piece, values_of(piece));
  });
  end_file();
  for (std::int64_t number = 1; number <= index.files(); ++number)
    fs::rename(folder / std::to_string(number), folder / Index::file_name(number, index.files()));
  index.write(folder);
}

void add_in_stored_form(NamedTensors& tensors, const nn::Piece& piece, const at::Tensor& values) {
  if (piece.is_saved_in_place) {
    put_in_place(tensors, piece.places.front(), values.view(piece.shape));
  } else {
    tensors[piece.name] = values.view(piece.shape);
  }
}

void save_config(const std::string& config_json, const model::TensorNames& names, at::ScalarType type, bool quantised,
                 const fs::path& folder) {
  // `from_pretrained` converts the weights to the type that the config names, in either spelling.
  const char* const name = type == at::kBFloat16 ? "bfloat16" : type == at::kHalf ? "float16" : "float32";
  Json changes = Json::object({{"dtype", name}, {"torch_dtype", name}, {"auto_map", Json()}});
  if (!quantised) changes.set("quantization_config", Json());
  if (!names.saved_type.empty()) changes.set("model_type", names.saved_type);
  const Field config = Field::parse_json(config_json, "config");
  write_text(folder / "config.json", Field::parse_json(changes.on_one_line(), "changes").over(config).to_json() + '\n');
}

at::Tensor values_to_save(const nn::Piece& piece, const at::Tensor& values, at::ScalarType type,
                          bool keeps_small_changes) {
  // Its steps are smaller than what 16 bits can tell apart.
  const at::ScalarType own = piece.name.ends_with("e_score_correction_bias") ? at::kFloat : type;
  at::Tensor nearest = values.to(own);
  if (!keeps_small_changes || own != at::kBFloat16) return nearest;
  nearest = nearest.contiguous();
  const at::Tensor exact = values.contiguous();
  const float* const from = exact.const_data_ptr<float>();
  auto* const to = nearest.data_ptr<at::BFloat16>();
  // It rounds away from zero with the chance that the dropped bits give, the same way under every layout.
  const std::uint64_t seed = mix(0, piece.name);
  for (std::int64_t i = 0; i < exact.numel(); ++i) {
    if (std::isfinite(from[i])) to[i].x = (std::bit_cast<std::uint32_t>(from[i]) + (mix(seed, i) & 0xFFFFU)) >> 16U;
  }
  return nearest;
}

void save_adapter(const NamedTensors& tensors, const nn::Lora& lora, const BaseModel& base, const fs::path& folder) {
  NamedTensors prefixed;
  std::set<std::string> modules;
  std::set<std::string> stacks;
  for (const auto& [name, tensor] : tensors) {
    prefixed["base_model.model." + name] = tensor;
    const std::string module = name.substr(0, name.rfind(".lora_"));
    if (module.ends_with(".experts")) {
      stacks.insert({module + ".gate_up_proj", module + ".down_proj"});
    } else if (!module.ends_with(".experts.base_layer")) {
      modules.insert(module);
    }
  }
  write_to_last(folder / "adapter_model.safetensors", prefixed);
  Json config = Json::object({{"peft_type", "LORA"},
                              {"task_type", "CAUSAL_LM"},
                              {"base_model_name_or_path", base.name},
                              {"revision", base.revision},
                              {"r", lora.rank},
                              {"lora_alpha", lora.alpha},
                              {"lora_dropout", 0.0},
                              {"bias", "none"},
                              {"inference_mode", true},
                              {"target_modules", std::vector(modules.begin(), modules.end())}});
  if (!stacks.empty()) config.set("target_parameters", std::vector(stacks.begin(), stacks.end()));
  write_text(folder / "adapter_config.json", config.indented() + '\n');
}

void save_adapter(const comm::Group& world, const NamedTensors& tensors, const nn::Lora& lora, const BaseModel& base,
                  const fs::path& folder) {
  const auto part_of = [&](int rank) { return folder / fmt::format("part-{}", rank); };
  if (world.index() == 0) fs::create_directories(folder);
  world.barrier();
  write_safetensors(part_of(world.index()), tensors);
  world.barrier();
  if (world.index() != 0) return;
  NamedTensors all;
  for (int rank = 0; rank < world.size(); ++rank) {
    const SafetensorsFile part(part_of(rank));
    for (const auto& [name, stored] : part.tensors())
      all[name] = stored.read(0, nn::element_count(stored.shape)).view(stored.shape);
    fs::remove(part_of(rank));
  }
  save_adapter(all, lora, base, folder);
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
