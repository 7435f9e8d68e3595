#include "learn/posterior.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/names.h"
#include "base/report/table.h"
#include "estimate/estimator.h"
#include "estimate/evidence.h"
#include "estimate/uncertainty.h"
#include "learn/kinship.h"
#include "learn/readings.h"

namespace caravan::learn {
namespace {

using estimate::ByFactor;
using estimate::Factor;
using estimate::kFactors;
using estimate::Plan;
using estimate::Problem;
using estimate::Spreads;

/// A sample with its estimator, which holds on to `trial_`.
class Run {
 public:
  explicit Run(Sample described)
      : sample(std::move(described)),
        position(sample.problem, sample.layout),
        spreads(estimate::spreads_of(sample.problem)),
        trial_(sample.problem) {}
  Run(const Run&) = delete;
  Run& operator=(const Run&) = delete;
  ~Run() = default;

  Plan predict(const ByFactor& factors) {
    trial_.cluster = sample.problem.cluster;
    trial_.software.framework = sample.problem.software.framework;
    teach(trial_, {.factors = factors});
    return estimator_.estimate(sample.layout);
  }

  const Sample sample;
  const estimate::Position position;
  const Spreads spreads;
  Plan before;
  Plan after;
  /// It ran out of memory, and no other run says that it need not.
  bool is_too_large = false;

 private:
  Problem trial_;
  estimate::Estimator estimator_{trial_};
};

/// A Student's t with these degrees of freedom takes the place of each normal, so that one figure can be far off
/// without dragging the others. Links are the likeliest to be.
constexpr double kFreedom = 8;
constexpr double kFreedomOfNoise = 4;
double freedom_of(Factor factor) {
  if (factor == Factor::Network || factor == Factor::NodeLinks) return 2;
  if (factor == Factor::Kernels) return 3;
  // These are parts of the kernels.
  return factor == Factor::Attention || factor == Factor::Experts || factor == Factor::Elementwise ? 100 : kFreedom;
}

/// By how many times a factor can be off either way.
double largest_of(Factor factor) {
  if (factor == Factor::State) return 2.5;
  return factor == Factor::Activations ? 4 : is_of_memory(factor) ? 10 : 300;
}

}  // namespace

class Posterior::Solver {
 public:
  explicit Solver(std::vector<Sample> samples) {
    double worst = 0;
    for (Sample& sample : samples) {
      Run& run = *runs_.emplace_back(std::make_unique<Run>(std::move(sample)));
      run.before = run.predict({});
      check_plausible(run.sample, run.before);
      if (const auto time = run.sample.outcome.step_time) worst = std::max(worst, *time / run.before.step_time);
      pairs_.emplace_back();
      for (const auto& other : runs_) {
        pairs_.back().push_back(
            {{run.sample.problem, other->sample.problem},
             {run.position.nearness(other->position, false), run.position.nearness(other->position, true)}});
      }
    }
    for (std::size_t i = 0; i < runs_.size(); ++i) {
      if (runs_[i]->sample.outcome.oom != true || is_oom_telling(i)) add_readings(i, runs_[i]->sample, state_.readings);
    }
    const State start = state_;
    solve_from(Factor::Network, 0);
    // Traffic that is predicted to be hidden has no slope, and small steps share a large error out among all factors.
    // So the two likeliest single causes of one are tried as well.
    // Many runs have slopes enough.
    constexpr double kFarSlower = 1.3;
    constexpr std::size_t kMany = 24;
    for (const auto& [cause, times] : {std::pair{Factor::Network, 8.0}, std::pair{Factor::Kernels, worst}}) {
      if (worst < kFarSlower || runs_.size() > kMany) break;
      const State best = std::exchange(state_, start);
      solve_from(cause, std::log(times));
      if (best.cost <= state_.cost) state_ = best;
    }
    conclude();
  }

  estimate::Lessons lessons_for(const Problem& problem) const {
    estimate::Lessons lessons{.covariance = covariance_, .widening = state_.widening};
    std::vector<Kinship> kin;
    for (const auto& run : runs_) kin.emplace_back(problem, run->sample.problem);
    lessons.factors = factors_for(estimate::spreads_of(problem), [&](std::size_t run) { return &kin[run]; });
    lessons.anchors = anchors_;
    for (std::size_t i = 0; i < anchored_.size(); ++i) {
      lessons.anchors[i].kinship = kin[anchored_[i]].factors;
      lessons.anchors[i].likeness = kin[anchored_[i]].likeness;
    }
    lessons.runs = reckonings_;
    lessons.notes = notes_;
    for (std::size_t i = 0; i < runs_.size(); ++i) {
      const Sample& sample = runs_[i]->sample;
      lessons.runs[i].is_related = kin[i].same_chip || kin[i].same_framework;
      const layout::Job& job = sample.problem.job;
      lessons.runs[i].is_of_job = kin[i].likeness == 1 && job.gpus == problem.job.gpus && job.seq == problem.job.seq &&
                                  job.global_batch == problem.job.global_batch;
      if (runs_[i]->is_too_large && kin[i].likeness == 1) lessons.too_large.push_back(runs_[i]->position);
      if (!sample.outcome.step_time) continue;
      lessons.backs_hardware |= kin[i].same_chip;
      if (!kin[i].same_framework) continue;
      lessons.tried |= estimate::novelties_of(sample.problem, sample.layout);
      lessons.most_gpus = std::max(lessons.most_gpus, sample.problem.job.gpus);
    }
    for (const Reading& reading : state_.readings) {
      const Kinship& near = kin[reading.sample];
      if (near.likeness == 0 || !reading.counts) continue;
      lessons.knows_memory |= reading.figure == Figure::Reserved && near.same_model;
      double& least = reading.is_of_memory() ? lessons.least_memory : lessons.least_time;
      double& most = reading.is_of_memory() ? lessons.most_memory : lessons.most_time;
      least = std::min(least, reading.rest);
      most = std::max(most, reading.rest);
    }
    return lessons;
  }

 private:
  struct State {
    std::vector<Reading> readings;
    /// Of each run's own setup.
    std::vector<ByFactor> factors;
    /// The same when its slopes were last taken.
    std::vector<std::optional<ByFactor>> sloped_at;
    Spreads widening;
    /// Minus the logarithm of the posterior density, but for a constant.
    double cost = 0;
  };

  struct Pair {
    Kinship kinship;
    /// In time, and in memory.
    std::array<double, 2> nearness;
  };

  const Pair& pair(std::size_t a, std::size_t b) const { return pairs_[std::max(a, b)][std::min(a, b)]; }
  const Kinship& kinship(std::size_t a, std::size_t b) const { return pair(a, b).kinship; }

  /// Whether a run that ran out of memory says anything of other layouts. If not, it is noted why.
  bool is_oom_telling(std::size_t i) {
    constexpr double kLeastFull = 0.5;
    Run& run = *runs_[i];
    bool is_telling = true;
    for (std::size_t j = 0; j < runs_.size(); ++j) {
      const Sample& other = runs_[j]->sample;
      if (other.outcome.oom == true || kinship(i, j).likeness < 1 || pair(i, j).nearness[1] < 1) continue;
      is_telling = false;
      if (pair(i, j).nearness[0] < 1) continue;
      notes_.push_back(fmt::format("{} ran out of memory, but {} is the same run and did not; the first is set aside",
                                   run.sample.where, other.where));
      return false;
    }
    run.is_too_large = true;
    if (const double fullness = std::exp(figure_of(run.before, Figure::Fullness)); fullness < kLeastFull) {
      notes_.push_back(
          fmt::format("{} ran out of memory where {} of it should have done, so it rules out only its own layout",
                      run.sample.where, percent(fullness, 0)));
      return false;
    }
    return is_telling;
  }

  double spread(std::size_t run, std::size_t factor) const {
    return runs_[run]->spreads.factors[factor] * state_.widening.factors[factor];
  }

  double rest_spread(const Reading& reading) const {
    const Spreads& spreads = runs_[reading.sample]->spreads;
    return reading.is_of_memory() ? spreads.memory * state_.widening.memory : spreads.time * state_.widening.time;
  }

  double rest_covariance(const Reading& a, const Reading& b) const {
    if (a.is_of_memory() != b.is_of_memory()) return 0;
    return rest_spread(a) * rest_spread(b) * kinship(a.sample, b.sample).likeness *
           pair(a.sample, b.sample).nearness.at(a.is_of_memory() ? 1 : 0);
  }

  /// Of a setup whose kinship with each run `kin` points to.
  template <typename Kin>
  ByFactor factors_for(const Spreads& spreads, Kin kin) const {
    ByFactor factors{};
    for (const Reading& reading : state_.readings) {
      for (std::size_t f = 0; f < kFactors; ++f)
        factors[f] += spread(reading.sample, f) * kin(reading.sample)->factors[f] * reading.slopes[f] * reading.weight;
    }
    for (const Factor factor : all_values<Factor>()) {
      const double most = std::log(largest_of(factor));
      factors[factor] =
          std::clamp(factors[factor] * spreads.factors[factor] * state_.widening.factors[factor], -most, most);
    }
    return factors;
  }

  /// Sets each reading's prediction and slopes.
  void linearize() {
    constexpr double kStep = 0.02;
    constexpr double kSameSlopes = 0.1;
    auto first = state_.readings.begin();
    for (std::size_t i = 0; i < runs_.size(); ++i) {
      const auto end =
          std::find_if(first, state_.readings.end(), [&](const Reading& each) { return each.sample != i; });
      const Plan plan = runs_[i]->predict(state_.factors[i]);
      for (auto reading = first; reading != end; ++reading) reading->predicted = figure_of(plan, reading->figure);
      std::optional<ByFactor>& last = state_.sloped_at[i];
      const auto is_near = [&](double a, double b) { return std::abs(a - b) < kSameSlopes; };
      if (!last || !std::ranges::equal(*last, state_.factors[i], is_near)) {
        last = state_.factors[i];
        for (const Factor factor : all_values<Factor>()) {
          ByFactor moved = *last;
          moved[factor] += kStep;
          const Plan other = runs_[i]->predict(moved);
          for (auto reading = first; reading != end; ++reading) {
            if (reading->is_of_memory() == is_of_memory(factor))
              reading->slopes[factor] = (figure_of(other, reading->figure) - reading->predicted) / kStep;
          }
        }
      }
      first = end;
    }
  }

  static bool binds(const Reading& reading) {
    return reading.side == 0 || reading.side * (reading.value - reading.predicted - reading.rest) > 0;
  }

  /// Sets the readings' weights and rests, as if the figures were linear in the factors.
  void weigh() {
    std::vector<Reading*> used;
    Cholesky matrix;
    Cholesky::Vector errors;
    for (Reading& reading : state_.readings) {
      reading.counts = reading.side * reading.weight > 0 || binds(reading);
      reading.weight = 0;
      if (!reading.counts) continue;
      used.push_back(&reading);
      Cholesky::Vector row;
      for (const Reading* other : used) {
        double sum = rest_covariance(reading, *other);
        for (std::size_t f = 0; f < kFactors; ++f) {
          sum += spread(reading.sample, f) * spread(other->sample, f) * reading.slopes[f] * other->slopes[f] *
                 kinship(reading.sample, other->sample).factors[f];
        }
        row.push_back(sum);
      }
      row.back() += reading.deviation() * reading.deviation();
      matrix.append(std::move(row));
      const ByFactor& factors = state_.factors[reading.sample];
      errors.push_back(std::inner_product(factors.begin(), factors.end(), reading.slopes.begin(),
                                          reading.value - reading.predicted));
    }
    const Cholesky::Vector weights = matrix.solve(std::move(errors));
    for (std::size_t i = 0; i < used.size(); ++i) used[i]->weight = weights[i];
    for (Reading& reading : state_.readings) {
      reading.rest = 0;
      for (const Reading* other : used) reading.rest += rest_covariance(reading, *other) * other->weight;
    }
  }

  /// Widens each spread as far as its Student's t asks, and sets the cost. `factors` are those of the weights.
  void widen(const std::vector<ByFactor>& factors) {
    constexpr double kWidest = 100;
    state_.cost = 0;
    const auto adjust = [&](double& widening, double squares, double freedom, double count) {
      // `squares` is in the widened spread's units.
      const double usual = std::max(0.0, squares) * widening * widening;
      state_.cost += (freedom + count) / 2 * std::log1p(usual / freedom);
      widening = std::sqrt(std::clamp((freedom + usual) / (freedom + count), 1.0, kWidest * kWidest));
    };
    for (const Factor factor : all_values<Factor>()) {
      double squares = 0;
      for (const Reading& each : state_.readings)
        squares += each.weight * each.slopes[factor] * factors[each.sample][factor];
      adjust(state_.widening.factors[factor], squares, freedom_of(factor), 1);
    }
    for (Reading& each : state_.readings)
      adjust(each.doubt, std::pow(each.weight * each.deviation(), 2), kFreedomOfNoise, 1);
    for (const bool of_memory : {false, true}) {
      double squares = 0;
      double count = 0;
      for (const Reading& each : state_.readings) {
        if (each.is_of_memory() != of_memory || !each.counts) continue;
        squares += each.weight * each.rest;
        ++count;
      }
      adjust(of_memory ? state_.widening.memory : state_.widening.time, squares, kFreedom, count);
    }
  }

  void solve_from(Factor cause, double start) {
    constexpr int kMostRounds = 25;
    constexpr double kLongestStep = 0.7;
    constexpr double kSettled = 0.003;
    state_.widening = {.time = 1, .memory = 1};
    state_.widening.factors.fill(1);
    state_.widening.factors[cause] += start / runs_.front()->spreads.factors[cause];
    state_.factors.assign(runs_.size(), {});
    state_.sloped_at.resize(runs_.size());
    for (ByFactor& factors : state_.factors) factors[cause] = start;
    for (Reading& reading : state_.readings) reading.counts = false;
    for (int round = 1;; ++round) {
      linearize();
      weigh();
      std::vector<ByFactor> next;
      for (std::size_t i = 0; i < runs_.size(); ++i)
        next.push_back(factors_for(runs_[i]->spreads, [&](std::size_t other) { return &kinship(i, other); }));
      double longest = 0;
      for (std::size_t i = 0; i < next.size(); ++i) {
        for (std::size_t f = 0; f < kFactors; ++f)
          longest = std::max(longest, std::abs(next[i][f] - state_.factors[i][f]));
      }
      const Spreads widening = state_.widening;
      std::vector<double> doubts;
      for (const Reading& each : state_.readings) doubts.push_back(each.doubt);
      widen(next);
      const bool is_steady = std::ranges::all_of(state_.readings, [](const Reading& each) {
        return each.counts ? each.side * each.weight >= 0 : !binds(each);
      });
      const bool trusts_alike = std::ranges::all_of(state_.readings, [&](const Reading& each) {
        return each.doubt < 1.1 * doubts[&each - state_.readings.data()];
      });
      if ((longest < kSettled && is_steady && trusts_alike) || round == kMostRounds) {
        // The weights are those of the spreads before this round.
        state_.widening = widening;
        state_.factors = next;
        return;
      }
      // Later steps are shorter, since whole ones may jump to and fro across a corner of the estimator.
      const double share = std::min(round > kMostRounds / 3 ? 0.5 : 1, kLongestStep / longest);
      for (std::size_t i = 0; i < next.size(); ++i) {
        for (std::size_t f = 0; f < kFactors; ++f) state_.factors[i][f] += share * (next[i][f] - state_.factors[i][f]);
      }
    }
  }

  /// Works out what is the same for every problem.
  void conclude() {
    for (std::size_t i = 0; i < runs_.size(); ++i) runs_[i]->after = runs_[i]->predict(state_.factors[i]);
    anchored_.resize(runs_.size());
    std::iota(anchored_.begin(), anchored_.end(), 0);
    std::stable_partition(anchored_.begin(), anchored_.end(),
                          [&](std::size_t i) { return runs_[i]->sample.outcome.step_time.has_value(); });
    for (const std::size_t i : anchored_) {
      const Run& run = *runs_[i];
      estimate::Anchor& anchor = anchors_.emplace_back(anchor_of(run.sample.problem, run.after));
      for (const Reading& reading : state_.readings) {
        if (reading.sample != i) continue;
        (reading.is_of_memory() ? anchor.memory_weight : anchor.time_weight) +=
            reading.weight * rest_spread(reading) * rest_spread(reading);
      }
      if (run.sample.outcome.step_time) add_to_covariance();
    }
    reckonings_.resize(runs_.size());
    for (std::size_t i = 0; i < runs_.size(); ++i) reckonings_[i] = reckon(i);
  }

  /// Of the last anchor with the earlier ones.
  void add_to_covariance() {
    const std::size_t run = anchored_[anchors_.size() - 1];
    Cholesky::Vector row;
    for (std::size_t j = 0; j < anchors_.size(); ++j) {
      estimate::Anchor other = anchors_[j];
      other.kinship = kinship(run, anchored_[j]).factors;
      other.likeness = kinship(run, anchored_[j]).likeness;
      Spreads mean = widened(runs_[run]->spreads, state_.widening);
      for (std::size_t f = 0; f < kFactors; ++f) mean.factors[f] = std::sqrt(spread(run, f) * spread(anchored_[j], f));
      row.push_back(estimate::covariance(mean, anchors_.back(), other));
    }
    row.back() += estimate::kNoise * estimate::kNoise;
    covariance_.append(std::move(row));
  }

  estimate::Reckoning reckon(std::size_t i) const {
    const Run& run = *runs_[i];
    const Sample& sample = run.sample;
    estimate::Reckoning reckoning{.where = sample.where,
                                  .layout = describe(sample.layout, sample.problem.job),
                                  .measured = sample.outcome.step_time,
                                  .ran_out_of_memory = sample.outcome.oom == true,
                                  .before = run.before.step_time,
                                  .fitted_before = run.before.fits()};
    constexpr double kOutlier = 3;
    Problem problem = sample.problem;
    teach(problem, lessons_for(problem));
    const Plan plan = estimate::Estimator(problem).estimate(sample.layout);
    reckoning.after = plan.step_time;
    reckoning.fits_after = plan.fits();
    reckoning.headroom = plan.headroom;
    reckoning.is_outlier = std::ranges::any_of(state_.readings, [&](const Reading& each) {
      return each.sample == i && each.figure == Figure::Time && each.doubt > kOutlier;
    });
    return reckoning;
  }

  std::vector<std::unique_ptr<Run>> runs_;
  /// Of each run with itself and those before it.
  std::vector<std::vector<Pair>> pairs_;
  std::vector<std::string> notes_;
  State state_;

  std::vector<estimate::Anchor> anchors_;
  /// The run of each anchor.
  std::vector<std::size_t> anchored_;
  Cholesky covariance_;
  std::vector<estimate::Reckoning> reckonings_;
};

Posterior::Posterior(std::vector<Sample> samples) : solver_(std::make_unique<Solver>(std::move(samples))) {}
Posterior::~Posterior() = default;

estimate::Lessons Posterior::lessons_for(const Problem& problem) const { return solver_->lessons_for(problem); }

void teach(Problem& problem, estimate::Lessons lessons) {
  apply_factors(lessons.factors, problem.cluster);
  apply_factors(lessons.factors, problem.software.framework);
  problem.lessons = std::make_shared<const estimate::Lessons>(std::move(lessons));
}

}  // namespace caravan::learn
