#pragma once

#include "runtime/run/train_input.h"

// What `--device` decides.
namespace caravan::run {

/// Settles whether the run is on GPUs, and returns what the planner is to know of a rank's device. Without `--device`
/// it is a GPU if there is one, unless something else that was given is meant for CPUs. For a GPU it loads the
/// libraries, so it comes before any tensor is made.
cluster::Accelerator choose_device(TrainInput& input);

/// Once the precision is known.
void choose_kernels(TrainInput& input);

/// For `--device cuda`. It is bad input if there is no GPU to use.
void require_gpu();

/// All ranks call it together.
std::unique_ptr<train::Backend> make_backend(comm::Transport& transport, bool on_gpu, Seconds timeout);

/// Probes the GPUs of a backend that was made for them.
cluster::Cluster measure_gpus(train::Backend& backend, cluster::Precision precision);

/// Why the ranks exchange tensors slowly, if they do. `make_backend` prints it.
std::optional<std::string> link_warning(train::Backend& backend);

}  // namespace caravan::run
