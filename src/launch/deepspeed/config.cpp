#include "launch/deepspeed/config.h"

#include <algorithm>
#include <span>

#include "base/presets.h"
#include "model/hub_id.h"

namespace caravan::launch::deepspeed {
namespace {

using cluster::Precision;
using estimate::Refusal;

/// The paths all have the same first `start` characters.
Json section(std::span<const Entry> entries, std::size_t start) {
  Json object = Json::object();
  while (!entries.empty()) {
    const std::string_view path = entries.front().path;
    const std::size_t dot = path.find('.', start);
    const bool is_leaf = dot == std::string_view::npos;
    const auto is_inside = [&](const Entry& entry) { return entry.path.starts_with(path.substr(0, dot + 1)); };
    const std::size_t count = is_leaf ? 1 : std::ranges::find_if_not(entries, is_inside) - entries.begin();
    object.set(path.substr(start, dot - start),
               is_leaf ? entries.front().value : section(entries.first(count), dot + 1));
    entries = entries.subspan(count);
  }
  return object;
}

}  // namespace

Entries zero_entries(const estimate::Problem& problem, const layout::Layout& layout) {
  const framework::Software& software = problem.software;
  Entries entries{{"zero_optimization.stage", layout.zero}, {"zero_optimization.overlap_comm", software.overlap}};
  if (layout.offloads(layout::Offload::Optimizer)) {
    entries.push_back({"zero_optimization.offload_optimizer.device", "cpu"});
    entries.push_back({"zero_optimization.offload_optimizer.pin_memory", true});
  }
  if (layout.zero == 3) entries.push_back({"zero_optimization.stage3_gather_16bit_weights_on_model_save", true});
  // Ranks hang if each gathers only the experts that its own tokens chose, so the experts are gathered as one.
  if (layout.zero == 3 && problem.model.experts() > 0 && layout.ep == 1)
    entries.push_back({"zero_optimization.leaf_module.name_suffixes", std::vector<std::string>{"experts"}});
  if (software.gradient_precision)
    entries.push_back({"data_types.grad_accum_dtype", name_of(*software.gradient_precision)});
  return entries;
}

Json nested(const Entries& entries) { return section(entries, 0); }

std::optional<Refusal> refusal_of_state(const framework::Software& software, const layout::Layout& layout) {
  if (layout.shard_degree > 0) return Refusal{"--shard-degree, which DeepSpeed has dropped", "--shard-degree 0"};
  const Precision gradients = software.gradient_precision.value_or(software.precision);
  if (gradients == software.precision) return std::nullopt;
  if (gradients != Precision::Fp32)
    return Refusal{"16-bit gradients of another type than the weights", "--gradient-precision fp32"};
  if (layout.zero == 0) return Refusal{"fp32 gradients of 16-bit weights with --zero 0", "--zero 1"};
  return std::nullopt;
}

std::optional<Refusal> refusal_of_model(const layout::Layout& layout) {
  if (layout.pp > 1) return Refusal{"--pp above 1, which needs a model written as a pipeline", "--pp 1"};
  if (layout.cp > 1) return Refusal{"--cp above 1, which needs a model written for it", "--cp 1"};
  if (layout.recompute == layout::Recompute::Selective)
    return Refusal{"--recompute selective", "--recompute full or none"};
  return std::nullopt;
}

void require_plain_layers(const Export& planned) {
  planned.refuse_if(planned.recomputes_partly(), "--recomputed-per-chunk",
                    "--recomputed-per-chunk " + join(planned.plan.layers_per_chunk, ","));
  planned.refuse_if(!planned.model.mtp_layers.empty(), "multi-token prediction", "--no-mtp");
}

std::string weights_of(const model::Config& config) {
  return model::HubId::parse(config.name) ? config.name : config.folder;
}

bool is_found_by_name(const model::Config& config) {
  if (!weights_of(config).empty()) return true;
  const auto preset = find_preset("models", config.name);
  return preset && Field::parse_json(*preset, config.name).to_json() == config.fields.to_json();
}

}  // namespace caravan::launch::deepspeed
