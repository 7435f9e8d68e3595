#pragma once

#include "estimate/problem.h"
#include "framework/settings.h"
#include "layout/settings.h"

// The settings that make a problem for the planner, for every command that has one.
namespace caravan::plan {

struct ProblemRequest {
  std::optional<std::string> model;
  std::optional<std::string> cluster;
  std::optional<int> gpus;
  std::optional<int> nodes;
  std::optional<int> seq;
  std::optional<int> global_batch;
  framework::SoftwareRequest software;
};

/// Its two groups, "Job" and "Software". MODEL and --cluster are required.
void list_settings(Settings& settings, ProblemRequest& request);
/// The rows of the first, without a title.
void list_job(Settings& settings, ProblemRequest& request);
/// Those of them that follow MODEL and --cluster.
void list_job_size(Settings& settings, ProblemRequest& request);
Settings::Row list_global_batch(Settings& settings, std::optional<int>& global_batch);
Settings::Row list_headroom(Settings& settings, std::optional<double>& headroom);

/// A job on such a cluster takes all of it, unless it names a size.
bool is_one_machine(const cluster::Cluster& cluster);
/// The size of a job, in GPUs.
int choose_gpus(std::optional<int> gpus, std::optional<int> nodes, const cluster::Cluster& cluster);

/// With a model that the caller has read.
estimate::Problem make_problem(const ProblemRequest& request, model::Model model);
/// The same on a number of GPUs that the caller chooses.
estimate::Problem make_problem(const ProblemRequest& request, model::Model model, cluster::Cluster cluster, int gpus);

}  // namespace caravan::plan
