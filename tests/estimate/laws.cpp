#include "estimate/laws.h"

#include <fmt/core.h>
#include <rapidcheck.h>

#include <cmath>
#include <iostream>

namespace caravan::laws {

bool holds(int cases, const std::function<void()>& law) {
  rc::detail::TestParams params = rc::detail::configuration().testParams;
  params.maxSuccess = params.maxSuccess * cases / 100;
  const auto result = rc::detail::checkTestable([&] { law(); }, rc::detail::TestMetadata{}, params);
  if (result.is<rc::detail::SuccessResult>()) return true;
  rc::detail::printResultMessage(result, std::cerr);
  return false;
}

void require_ordered(double low, double high, const std::string& what) {
  constexpr double kRounding = 1e-9;
  const bool ordered = low <= high + kRounding * std::abs(high);  // false of a NaN
  if (!ordered) RC_FAIL(fmt::format("{}: {} is above {}", what, low, high));
}

void require_equal(double one, double other, const std::string& what) {
  require_ordered(one, other, what);
  require_ordered(other, one, what);
}

int draw(int count) { return *rc::gen::resize(rc::kNominalSize, rc::gen::inRange(0, count)); }

}  // namespace caravan::laws
