#pragma once

#include "base/text.h"
#include "importers/logs/recorder.h"

// Each format is two functions: one records what a line says, and one turns a run's statements into settings and a
// model.
namespace caravan::importers::logs {

/// Also Megatron-DeepSpeed, Primus, NeMo and Megatron-Bridge.
void read_megatron_line(std::string_view line, Recorder& recorder);
void interpret_megatron(const Statements& stated, TrainingLog& log);

/// What NeMo and Megatron-Bridge print in their own way. These two serve those above, and use Megatron's keys.
void read_nemo_line(std::string_view line, Recorder& recorder);
void complete_nemo(Statements& stated, TrainingLog& log);
/// On where the log lists only a part of the model's arguments.
inline constexpr std::string_view kSummaryOnly = "summary only";

/// The trainer_state.json of transformers' Trainer.
void read_trainer_state_line(std::string_view line, Recorder& recorder);
void interpret_trainer_state(const Statements& stated, TrainingLog& log);

void read_torchtitan_line(std::string_view line, Recorder& recorder);
void interpret_torchtitan(const Statements& stated, TrainingLog& log);

void read_caravan_line(std::string_view line, Recorder& recorder);
void interpret_caravan(const Statements& stated, TrainingLog& log);

}  // namespace caravan::importers::logs
