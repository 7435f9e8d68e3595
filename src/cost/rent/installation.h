#pragma once

#include "cost/rent/data_size.h"
#include "launch/target.h"

// What a task installs on its nodes for each framework, at the versions that scripts/check-exports checks.
namespace caravan::rent {

struct Installation {
  /// A container to run in; empty for the provider's usual image.
  std::string image;
  /// Lines of shell that install, and may be run again.
  std::string setup;
  /// Lines of shell after which the launch finds what was installed.
  std::string activation;
  /// Shell words for what the launch leaves to its user. The runner's own follow them, and so win.
  std::string defaults;
  /// It needs the folder from which the task is launched.
  bool needs_workdir = false;
  /// It compiles kernels as it starts.
  bool needs_cuda_toolkit = false;
  /// No packages are known for the job, so the user must name an image that has them.
  bool needs_users_image = false;
  std::string note;
};

/// For a plan that `planned.target` runs. Nothing if that target has no row.
std::optional<Installation> installation_for(const launch::Export& planned, const launch::CloudRun& run);

/// The only form of data that a target's launch takes, if it is that choosy.
std::optional<DataForm> only_form_for(std::string_view target);
bool can_read(std::string_view target, DataForm form);

}  // namespace caravan::rent
