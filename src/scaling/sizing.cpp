#include "scaling/sizing.h"

#include <algorithm>
#include <map>

#include "model/totals.h"

namespace caravan::scaling {
namespace {

/// Without a deadline or a number of GPUs, a run gets enough of them to end in about this long.
constexpr Seconds kUsualDuration{30 * 86400.0};
/// Of a normal distribution, four of five lie within this many standard deviations.
constexpr double kFourOfFive = 1.2816;

/// Of a model's tokens.
struct Rates {
  double usd = 0;
  Seconds gpu_time;
  /// Of a served one.
  double serving_usd = 0;

  Rates times(double training, double serving) const {
    return {usd * training, gpu_time * training, serving_usd * serving};
  }
};

struct Size {
  Shape shape;
  Training training;
  Flops flops_per_token;
};

/// A size, with what its plan has shown.
struct Trial {
  std::size_t index = 0;
  PricedRun run;
  Rates rates;
  std::optional<double> serving_usd;
};

class Sizer {
 public:
  Sizer(Shape kind, const Goal& goal, const Law& law, const RunPricer& pricer)
      : goal_(goal), law_(law), pricer_(pricer) {
    for (const Shape& shape : all_sizes(kind)) {
      const model::Model model = model::read_model(shape.config());
      if (!sizes_.empty() && training_of(model).active > goal.unique_tokens) break;
      sizes_.push_back({shape, training_of(model), model::training_flops_per_token(model, shape.context)});
      sizes_.back().training.unique = goal.unique_tokens;
    }
  }

  std::variant<Option, std::string> best() {
    std::size_t index = best_like(0, first_guess());
    if (!std::isfinite(score(index, like(0, first_guess(), index)))) return out_of_reach();
    // If the best size does not fit, or its serving leaves nothing, the largest that will do is the place to start.
    constexpr std::size_t kStride = 4;
    while (trial(index) == nullptr || !std::isfinite(score(index, trial(index)->rates))) {
      if (index == 0) return trial(0) == nullptr ? pricer_.refusal() : out_of_reach();
      index -= std::min(index, kStride);
      if (goal_.target_loss && tokens_of(index, {}, {}) == 0) return "no size that reaches the target fits in memory";
    }
    for (int round = 0; round < 2; ++round) index = better(index, best_like(index, trial(index)->rates));
    // FLOPs do not depend on how well a shape runs. Money and time do, in steps that no law foresees.
    for (std::size_t stride = goal_.flops && !goal_.target_loss ? 0 : kStride; stride > 0; stride /= 2) {
      for (std::size_t before = sizes_.size(); before != index;) {
        before = index;
        index = better(better(index, before - std::min(before, stride)), std::min(before + stride, sizes_.size() - 1));
      }
    }
    return finish(*trial(index));
  }

 private:
  /// For the smallest size, at a third of the peak.
  Rates first_guess() const {
    const auto& peaks = pricer_.cluster().accelerator.peak;
    const FlopRate peak =
        peaks.contains(cluster::Precision::Bf16) ? peaks.at(cluster::Precision::Bf16) : peaks.begin()->second;
    const Seconds time = sizes_.front().flops_per_token / (peak / 3);
    return {usd_of(time), time, usd_of(time) / 3};
  }

  double usd_of(Seconds gpu_time) const { return gpu_time.value() / 3600 * pricer_.tariff().usd_per_hour; }

  /// The rates of a size, if it ran as efficiently as a known one.
  Rates like(std::size_t known, const Rates& rates, std::size_t index) const {
    return rates.times(sizes_[index].flops_per_token / sizes_[known].flops_per_token,
                       sizes_[index].training.active / sizes_[known].training.active);
  }

  /// The most that the limits allow.
  double affordable_tokens(std::size_t index, const Rates& rates, std::optional<int> gpus) const {
    const double serving = goal_.served_tokens * rates.serving_usd;
    double most = INFINITY;
    if (goal_.flops) most = (*goal_.flops / sizes_[index].training.active - 2 * goal_.served_tokens) / 6;
    if (goal_.budget_usd) most = std::min(most, (*goal_.budget_usd - serving) / rates.usd);
    if (!gpus || !goal_.deadline) return most;
    const Seconds held = *goal_.deadline * *gpus;
    // If the GPUs' time is all the budget that there is, it bears the serving too.
    const double left = goal_.flops || goal_.budget_usd || serving == 0 ? 1 : 1 - serving / usd_of(held);
    return std::min(most, left * (held / rates.gpu_time));
  }

  /// 0 if there is no such run.
  double tokens_of(std::size_t index, const Rates& rates, std::optional<int> gpus) const {
    const double useful = std::min(kMostEpochs * goal_.unique_tokens, static_cast<double>(goodput::kMostTokens));
    if (goal_.target_loss) {
      const double needed = law_.tokens_for(sizes_[index].training, *goal_.target_loss).value_or(0);
      return needed <= useful ? needed : 0;
    }
    const double most = affordable_tokens(index, rates, gpus);
    return most >= 1 ? std::min(most, useful) : 0;
  }

  Training training(std::size_t index, double tokens) const {
    Training result = sizes_[index].training;
    result.tokens = tokens;
    return result;
  }

  std::optional<int> most_gpus() const {
    return goal_.gpus ? goal_.gpus : pricer_.cluster().gpus > 0 ? std::optional(pricer_.cluster().gpus) : std::nullopt;
  }

  /// Less is better. Under a target it is the cost, whatever the limits.
  double score(std::size_t index, const Rates& rates) const {
    const double tokens = tokens_of(index, rates, most_gpus());
    if (tokens == 0) return INFINITY;
    if (!goal_.target_loss) return law_.loss(training(index, tokens));
    // With GPUs that cost nothing, their time still does.
    const double usd = tokens * rates.usd + goal_.served_tokens * rates.serving_usd;
    return usd > 0 ? usd : tokens * rates.gpu_time.value();
  }

  std::size_t best_like(std::size_t known, const Rates& rates) const {
    std::pair<double, std::size_t> best{INFINITY, 0};
    for (std::size_t i = 0; i < sizes_.size(); ++i) best = std::min(best, {score(i, like(known, rates, i)), i});
    return best.second;
  }

  std::size_t better(std::size_t index, std::size_t other) {
    const Trial* const rival = trial(other);
    return rival != nullptr && score(other, rival->rates) < score(index, trial(index)->rates) ? other : index;
  }

  int first_gpus(Seconds gpu_time) const {
    if (goal_.gpus) return *goal_.gpus;
    const double doublings = std::log2(std::max(1.0, gpu_time / goal_.deadline.value_or(kUsualDuration)));
    const double gpus = std::exp2(goal_.deadline ? std::ceil(doublings) : std::round(doublings));
    const int most = most_gpus().value_or(cluster::kMaxGpus);
    return plan::is_one_machine(pricer_.cluster()) ? most : static_cast<int>(std::min<double>(gpus, most));
  }

  std::optional<double> serving_usd(const model::Model& model) const {
    serving::Requests requests = kTypicalRequest;
    auto best = serving::best_deployment(model, pricer_.cluster(), requests);
    requests.per_token.reset();
    if (!best) best = serving::best_deployment(model, pricer_.cluster(), requests);
    if (!best) return std::nullopt;
    return usd_of(Seconds(1 / best->requests_per_gpu_second())) / static_cast<double>(requests.context());
  }

  static Rates rates_of(const PricedRun& run, std::optional<double> serving) {
    return {run.forecast.cost_usd / run.tokens(), run.forecast.progress.duration * run.plan.job.gpus / run.tokens(),
            serving.value_or(0)};
  }

  /// Null if it cannot be trained, or served if it must be.
  const Trial* trial(std::size_t index) {
    const auto [place, is_new] = trials_.try_emplace(index);
    if (is_new) place->second = try_out(index);
    if (place->second) last_ = &*place->second;
    return place->second ? &*place->second : nullptr;
  }

  std::optional<Trial> try_out(std::size_t index) const {
    constexpr int kMostDoublings = 5;
    const Rates guess = last_ != nullptr ? like(last_->index, last_->rates, index) : like(0, first_guess(), index);
    const double tokens = std::max(1.0, tokens_of(index, guess, most_gpus()));
    const model::Config config = sizes_[index].shape.config();
    const auto serving = goal_.served_tokens > 0 ? serving_usd(model::read_model(config)) : std::nullopt;
    if (goal_.served_tokens > 0 && !serving) return std::nullopt;
    std::optional<Trial> found;
    int gpus = first_gpus(tokens * guess.gpu_time);
    for (int doublings = 0; doublings <= kMostDoublings; ++doublings) {
      if (auto run = pricer_.survey(config, gpus, tokens); run && run->forecast.progress.ends()) {
        const Rates rates = rates_of(*run, serving);
        found = {index, std::move(*run), rates, serving};
        if (!goal_.deadline || tokens_of(index, rates, most_gpus()) * rates.gpu_time <= *goal_.deadline * gpus) break;
      }
      const int more = std::min(2 * gpus, most_gpus().value_or(cluster::kMaxGpus));
      if (std::exchange(gpus, more) == more) break;
    }
    return found;
  }

  std::string out_of_reach() const {
    if (goal_.target_loss) return fmt::format("by this law no size reaches a loss of {:g}", *goal_.target_loss);
    return goal_.served_tokens > 0 ? "serving alone takes all that there is" : "the limits leave no token to train on";
  }

  /// The run may see only the share `fewer` of its tokens.
  void predict_loss(Option& option, double fewer) const {
    const double loss = law_.loss(option.training);
    Training slower = option.training;
    slower.tokens *= fewer;
    const double spread = std::hypot(kFourOfFive * law_.error(option.training), law_.loss(slower) - loss);
    // Far below its runs, a law has a model do worse than one that knows nothing. All that it can say then is that the
    // loss lies between that and what its smallest run reaches.
    const double untrained = std::log(option.shape.vocabulary);
    const double fewest = law_.provenance().fewest_active;
    const double least = loss > untrained ? law_.loss({.active = fewest, .tokens = 20 * fewest}) : loss - spread;
    option.loss = std::min(loss, untrained);
    option.lowest_likely = std::clamp(least, 0.0, option.loss);
    option.highest_likely = std::min(loss + spread, untrained);
  }

  std::variant<Option, std::string> finish(const Trial& chosen) const {
    const std::size_t index = chosen.index;
    const int gpus = chosen.run.plan.job.gpus;
    const model::Config config = sizes_[index].shape.config();
    PricedRun run = pricer_.plan(config, gpus, chosen.run.tokens()).value_or(chosen.run);
    const auto serving = chosen.serving_usd ? chosen.serving_usd : serving_usd(run.problem.model);
    const auto step = static_cast<double>(run.plan.job.tokens_per_step());
    // A run's costs are not quite in proportion to its length.
    for (int round = 0; round < 3; ++round)
      run.set_tokens(tokens_of(index, rates_of(run, serving), gpus) + (goal_.target_loss ? step : 0));
    const Rates rates = rates_of(run, serving);
    Option option{sizes_[index].shape, training(index, run.tokens())};
    option.lifetime_usd = run.forecast.cost_usd + goal_.served_tokens * rates.serving_usd;
    if (run.tokens() > affordable_tokens(index, rates, gpus) * (1 + 1e-9)) {
      return fmt::format("{} takes {} and {} on {}, which is beyond the limits",
                         goal_.target_loss         ? "the target"
                         : goal_.served_tokens > 0 ? "one step, with the serving,"
                                                   : "one step",
                         dollars(option.lifetime_usd), to_string(run.forecast.progress.duration),
                         counted(gpus, pricer_.cluster().accelerator.noun()));
    }
    // Where time or money is the limit, a slower run sees fewer tokens.
    predict_loss(option, goal_.flops || goal_.target_loss ? 1 : run.plan.step_time / run.plan.slowest_likely);
    option.serving_usd = serving;
    for (std::size_t i = 0; i < sizes_.size(); ++i) {
      const double value = score(i, like(index, rates, i));
      const double distance = std::abs(std::log2(sizes_[i].training.active / option.training.active));
      if (distance <= 3 && std::isfinite(value)) option.curve.emplace_back(sizes_[i].training.active, value);
    }
    option.run = std::move(run);
    return option;
  }

  const Goal& goal_;
  const Law& law_;
  const RunPricer& pricer_;
  std::vector<Size> sizes_;
  std::map<std::size_t, std::optional<Trial>> trials_;
  const Trial* last_ = nullptr;
};

}  // namespace

std::variant<Option, std::string> best_size(Shape kind, const Goal& goal, const Law& law, const RunPricer& pricer) {
  return Sizer(kind, goal, law, pricer).best();
}

}  // namespace caravan::scaling
