#pragma once

#include "base/report/output.h"
#include "cli/command.h"

// A command is a function from a typed request to a typed result. This is all that joins one to the parser.
namespace caravan::cli {

/// A request that has a `command_line` gets the words too, to record them or to start ranks with.
template <typename Request>
Request read_request(const Arguments& arguments) {
  Request request;
  Settings settings(request);
  fill(settings, arguments);
  if constexpr (requires { request.command_line; }) request.command_line = arguments.words;
  return request;
}

/// Runs `run`, and presents its result as the request's `output` says. One that prints as it goes returns an exit code
/// instead. A result can have an `exit_code` beside it.
template <typename Request, typename Result>
std::function<ExitCode(const Arguments&)> runner(Result (*run)(const Request&)) {
  return [run](const Arguments& arguments) {
    const auto request = read_request<Request>(arguments);
    const Result result = run(request);
    if constexpr (std::same_as<Result, ExitCode>) {
      return result;
    } else {
      present(result, request.output);
      if constexpr (requires { exit_code(result); }) return exit_code(result);
      return ExitCode::Done;
    }
  };
}

template <typename Request, typename Result>
Command command(std::string name, std::string summary, std::string example, Result (*run)(const Request&)) {
  Command made{std::move(name), std::move(summary), std::move(example), default_settings<Request>, runner(run)};
  if constexpr (Record<Result>) made.result = schema_of<Result>;
  return made;
}

}  // namespace caravan::cli
