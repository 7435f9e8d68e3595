#pragma once

#include <optional>
#include <vector>

#include "accept/acceptance.h"
#include "accept/spec.h"
#include "cli/command.h"

// What judging files and judging a live run share.
namespace caravan::cli {

/// The flags that only a live run takes.
OptionGroup accept_live_options();

struct AcceptRequest {
  /// `--cluster`. Without it a live run may put what it measured here, once it has judged, to price `--model` on.
  std::optional<cluster::Cluster> cluster;
  accept::Spec spec;
  std::optional<std::vector<importers::Check>> baseline;
};

/// Also refuses a bad job and outputs that cannot be written, before any work is done.
AcceptRequest read_accept_request(const Arguments& arguments);

/// Applies the spec and the baseline, prices the faults, prints the answer and writes the files. For one rank to call.
ExitCode finish_acceptance(const Arguments& arguments, const AcceptRequest& request, accept::Acceptance acceptance);

}  // namespace caravan::cli
