#pragma once

#include "base/text.h"
#include "importers/logs/recorder.h"

// Each format is two functions: one records what a line says, and one turns a run's statements into settings and a
// model.
namespace caravan::importers::logs {

/// Also Megatron-DeepSpeed and Primus.
void read_megatron_line(std::string_view line, Recorder& recorder);
void interpret_megatron(const Statements& stated, TrainingLog& log);

void read_torchtitan_line(std::string_view line, Recorder& recorder);
void interpret_torchtitan(const Statements& stated, TrainingLog& log);

void read_caravan_line(std::string_view line, Recorder& recorder);
void interpret_caravan(const Statements& stated, TrainingLog& log);

}  // namespace caravan::importers::logs
