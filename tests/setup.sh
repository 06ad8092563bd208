#!/usr/bin/env bash
# Installs the programs that the tests run. What is not a system package goes in .tools/.
set -euo pipefail
cd "$(dirname "$0")/.."
mkdir -p .tools

deploy/need nats-server openssh-server openssh-client rsync systemd chromium
