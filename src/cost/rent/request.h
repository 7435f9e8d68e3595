#pragma once

#include "base/report/output.h"
#include "cost/goodput/request.h"
#include "cost/offers/command.h"
#include "cost/rent/ranking.h"
#include "plan/problem_request.h"

// The settings of `caravan rent`.
namespace caravan::rent {

/// All that a job to compare with may change.
struct WorkloadRequest {
  /// Without a cluster or a size.
  plan::ProblemRequest problem;
  std::optional<std::int64_t> tokens;
  std::vector<std::string> data;
  std::optional<double> epochs;
  std::optional<std::string> teacher;
  int experiments = 1;
  std::optional<double> headroom;
  std::optional<std::string> measured;
  layout::LayoutChoices layout;
};
void list_settings(Settings& settings, WorkloadRequest& request);
/// Refuses a job that no framework can launch, or not the one that is named.
Workload make_workload(const WorkloadRequest& request, model::Config config);

/// `change` is another model, or flags, or both: "qwen3-8b --method lora".
WorkloadRequest vary(WorkloadRequest request, std::string_view change);

/// "5000", "$5,000" or "5k"
struct Dollars {
  static constexpr std::string_view kTypeName = "Dollars";
  static Dollars parse(std::string_view text, std::string_view what);
  std::string text() const { return fmt::format("{}", usd); }

  double usd = 0;
};

struct ConditionsRequest {
  std::optional<Deadline> deadline;
  std::optional<Dollars> budget;
  std::vector<Quota> quotas;
  /// Left out, offers of all markets count.
  std::optional<bool> spot;

  // Each replaces every provider's own.
  std::optional<Seconds> startup;
  std::optional<Seconds> billing_unit;
  std::optional<Seconds> billing_minimum;
  std::optional<double> storage_usd_per_gb_month;
  std::optional<Seconds> spot_lifetime;
  std::optional<Seconds> spot_wait;
  std::optional<std::string> spot_trace;
  std::optional<Seconds> spot_notice;

  double failure_rate = goodput::kDefaultFailureRate;
  std::optional<Seconds> checkpoint_time;
  Seconds restart_time = goodput::kDefaultRestartTime;
};
void list_settings(Settings& settings, ConditionsRequest& request);
Conditions make_conditions(const ConditionsRequest& request, const std::vector<offers::Offer>& offers);

/// "cheapest", "fastest", or the number of a row
struct Selection {
  static constexpr std::string_view kTypeName = "Selection";
  static Selection parse(std::string_view text, std::string_view what);
  std::string text() const;

  /// From 1; nothing for the fastest.
  std::optional<int> row = 1;
};

struct RentRequest {
  WorkloadRequest workload;
  /// Changes, as `vary` takes them.
  std::vector<std::string> compare;
  offers::CatalogRequest catalog;
  ConditionsRequest conditions;
  std::optional<int> top;
  Selection choice;
  std::optional<std::string> plan_file;
  std::optional<std::string> task_file;
  Output output;
};
void list_settings(Settings& settings, RentRequest& request);

}  // namespace caravan::rent
