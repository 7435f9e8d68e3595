#pragma once

#include "launch/target.h"

namespace caravan::launch::megatron {

/// A shell script that checks for its packages, sets its environment and starts pretrain_gpt.py.
Launch write_script(const Export& planned);

/// The arguments of the run, and the variables of the environment that go with them.
std::vector<Argument> arguments_and_variables(const estimate::Problem& problem, const estimate::Plan& plan);

}  // namespace caravan::launch::megatron
