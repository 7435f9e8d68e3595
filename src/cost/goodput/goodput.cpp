#include "cost/goodput/goodput.h"

#include <algorithm>
#include <cmath>
#include <numbers>

// A run is a chain of cycles, each from one checkpoint or restart to the next. Its time is the expected time of a cycle
// over the expected work that a cycle keeps. For failures alone that is Daly's exact model (Future Generation Computer
// Systems 22, 2006), which holds however long a checkpoint is. Times in this file are in seconds.
namespace caravan::goodput {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();
/// Longer than this counts as never.
constexpr double kLongest = 1e18;

/// How long something of `length` lasts on average, if events at `rate` cut it short.
double lasts(double length, double rate) { return rate > 0 ? -std::expm1(-rate * length) / rate : length; }

/// How long it takes to get through `length`, if each event starts it again.
double with_retries(double length, double rate) { return rate > 0 ? std::expm1(rate * length) / rate : length; }

/// Where the time goes while nodes are held.
struct Spent {
  double computing = 0;
  double saving = 0;
  double restarting = 0;

  double total() const {
    const double sum = computing + saving + restarting;
    if (sum < kLongest) return sum;
    return kInfinity;  // for NaN too
  }
  Spent& add(const Spent& other, double times) {
    if (times > 0) {
      computing += times * other.computing;
      saving += times * other.saving;
      restarting += times * other.restarting;
    }
    return *this;
  }
};

class Process {
 public:
  explicit Process(const Hazards& hazards)
      : warned_(hazards.notice >= hazards.checkpoint_time ? hazards.preemption_rate : 0),
        rate_(hazards.failure_rate + hazards.preemption_rate),
        sudden_(hazards.failure_rate + (hazards.preemption_rate - warned_)),
        save_(hazards.checkpoint_time.value()),
        restart_(with_retries(hazards.restart_time.value(), rate_)) {}

  double restart() const { return restart_; }
  /// Of the time held, the part in which no preemption has been announced, so that one can come.
  double unwarned_share() const { return 1 / (1 + warned_ * save_); }

  /// `work` with a checkpoint after each `interval`, and one of `last_save` at its end.
  Spent run(double work, double interval, double last_save) const {
    const double whole = std::max(0.0, std::ceil(work / interval * (1 - 1e-12)) - 1);
    return segment(work - whole * interval, last_save).add(segment(interval, save_), whole);
  }

  double best_interval(double work, double step) const {
    if (sudden_ == 0 || work <= step) return work;
    // A golden-section search, over the logarithm. No interval outlasts 30 mean times between interruptions.
    const auto cost = [&](double at) { return segment(std::exp(at), save_).total() / std::exp(at); };
    double low = std::log(step);
    double high = std::log(std::clamp(30 / rate_, step, work));
    while (high - low > 1e-4) {
      const double part = (high - low) / std::numbers::phi;
      if (cost(high - part) <= cost(low + part)) {
        high = low + part;
      } else {
        low = high - part;
      }
    }
    // Equal segments do best, and a short run may need no checkpoint at all.
    const double count = std::max(1.0, std::floor(work / std::exp(low)));
    double best = work / count;
    for (const double other : {std::max(step, work / (count + 1)), work}) {
      if (run(work, other, 0).total() < run(work, best, 0).total()) best = other;
    }
    return best;
  }

  /// The work that is done and saved in `time`.
  double work_within(double time, double interval) const {
    double low = 0;
    double high = std::max(time, 0.0);
    for (int round = 0; round < 50; ++round) {
      const double middle = (low + high) / 2;
      (run(middle, interval, save_).total() <= time ? low : high) = middle;
    }
    return low;
  }

  /// Of the time for `work`, when `wait` follows each interruption on average. Exact for failures and instant restarts.
  double variance(double work, double interval, double wait) const {
    double sum = warned_ * work * (std::pow(save_ + restart_ + wait, 2) + wait * wait);
    if (sudden_ == 0 || work == 0) return sum;
    const double kept = std::min({interval, work, warned_ > 0 ? 1 / warned_ : kInfinity});
    const double length = kept + (kept < work ? save_ : 0);
    // The failed tries of a segment are geometric in number, and each lasts an exponential time that is cut off.
    const double x = sudden_ * length;
    const double tries = std::expm1(x);
    const double mean = length * (x < 1e-3 ? 0.5 : 1 / x - 1 / tries);
    const double scatter = length * length * (x < 1e-3 ? 1.0 / 12 : 1 / (x * x) - (1 + 1 / tries) / tries);
    sum += work / kept * tries * (scatter + wait * wait + (1 + tries) * std::pow(mean + restart_ + wait, 2));
    return sum;
  }

 private:
  /// `length` of work, and then a checkpoint of `save`. A warning brings a checkpoint forward.
  Spent segment(double length, double save) const {
    if (rate_ == 0 || length <= 0) return {length, save, 0};
    const double computing = lasts(length, rate_);
    const double undisturbed = std::exp(-rate_ * length);
    const double kept_on_warning = warned_ / rate_ * std::max(0.0, computing - length * undisturbed);
    const double kept = length * undisturbed * std::exp(-sudden_ * save) + kept_on_warning * std::exp(-sudden_ * save_);
    const Spent cycle{computing, undisturbed * lasts(save, sudden_) + warned_ * computing * lasts(save_, sudden_),
                      -std::expm1(-rate_ * (length + save)) * restart_};
    return kept > 0 ? Spent().add(cycle, length / kept) : Spent{kInfinity};
  }

  /// The rates of interruptions that leave time to save, of all, and of those that do not.
  double warned_;
  double rate_;
  double sudden_;
  double save_;
  /// With the restarts that are themselves interrupted.
  double restart_;
};

/// Cuts a run that outlasts the time limit into turns, and counts them.
Spent in_turns(const Process& process, const Hazards& hazards, double work, double interval, double& turns) {
  const Spent whole = process.run(work, interval, 0);
  const double limit = hazards.time_limit.value_or(Seconds(kInfinity)).value();
  if (whole.total() <= limit) return whole;
  const double save = hazards.checkpoint_time.value();
  const double first = std::min(work, process.work_within(limit, interval));
  const double later = process.work_within(limit - process.restart(), interval);
  if (later <= 0) return {kInfinity};
  const double between = std::max(0.0, std::ceil((work - first) / later * (1 - 1e-12)) - 1);
  turns = between + 2;
  return process.run(first, interval, save)
      .add(process.run(later, interval, save), between)
      .add(process.run(std::max(0.0, work - first - between * later), interval, 0), 1)
      .add({.restarting = process.restart()}, turns - 1);
}

}  // namespace

Progress expect_progress(Seconds work, const Hazards& hazards) {
  if (work <= Seconds(0)) return {.goodput = 1};
  const Process process(hazards);
  const double step = std::max(hazards.step.value(), 1e-6);
  const double interval = hazards.interval ? std::max(hazards.interval->value(), 1e-6)
                                           : process.best_interval(std::min(work.value(), kLongest), step);
  Progress progress{.interval = Seconds(interval)};
  const Spent spent = in_turns(process, hazards, work.value(), interval, progress.turns);
  const double held = spent.total();
  if (held == kInfinity) {
    progress.duration = progress.held = progress.spread = Seconds(kInfinity);
    return progress;
  }
  progress.held = Seconds(held);
  progress.failures = hazards.failure_rate * held;
  progress.preemptions = hazards.preemption_rate * held * process.unwarned_share();
  progress.saving = Seconds(spent.saving);
  progress.lost_work = std::max(Seconds(spent.computing) - work, Seconds(0));
  progress.restarting = Seconds(spent.restarting);
  const Seconds without_capacity = progress.preemptions * hazards.capacity_wait;
  progress.duration = progress.held + without_capacity + (progress.turns - 1) * hazards.queue_wait;
  progress.goodput = std::min(1.0, work / progress.duration);
  const double interruptions = progress.failures + progress.preemptions;
  const double wait = interruptions > 0 ? without_capacity.value() / interruptions : 0;
  progress.spread = Seconds(std::min(kLongest, std::sqrt(process.variance(work.value(), interval, wait))));
  return progress;
}

}  // namespace caravan::goodput
