#pragma once

#include "learn/posterior.h"

// A run as the numbers that the posterior is fitted to.
namespace caravan::learn {

enum class Figure { Time, Allocated, Reserved, Resident, Fullness };

/// What one run says of one figure. All numbers are logarithms.
struct Reading {
  std::size_t sample = 0;
  Figure figure = Figure::Time;
  double value = 0;
  double noise = 0;
  /// 1 if the figure is at least `value`, and -1 if it is at most that. Such a reading counts only while it binds.
  int side = 0;

  // Of the present solution.
  double predicted = 0;
  estimate::ByFactor slopes{};
  bool counts = true;
  /// Its noise is so many times the usual, if others contradict it.
  double doubt = 1;
  double weight = 0;
  /// What no factor explains.
  double rest = 0;

  double deviation() const { return noise * doubt; }
  bool is_of_memory() const { return figure != Figure::Time; }
};

double figure_of(const estimate::Plan& plan, Figure figure);

/// `index` is the sample's.
void add_readings(std::size_t index, const Sample& sample, std::vector<Reading>& readings);

/// Refuses a run that is too far from its prediction to be the one described.
void check_plausible(const Sample& sample, const estimate::Plan& plan);

}  // namespace caravan::learn
