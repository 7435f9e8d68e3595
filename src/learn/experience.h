#pragma once

#include <map>
#include <mutex>

#include "learn/posterior.h"

// `--measured`.
namespace caravan::learn {

Settings::Row list_measured(Settings& settings, std::optional<std::string>& path);

/// A row as a problem with one layout. What it leaves open of that is searched for, as its author would have tuned it.
/// `model` is for a row that names none.
Sample sample_of(const MeasuredRun& run, const model::Model& model);

/// The user's runs, for one command.
class Experience {
 public:
  /// `job` is what the command was told; it stands in for the parts of a job that a row leaves out.
  Experience(RunsTable table, const plan::ProblemRequest& job);

  /// The problem must not have been taught. It may be called from any thread.
  void teach(estimate::Problem& problem) const;

  // `model` and `framework` stand in for those that a row lacks.
  /// Refuses what `teach` would.
  void check(const model::Model& model, const std::string& framework) const { posterior_for(model, framework); }
  /// The rows with a result.
  std::vector<Sample> samples_for(const model::Model& model, const std::string& framework) const;

 private:
  const Posterior& posterior_for(const model::Model& model, const std::string& framework) const;

  RunsTable table_;
  bool lacks_framework_ = false;
  mutable std::mutex mutex_;
  /// By the framework that stands in; under the empty name if none has to.
  mutable std::map<std::string, Posterior> posteriors_;
};

/// Null without a path. Refuses a table without a result.
std::shared_ptr<const Experience> read_experience(const std::optional<std::string>& path,
                                                  const plan::ProblemRequest& job);

}  // namespace caravan::learn
