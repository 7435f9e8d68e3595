#pragma once

#include "runtime/nn/expert_bank.h"
#include "runtime/train/optimizer.h"

// Moves experts' values within an expert group, all of whose members make each call together.
//
// Only an expert's owner updates it. A copy sends its gradient there and gets the new weights back, so it needs no
// optimizer state, counts once in the gradient norm, and cannot drift.
namespace caravan::train {

/// `stack` is one of the bank's.
void add_gradients_of_copies(Channel& group, const nn::ExpertBank& bank, const nn::Parameter& stack);
void refresh_copies(Channel& group, const nn::ExpertBank& bank, const nn::Parameter& stack);

/// Between steps, moves weights and optimizer state to where `next` has them.
void migrate(Channel& group, nn::ExpertBank& bank, const placement::Placement& next, Optimizer& optimizer);

}  // namespace caravan::train
