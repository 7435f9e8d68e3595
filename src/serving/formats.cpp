#include "serving/formats.h"

#include <algorithm>

#include "base/error.h"
#include "base/text.h"

namespace caravan::serving {
namespace {

using enum NumberFormat;

bool mentions(const Field& field, std::string_view word) {
  return field.present() && to_lower(field.to_json()).find(word) != std::string::npos;
}

/// A preset trains from random weights, so it keeps its checkpoint's quantisation under another key.
Field quantization_of(const model::Config& config) {
  const Field own = config.fields.any_of({"quantization_config", "_published_quantization"});
  return own.present() ? own : config.fields["text_config"]["quantization_config"];
}

std::optional<NumberFormat> by_bits(const Field& bits, bool is_float) {
  const double count = bits.number(0, 64, 0);
  if (count == 4) return is_float ? Fp4 : Int4;
  if (count == 8) return is_float ? Fp8 : Int8;
  return std::nullopt;
}

/// The narrowest, if there are several.
std::optional<NumberFormat> stored_format(const Field& settings) {
  const Field named = settings.any_of({"quant_algo", "global_quant_config", "quant_method"});
  if (mentions(named, "fp4")) return Fp4;
  if (mentions(named, "int4") || mentions(named, "w4a")) return Int4;
  if (mentions(named, "fp8")) return Fp8;
  if (mentions(named, "int8")) return Int8;
  if (settings["load_in_4bit"].flag(false)) return Int4;
  if (settings["load_in_8bit"].flag(false)) return Int8;
  std::optional<NumberFormat> narrowest = by_bits(settings.any_of({"bits", "w_bit"}), false);
  for (const std::string& group : settings["config_groups"].keys()) {
    const Field weights = settings["config_groups"][group]["weights"];
    narrowest = std::max(narrowest, by_bits(weights["num_bits"], mentions(weights["type"], "float")));
  }
  return narrowest;
}

/// Whether the list of what stays in 16 bits has the projections of attention: by a pattern, or layer by layer.
bool spares_attention(const Field& settings, int layers) {
  const Field spared = settings.any_of({"modules_to_not_convert", "ignore", "exclude_modules", "exclude"});
  int named = 0;
  for (const Field& name : spared.is_list() ? spared.items() : std::vector<Field>()) {
    if (!mentions(name, "_attn") || mentions(name, "norm") || mentions(name, "index")) continue;
    if (name.to_json().find_first_of("0123456789") == std::string::npos) return true;
    ++named;
  }
  return named >= layers;
}

bool has_four_bits(NumberFormat format) { return format == Fp4 || format == Int4; }

}  // namespace

Bytes Formats::size_of(NumberFormat format) const {
  // A scale has 8 bits for 16 values in NVFP4 and for 32 in MXFP4, and about 32 bits for 128 in GPTQ and AWQ.
  if (has_four_bits(format)) return Bytes((format == Fp4 && !is_mxfp4 ? 4.5 : 4.25) / 8);
  return Bytes(format == Fp8 || format == Int8 ? 1 : 2);
}

Formats choose_formats(const model::Config& config, const model::Model& model, std::optional<NumberFormat> weights,
                       std::optional<NumberFormat> cache) {
  const Field settings = quantization_of(config);
  const std::optional<NumberFormat> stored = settings.present() ? stored_format(settings) : Bf16;
  if (!stored && !weights) {
    throw InputError("{} is not of 4 or 8 bits in a form that Caravan reads; name the nearest format in --weights",
                     settings.where());
  }
  const bool is_sparse = model.experts() > 0;
  const NumberFormat wanted = weights ? *weights : *stored;
  const bool spares =
      wanted == stored ? spares_attention(settings, model.layer_count()) : is_sparse && has_four_bits(wanted);
  const bool has_narrow_cache =
      settings["kv_cache_scheme"].present() || mentions(settings["kv_cache_quant_algo"], "fp8");
  Formats formats{.weights = spares ? Bf16 : wanted,
                  .experts = wanted,
                  .cache = cache.value_or(has_narrow_cache ? Fp8 : Bf16),
                  .is_mxfp4 = mentions(settings, "mxfp4")};
  // DeepSeek-V4 has its experts in MXFP4, and the rest in FP8.
  if (is_sparse && stored && mentions(config.fields["expert_dtype"], "fp4") && weights.value_or(Fp4) == Fp4)
    formats = {*stored, Fp4, formats.cache, true};
  return formats;
}

}  // namespace caravan::serving
