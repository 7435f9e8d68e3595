#include "run/history.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <iterator>
#include <optional>
#include <utility>

#include "base/line_reader.h"
#include "base/text.h"

namespace caravan::run {
namespace {

/// The lines are flat objects of numbers, so finding `"key":` is enough, and much faster than parsing them.
template <typename Number>
std::optional<Number> number_after(std::string_view line, std::string_view key) {
  const std::size_t at = line.find(key);
  if (at == std::string_view::npos) return std::nullopt;
  const std::string_view rest = trim(line.substr(at + key.size()));
  Number number = 0;
  if (std::from_chars(rest.begin(), rest.end(), number).ec != std::errc()) return std::nullopt;
  return std::isfinite(number) ? std::optional(number) : std::nullopt;
}

}  // namespace

void Curve::Stretch::merge(const Stretch& other) {
  if (other.low.value < low.value) low = other.low;
  if (other.high.value > high.value) high = other.high;
  sum = {sum.step + other.sum.step, sum.value + other.sum.value};
  count += other.count;
}

void Curve::add(std::int64_t step, double value) {
  for (; (step - 1) / width_ >= kStretches; width_ *= 2) {
    for (std::size_t i = 1; i < stretches_.size(); ++i) stretches_[i / 2].merge(std::exchange(stretches_[i], {}));
  }
  const Sample sample{static_cast<double>(step), value};
  stretches_[(step - 1) / width_].merge({sample, sample, sample, 1});
}

std::vector<Curve::Stretch> Curve::stretches() const {
  std::vector<Stretch> filled;
  std::ranges::copy_if(stretches_, std::back_inserter(filled), [](const Stretch& part) { return part.count > 0; });
  return filled;
}

Curve::Stretch Curve::whole() const {
  Stretch all;
  for (const Stretch& stretch : stretches_) all.merge(stretch);
  return all;
}

History read_history(const std::string& path) {
  constexpr std::pair<std::string_view, Curve History::*> kCurves[] = {
      {R"("loss":)", &History::loss},
      {R"("validation_loss":)", &History::validation_loss},
      {R"("grad_norm":)", &History::gradient_norm},
      {R"("tokens_per_s":)", &History::tokens_per_s},
      {R"("imbalance":)", &History::imbalance}};
  History history;
  LineReader reader(path);
  while (const auto line = reader.next()) {
    const std::int64_t step = number_after<std::int64_t>(*line, R"("step":)").value_or(0);
    if (step < 1 || !line->ends_with('}')) continue;
    history.last_loss = number_after<double>(*line, R"("loss":)").value_or(0);
    if (history.last_step == 0) history.first_loss = history.last_loss;
    history.last_step = std::max(history.last_step, step);
    for (const auto& [key, curve] : kCurves) {
      if (const auto value = number_after<double>(*line, key)) (history.*curve).add(step, *value);
    }
    const double moved = number_after<double>(*line, R"("experts_moved":)").value_or(0);
    if (moved > 0) history.experts_moved.add(step, moved);
  }
  return history;
}

}  // namespace caravan::run
