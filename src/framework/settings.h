#pragma once

#include "base/settings.h"
#include "framework/software.h"
#include "model/model.h"

namespace caravan::framework {

/// All but the framework itself.
void list_settings(Settings& settings, Software& software);

/// The flags of those that change how fast a job runs, and not what it computes.
std::vector<std::string> tuning_flags();

/// The software as far as the user has named it.
struct SoftwareRequest {
  /// A preset, or the path of a profile.
  std::optional<std::string> framework;
  Partial<Software> settings;
  /// Train the config's MTP layers.
  bool mtp = true;
};
void list_settings(Settings& settings, SoftwareRequest& request);

/// Fills in what depends on the framework, the device and the model, and refuses what they do not allow.
Software choose_software(const SoftwareRequest& request, const cluster::Accelerator& device, const model::Model& model);

}  // namespace caravan::framework
