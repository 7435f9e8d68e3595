#include "nn/segment.h"

#include <utility>

namespace caravan::nn {

void WeightQueue::add(std::function<void()> work) {
  waiting_.push_back(std::move(work));
  if (when_ == When::AtOnce) run();
}

void WeightQueue::end_segment() {
  if (when_ == When::AfterSegment) run();
}

void WeightQueue::run() {
  for (auto& work : waiting_) std::exchange(work, nullptr)();
  waiting_.clear();
}

Segment chain(std::vector<Segment> segments) {
  return [segments = std::move(segments)](Flow& flow, const MicroBatch& batch) -> Backward {
    std::vector<Backward> tape;
    tape.reserve(segments.size());
    for (const Segment& segment : segments) tape.push_back(segment(flow, batch));
    return [tape = std::move(tape)](Flow& gradient, WeightQueue& later) mutable {
      for (; !tape.empty(); tape.pop_back()) {
        tape.back()(gradient, later);
        later.end_segment();
      }
    };
  };
}

Segment recomputed(Segment segment) {
  const auto shared = std::make_shared<Segment>(std::move(segment));
  return [shared](Flow& flow, const MicroBatch& batch) -> Backward {
    const Flow input = flow;
    (*shared)(flow, batch);
    return [shared, input, batch](Flow& gradient, WeightQueue& later) {
      Flow again = input;
      MicroBatch uncounted = batch;
      uncounted.tally = nullptr;
      (*shared)(again, uncounted)(gradient, later);
    };
  };
}

}  // namespace caravan::nn
