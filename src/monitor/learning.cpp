#include "monitor/learning.h"

#include <algorithm>
#include <numeric>

#include "base/text.h"
#include "placement/load_file.h"

namespace caravan::monitor {
namespace {

importers::Alert loss_alert(importers::Severity severity, std::string cause) {
  return {severity, importers::AlertKind::Loss, "job", std::move(cause)};
}

std::string spike_text(std::int64_t step, double calm_loss) {
  return fmt::format("the loss spiked at step {}, and has not come back to {:.4g}", step, calm_loss);
}

struct Starvation {
  std::string layer;
  std::int64_t experts = 0;
  std::int64_t starved = 0;
  /// Over the mean.
  double busiest = 0;

  double share() const { return static_cast<double>(starved) / static_cast<double>(experts); }
};

/// Nothing if the layer had so few tokens that chance could starve an expert.
std::optional<Starvation> starvation_of(const placement::LayerLoads& layer) {
  constexpr double kFewestTokens = 4;
  constexpr double kStarved = 0.05;
  const std::vector<double>& loads = layer.loads;
  const double mean = std::accumulate(loads.begin(), loads.end(), 0.0) / static_cast<double>(loads.size());
  if (!(mean >= kFewestTokens)) return std::nullopt;
  return {{layer.name, std::ssize(loads),
           std::ranges::count_if(loads, [&](double load) { return load < kStarved * mean; }),
           std::ranges::max(loads) / mean}};
}

}  // namespace

std::optional<importers::Alert> find_not_finite(std::span<const importers::LoggedStep> steps) {
  const auto is_sound = [](const importers::LoggedStep& step) { return step.not_finite.empty(); };
  const auto last = std::find_if_not(steps.rbegin(), steps.rend(), is_sound);
  if (last == steps.rend()) return std::nullopt;
  const importers::LoggedStep& first = *std::find_if(last, steps.rend(), is_sound).base();
  if (last == steps.rbegin()) {
    return loss_alert(importers::Severity::Critical,
                      fmt::format("the {} is not finite from step {} on", first.not_finite, first.number));
  }
  const std::string when = first.number == last->number ? fmt::format("at step {}", first.number)
                                                        : fmt::format("from step {} to {}", first.number, last->number);
  return loss_alert(importers::Severity::Warning,
                    fmt::format("the {} was not finite {}, but is again", first.not_finite, when));
}

std::optional<importers::Alert> find_spike(std::span<const importers::LoggedStep> steps) {
  constexpr double kSize = 0.5;
  constexpr int kInARow = 3;
  constexpr int kSmoothed = 10;
  double smoothed = 0;
  double calm = 0;
  int seen = 0;
  int high = 0;
  int low = 0;
  std::int64_t since = 0;
  for (const importers::LoggedStep& step : steps) {
    if (step.loss <= 0) continue;
    if (high >= kInARow) {
      // A restart from an earlier step undoes it too.
      if (step.number < since) smoothed = step.loss;
      smoothed += (step.loss - smoothed) / kSmoothed;
      low = step.loss <= calm + kSize / 2 ? low + 1 : 0;
      if (low == kInARow) smoothed = calm;
      if (step.loss <= calm + kSize && smoothed <= calm + kSize / 2) high = low = 0;
    } else if (seen >= kSmoothed && step.loss > smoothed + kSize) {
      if (high++ == 0) since = step.number;
      calm = smoothed;
      if (high == kInARow) smoothed = step.loss;
    } else {
      high = 0;
      smoothed += (step.loss - smoothed) / std::min(++seen, kSmoothed);
    }
  }
  return high >= kInARow ? std::optional(loss_alert(importers::Severity::Critical, spike_text(since, calm)))
                         : std::nullopt;
}

std::optional<importers::Alert> recorded_spike(const Field& start) {
  constexpr Range kSteps{0, 1'000'000'001};
  const std::vector<Field> spikes = start["unrecovered_spikes"].items();
  if (spikes.empty()) return std::nullopt;
  const Field& first = spikes.front();
  std::string cause = spike_text(first["first_step"].integer(kSteps), first["calm_loss"].number(-1e30, 1e30));
  if (const Field kept = first["checkpoint_step"]; kept.present())
    cause += fmt::format("; the checkpoint of step {} is kept", kept.integer(kSteps));
  return loss_alert(importers::Severity::Critical, std::move(cause));
}

std::optional<importers::Alert> find_collapse(const std::string& path) {
  const placement::LoadFile file = placement::read_loads(CsvTable::read(path));
  std::vector<Starvation> layers;
  for (const placement::LayerLoads& layer : file.layers) {
    if (auto found = starvation_of(layer); found && found->share() >= 0.25) layers.push_back(std::move(*found));
  }
  if (layers.empty()) return std::nullopt;
  const Starvation& worst = *std::ranges::max_element(layers, {}, &Starvation::share);
  return importers::Alert{
      worst.share() >= 0.5 ? importers::Severity::Critical : importers::Severity::Warning,
      importers::AlertKind::Experts, "job",
      fmt::format("routing has collapsed in {} of {}: in layer {}, {} of {} experts get almost no tokens, and "
                  "the busiest {:.1f} times the mean; see --aux-loss and --bias-rate",
                  layers.size(), counted(std::ssize(file.layers), "layer"), worst.layer, worst.starved, worst.experts,
                  worst.busiest)};
}

}  // namespace caravan::monitor
