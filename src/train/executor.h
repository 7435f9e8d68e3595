#pragma once

#include <functional>
#include <list>
#include <map>

#include "comm/transport.h"
#include "nn/parameters.h"
#include "nn/segment.h"
#include "schedule/schedule.h"
#include "train/phase_clock.h"

namespace caravan::train {

/// Runs one pipeline rank's list of actions. It knows nothing of how the list was made.
class Executor {
 public:
  struct Pipeline {
    schedule::Schedule schedule;
    /// The job's rank for each pipeline rank.
    std::vector<Rank> ranks;
    int position = 0;
    /// Of the hidden states that pass between stages.
    nn::Shape boundary;
  };

  /// `stages` holds this rank's stages, by number.
  Executor(comm::Transport& transport, Pipeline pipeline, std::map<int, nn::Segment> stages, PhaseClock& clock);

  /// All forward and backward passes of one step.
  void run(const std::function<nn::MicroBatch(int)>& load);

 private:
  struct Outgoing {
    at::Tensor tensor;
    comm::Request request;
  };

  /// The input of `action`, from the stage that made it; undefined at the ends of the pipeline.
  at::Tensor receive(const schedule::Action& action);
  void send(const schedule::Action& action, const at::Tensor& output);

  comm::Transport& transport_;
  Pipeline pipeline_;
  std::map<int, nn::Segment> stages_;
  PhaseClock& clock_;
  std::list<Outgoing> outgoing_;
};

}  // namespace caravan::train
