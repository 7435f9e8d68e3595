// A config in JSON or a description in TOML, and the counting of its model.

#include <cmath>

#include "base/files.h"
#include "fuzz/support.h"
#include "model/config.h"
#include "model/totals.h"

namespace caravan::fuzz {

void consume(std::string_view input) {
  const std::string text = decode_text(input);
  const bool is_toml = !trim(text).starts_with('{');
  const Field fields = is_toml ? Field::parse_toml(text, "model.toml") : Field::parse_json(text, "config.json");
  const model::Model model = model::read_model({.fields = fields, .is_description = is_toml});

  const model::ParameterCount count = model::count_parameters(model);
  require(count.active > 0 && count.active <= count.total, "some of the parameters are active");
  const double flops = model::training_flops_per_token(model, 4096).value();
  require(std::isfinite(flops) && flops > 0, "a token takes finite work");
  const double cache = model::kv_cache_per_token(model).value();
  require(std::isfinite(cache) && cache >= 0, "a token's cache is a finite amount");

  const model::Config saved{.fields = Field::parse_json(fields.to_json(), "plan.json"), .is_description = is_toml};
  require(model::read_model(saved).layers == model.layers, "a plan file keeps the model");
}

}  // namespace caravan::fuzz
