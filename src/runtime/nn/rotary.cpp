#include <algorithm>
#include <cmath>
#include <numbers>

#include "runtime/nn/settings.h"

namespace caravan::nn {
namespace {

enum class Scaling { Default, Linear, Dynamic, Yarn, Llama3, LongRope };
constexpr auto names(Scaling /*tag*/) {
  return std::to_array<std::string_view>({"default", "linear", "dynamic", "yarn", "llama3", "longrope"});
}

constexpr double kTurn = 2 * std::numbers::pi;
constexpr double kHuge = 1e18;

/// What the scalings have in common.
struct Base {
  Field keys;
  double theta;
  double head_dim;
  /// The context after scaling, and before it.
  double context;
  double original;

  double factor(std::optional<double> fallback = {}) const { return keys["factor"].number(1e-6, kHuge, fallback); }
};

Rotary unscaled(double theta, double head_dim) {
  Rotary rotary;
  for (int i = 0; 2 * i < head_dim; ++i) rotary.frequencies.push_back(std::pow(theta, -2 * i / head_dim));
  return rotary;
}

/// Slows each frequency by `factor` to the extent that `share(pair, frequency)`, cut to 0..1, says.
template <typename Share>
Rotary slowed(const Base& base, double factor, Share share) {
  Rotary rotary = unscaled(base.theta, base.head_dim);
  double pair = 0;
  for (double& frequency : rotary.frequencies) {
    frequency = std::lerp(frequency, frequency / factor, std::clamp<double>(share(pair++, frequency), 0, 1));
  }
  return rotary;
}

double yarn_gain(double factor, double weight) { return factor > 1 ? 1 + 0.1 * weight * std::log(factor) : 1; }

/// arXiv 2309.00071
Rotary yarn(const Base& base) {
  const double factor = base.factor(base.context / base.original);
  const auto pair_with_turns = [&](std::string_view key, double usual) {
    const double turns = base.keys[key].number(1e-9, kHuge, usual);
    return base.head_dim * std::log(base.original / (turns * kTurn)) / (2 * std::log(base.theta));
  };
  const bool whole = base.keys["truncate"].flag(true);
  const double fast = pair_with_turns("beta_fast", 32);
  const double slow = pair_with_turns("beta_slow", 1);
  const double low = std::max(whole ? std::floor(fast) : fast, 0.0);
  const double high = std::min(whole ? std::ceil(slow) : slow, base.head_dim - 1);
  Rotary rotary =
      slowed(base, factor, [&](double pair, double) { return (pair - low) / (high == low ? 1e-3 : high - low); });

  const auto gain = [&](double weight) { return yarn_gain(factor, weight); };
  const double own = base.keys["mscale"].number(0, kHuge, 0);
  const double shared = base.keys["mscale_all_dim"].number(0, kHuge, 0);
  rotary.amplitude =
      base.keys["attention_factor"].number(0, kHuge, own > 0 && shared > 0 ? gain(own) / gain(shared) : gain(1));
  return rotary;
}

Rotary llama3(const Base& base) {
  const double low = base.keys["low_freq_factor"].number(0, kHuge);
  const double high = base.keys["high_freq_factor"].number(low + 1e-9, kHuge);
  return slowed(base, base.factor(),
                [&](double, double frequency) { return (high - base.original * frequency / kTurn) / (high - low); });
}

/// arXiv 2402.13753
Rotary long_rope(const Base& base, int seq) {
  Rotary rotary = unscaled(base.theta, base.head_dim);
  const Field list = base.keys[seq > base.original ? "long_factor" : "short_factor"];
  const std::vector<Field> factors = list.items();
  if (factors.size() != rotary.frequencies.size()) list.refuse("must have one entry for each pair of a head's values");
  for (std::size_t i = 0; i < factors.size(); ++i) rotary.frequencies[i] /= factors[i].number(1e-6, kHuge);
  const double factor = std::max(base.factor(base.context / base.original), 1.0);
  rotary.amplitude =
      base.keys["attention_factor"].number(0, kHuge, std::sqrt(1 + std::log(factor) / std::log(base.original)));
  return rotary;
}

Rotary scaled(const Base& base, Scaling scaling, int seq) {
  switch (scaling) {
    case Scaling::Default: break;
    case Scaling::Linear: return slowed(base, base.factor(), [](double, double) { return 1.0; });
    case Scaling::Dynamic: {
      const double stretch = 1 + base.factor() * std::max(seq / base.context - 1, 0.0);
      return unscaled(base.theta * std::pow(stretch, base.head_dim / std::max(base.head_dim - 2, 1.0)), base.head_dim);
    }
    case Scaling::Yarn: return yarn(base);
    case Scaling::Llama3: return llama3(base);
    case Scaling::LongRope: return long_rope(base, seq);
  }
  return unscaled(base.theta, base.head_dim);
}

}  // namespace

Rotary read_rotary(const Field& config, std::int64_t head_dim, int seq, RotaryDefaults usual) {
  const Field keys = config.any_of({"rope_scaling", "rope_parameters"});
  const auto here_or_above = [&](std::string_view key) { return keys[key].present() ? keys[key] : config[key]; };
  const double context = config["max_position_embeddings"].number(2, kHuge, usual.context);
  const Base base{keys, here_or_above("rope_theta").number(1.001, kHuge, usual.theta), static_cast<double>(head_dim),
                  context, here_or_above("original_max_position_embeddings").number(2, kHuge, context)};
  if (const Field partial = here_or_above("partial_rotary_factor"); partial.number(0, 1, 1) != 1) {
    partial.refuse("this family turns whole heads");
  }

  const auto scaling = keys.any_of({"rope_type", "type"}).choice<Scaling>(Scaling::Default);
  Rotary rotary = scaled(base, scaling, seq);
  if (const double shared = keys["mscale_all_dim"].number(0, kHuge, 0); shared > 0 && scaling != Scaling::Default) {
    rotary.score_gain = std::pow(yarn_gain(base.factor(context / base.original), shared), 2);
  }
  return rotary;
}

}  // namespace caravan::nn
