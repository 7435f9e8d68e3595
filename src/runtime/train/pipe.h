#pragma once

#include <ATen/core/Tensor.h>

#include <list>

#include "runtime/comm/transport.h"
#include "runtime/nn/parameters.h"

namespace caravan::train {

/// One end of the way that hidden states, or their gradients, take from one chunk to a chunk on another rank.
/// Tensors arrive in the order in which they were sent, and travel while both ranks compute.
class Pipe {
 public:
  struct End {
    Rank peer;
    /// The same at both ends, and different for each pipe between two ranks.
    int number = 0;
    bool sending = false;
    nn::Shape shape;
    at::ScalarType type = at::kFloat;
  };

  Pipe(comm::Transport& transport, End end) : transport_(transport), end_(std::move(end)) {}
  Pipe(const Pipe&) = delete;
  Pipe& operator=(const Pipe&) = delete;
  virtual ~Pipe() = default;

  /// It does not wait.
  virtual void send(const at::Tensor& tensor);
  /// Waits until all that was sent has left.
  virtual void flush();

  /// Whether a message may hold up the whole device until both ends have started it. All ranks then start theirs in
  /// one order, and none can be expected early.
  virtual bool needs_global_order() const { return false; }
  /// Makes room for one more tensor, which can then travel before it is asked for.
  virtual void expect();
  /// The oldest that is expected.
  virtual at::Tensor receive();

 protected:
  const End& end() const { return end_; }
  comm::Transport& transport() const { return transport_; }
  comm::Tag tag() const;

 private:
  struct UnderWay {
    at::Tensor tensor;
    comm::Request request;
  };

  comm::Transport& transport_;
  End end_;
  std::list<UnderWay> under_way_;
};

}  // namespace caravan::train
