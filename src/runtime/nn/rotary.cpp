#include <algorithm>
#include <cmath>
#include <numbers>

#include "runtime/nn/model_args.h"

namespace caravan::nn {
namespace {

using model::Rope;
using model::RopeScaling;

constexpr double kTurn = 2 * std::numbers::pi;

Rotary unscaled(double theta, std::int64_t width) {
  Rotary rotary;
  for (int i = 0; i < width; i += 2) rotary.frequencies.push_back(std::pow(theta, -i / static_cast<double>(width)));
  return rotary;
}

/// Slows each frequency by the factor to the extent that `share(pair, frequency)`, cut to 0..1, says.
template <typename Share>
Rotary slowed(const Rope& rope, Share share) {
  Rotary rotary = unscaled(rope.theta, rope.width);
  double pair = 0;
  for (double& frequency : rotary.frequencies) {
    frequency = std::lerp(frequency, frequency / rope.factor, std::clamp<double>(share(pair++, frequency), 0, 1));
  }
  return rotary;
}

double yarn_gain(const Rope& rope, double weight) {
  return rope.factor > 1 ? 1 + 0.1 * weight * std::log(rope.factor) : 1;
}

/// arXiv 2309.00071
Rotary yarn(const Rope& rope) {
  const auto width = static_cast<double>(rope.width);
  const auto pair_with_turns = [&](double turns) {
    return width * std::log(static_cast<double>(rope.original_context) / (turns * kTurn)) / (2 * std::log(rope.theta));
  };
  const double fast = pair_with_turns(rope.beta_fast);
  const double slow = pair_with_turns(rope.beta_slow);
  const double low = std::max(rope.truncate ? std::floor(fast) : fast, 0.0);
  const double high = std::min(rope.truncate ? std::ceil(slow) : slow, width - 1);
  Rotary rotary = slowed(rope, [&](double pair, double) { return (pair - low) / (high == low ? 1e-3 : high - low); });
  rotary.amplitude =
      rope.attention_factor.value_or(yarn_gain(rope, rope.mscale) / yarn_gain(rope, rope.mscale_all_dim));
  return rotary;
}

Rotary llama3(const Rope& rope) {
  return slowed(rope, [&](double, double frequency) {
    const double turns = static_cast<double>(rope.original_context) * frequency / kTurn;
    return (rope.high_frequency - turns) / (rope.high_frequency - rope.low_frequency);
  });
}

/// arXiv 2402.13753
Rotary long_rope(const Rope& rope, int seq) {
  Rotary rotary = unscaled(rope.theta, rope.width);
  const std::vector<double>& factors = seq > rope.original_context ? rope.long_factors : rope.short_factors;
  for (std::size_t i = 0; i < factors.size(); ++i) rotary.frequencies[i] /= factors[i];
  const double growth = std::log(std::max(rope.factor, 1.0)) / std::log(static_cast<double>(rope.original_context));
  rotary.amplitude = rope.attention_factor.value_or(std::sqrt(1 + growth));
  return rotary;
}

Rotary scaled(const Rope& rope, int seq) {
  switch (rope.scaling) {
    case RopeScaling::None: break;
    case RopeScaling::Linear: return slowed(rope, [](double, double) { return 1.0; });
    case RopeScaling::Dynamic: {
      const auto width = static_cast<double>(rope.width);
      const double stretch = 1 + rope.factor * std::max(seq / static_cast<double>(rope.context) - 1, 0.0);
      return unscaled(rope.theta * std::pow(stretch, width / std::max(width - 2, 1.0)), rope.width);
    }
    case RopeScaling::Yarn: return yarn(rope);
    case RopeScaling::Llama3: return llama3(rope);
    case RopeScaling::LongRope: return long_rope(rope, seq);
  }
  return unscaled(rope.theta, rope.width);
}

}  // namespace

Rotary rotary_of(const Rope& rope, int seq) {
  Rotary rotary = scaled(rope, seq);
  rotary.score_gain = std::pow(yarn_gain(rope, rope.mscale_all_dim), 2);
  rotary.interleaved = rope.interleaved;
  return rotary;
}

}  // namespace caravan::nn
