#!/usr/bin/env bash
# Remakes docs/plan-page.png. Needs chromium and fonts-inter, which scripts/setup --lint installs on Debian.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."
folder=$(mktemp -d)
trap 'rm -rf "$folder"' EXIT
build/bin/caravan plan mixtral-8x22b --cluster dgx-h100 --gpus 128 --global-batch 256 --framework megatron --vpp 2 \
  --html "$folder/plan.html" >/dev/null
chromium --headless --no-sandbox --disable-gpu --disable-background-networking --disable-lcd-text --hide-scrollbars \
  --user-data-dir="$folder/profile" --window-size=1360,1574 --screenshot=docs/plan-page.png "file://$folder/plan.html"
