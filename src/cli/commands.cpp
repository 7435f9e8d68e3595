#include "cli/commands.h"

#include "accept/command.h"
#include "bench/commands.h"
#include "calibrate/command.h"
#include "cli/hand_over.h"
#include "cli/typed_command.h"
#include "cost/offers/command.h"
#include "cost/own/command.h"
#include "cost/rent/command.h"
#include "data/tokenize.h"
#include "diagnose/command.h"
#include "launch/export.h"
#include "model/model_report.h"
#include "monitor/command.h"
#include "placement/balance.h"
#include "probe/request.h"
#include "recommend/commands.h"
#include "run/conversion.h"
#include "run/evaluation.h"
#include "run/verify.h"
#include "scaling/command.h"
#include "serving/command.h"
#include "tune/command.h"
#include "ways/ways.h"

namespace caravan::cli {
namespace {

Command doing(std::string activity, Command command) {
  command.activity = std::move(activity);
  return command;
}

/// The worker reads the same words, and runs it.
template <typename Request>
Command in_worker(std::string name, std::string summary, std::string example) {
  return {std::move(name), std::move(summary), std::move(example), default_settings<Request>,
          [](const Arguments& arguments) -> ExitCode { hand_over(arguments.words); }};
}

/// One that runs here, unless its request needs the worker.
template <typename Request>
Command or_in_worker(bool (*needs_worker)(const Request&), Command command) {
  command.run = [needs_worker, run_here = command.run](const Arguments& arguments) {
    if (needs_worker(read_request<Request>(arguments))) hand_over(arguments.words);
    return run_here(arguments);
  };
  return command;
}

bool is_live(const accept::Request& request) {
  // Bad input is refused without waiting for PyTorch to load.
  if (request.is_live()) load_criteria(request);
  return request.is_live();
}

bool is_timed(const bench::AllToAllRequest& request) { return !request.predict; }

Section planning() {
  return {
      "Plan",
      {doing("sizing models",
             command("size", "Choose the model to train from a budget, by scaling laws",
                     "caravan size --cluster dgx-h100 --gpus 512 --deadline 60d --out model", scaling::run_size)),
       doing("reading the model", command("model", "Count a model's parameters, FLOPs and KV cache",
                                          "caravan model deepseek-v3 --seq 8192", model::run_model)),
       doing("estimating",
             command(
                 "estimate", "Predict the memory and step time of one layout",
                 "caravan estimate mixtral-8x7b --cluster dgx-h100 --gpus 64 --global-batch 256 --pp 8 --ep 8 --zero 1",
                 recommend::run_estimate)),
       doing("searching layouts",
             command("plan", "Search the layouts and rank those that fit",
                     "caravan plan deepseek-v3 --cluster frontier --gpus 1024 --seq 4096 --global-batch 4096",
                     recommend::run_plan)),
       doing("exporting", command("export", "Print the launch of a saved plan for another framework, or as a Slurm job",
                                  "caravan export plan.json --to megatron > launch.sh", launch::run_export)),
       doing("reading the log", command("diagnose", "Compare a real run with its prediction",
                                        "caravan diagnose train.log --cluster dgx-h100", diagnose::run_diagnose)),
       doing("placing experts", command("balance", "Place experts so that ranks carry even loads",
                                        "caravan balance loads.csv --ep 16 --spare-slots 1", placement::run_balance))}};
}

Section pricing() {
  // It presents its own answer, since with --template it has none.
  Command own = command("own", "Price owning a cluster, and say when it beats renting",
                        "caravan own --template > site.toml && caravan own site.toml", own::run_own);
  own.result = schema_of<own::Ownership>;
  return {"Price",
          {doing("pricing offers",
                 command("rent", "Rank cloud offers by the cost of finishing a run",
                         "caravan rent llama-3.1-8b --method lora --tokens 100M --global-batch 64 --deadline friday",
                         rent::run_rent)),
           doing("reading offers",
                 command("offers", "List what price catalogs and quotes offer, what was assumed, and what was skipped",
                         "caravan offers ~/.sky/catalogs quotes.csv", offers::run_offers)),
           doing("pricing the site", own),
           doing("sizing", command("inference", "Size a model's serving: KV cache, GPUs, latency and cost",
                                   "caravan inference llama-3.1-70b --cluster dgx-h100 --context 8192 --concurrency "
                                   "200 --time-per-token 50ms",
                                   serving::run_inference)),
           doing("pricing ways",
                 command("ways", "Compare retrieval, tuning, distilling and pretraining, with their serving",
                         "caravan ways llama-3.1-70b --smaller llama-3.1-8b --cluster dgx-h100 --requests 50M",
                         ways::run_ways))}};
}

Section checking() {
  return {
      "Check",
      {in_worker<probe::Request>("probe", "Measure this machine, or the nodes of a job, into a cluster file",
                                 "caravan probe --ranks 2 -o here.toml"),
       doing("calibrating",
             command("calibrate", "Make a cluster file from benchmarks that you already have",
                     "caravan calibrate all_reduce.log topo.txt -o ours.toml", calibrate::run_calibrate)),
       doing("judging",
             or_in_worker(is_live, command("accept", "Check that a cluster does what it should",
                                           "caravan accept --cluster dgx-h100 --evidence all_reduce.log dmesg.log",
                                           accept::run_accept))),
       command("monitor", "Watch GPUs and a running job", "caravan monitor --run runs/first --listen 9410",
               monitor::run_monitor),
       or_in_worker(is_timed, command("bench alltoall", "Time our all-to-all beside the vendor's, by size",
                                      "mpirun caravan bench alltoall --sizes 64,4KiB,1MiB", bench::predict_alltoall)),
       in_worker<bench::DispatchRequest>(
           "bench dispatch", "Time the dispatch and combine of a Mixture-of-Experts layer",
           "mpirun caravan bench dispatch --experts 256 --top-k 8 --hidden 1024 --tokens 512")}};
}

Section running() {
  // Under mpirun only one rank has an answer, so it presents its own.
  Command tune =
      command("tune", "Find the fastest layout by short trials, each chosen from what the last taught",
              "caravan tune qwen3-30b-a3b --cluster dgx-h100 --gpus 32 --trials 6 --out tuned --slurm", tune::run_tune);
  tune.result = schema_of<tune::Tuning>;
  return {
      "Run",
      {doing("tokenizing",
             command("tokenize", "Turn text and chats into shards that Caravan and Megatron read",
                     "caravan tokenize models/smollm2 --data part-1.jsonl part-2.jsonl -o shards", data::run_tokenize)),
       in_worker<run::TrainRequest>(
           "train", "Train a model, and compare the run with its prediction",
           "caravan train tiny-moe --data book.txt --out runs/first --steps 200 --seq 128 --global-batch 16 --ranks 2"),
       tune,
       in_worker<run::EvaluateRequest>("evaluate", "Measure the loss of a model or a checkpoint on some data",
                                       "caravan evaluate runs/first/final --data held-out.txt"),
       in_worker<run::UpcycleRequest>("upcycle", "Turn a dense model into a Mixture-of-Experts that computes the same",
                                      "caravan upcycle Qwen/Qwen3-0.6B --experts 8 --top-k 2 --out models/moe"),
       in_worker<run::ExportRequest>("checkpoint export", "Write a checkpoint as a Hugging Face folder",
                                     "caravan checkpoint export runs/first --out models/first"),
       in_worker<run::VerifyRequest>("checkpoint verify",
                                     "Check checkpoints against their checksums, and restore every tensor",
                                     "caravan checkpoint verify runs/first")}};
}

}  // namespace

Program all_commands() {
  return {planning(),
          pricing(),
          checking(),
          running(),
          {"Set up", {install_trainer_command(), presets_command(), completion_command()}}};
}

}  // namespace caravan::cli
