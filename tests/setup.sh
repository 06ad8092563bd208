#!/usr/bin/env bash
# Installs the programs that the tests run. What is not a system package goes in .tools/.
set -euo pipefail
cd "$(dirname "$0")/.."
mkdir -p .tools

deploy/need nats-server openssh-server openssh-client rsync systemd chromium

# Replication needs nats-server 2.10. Debian 12 has 2.9, so take Debian 13's without installing it.
newer_nats() {
  [ ! -x .tools/nats-server ] || return 0
  PATH="$PATH:/usr/sbin" nats-server --version | grep -q 'v2\.9\.' || return 0
  local scratch archive keyring=/usr/share/keyrings/debian-archive-keyring.gpg
  archive=$(apt-get indextargets --format '$(REPO_URI)' 'Origin: Debian' 'Label: Debian' | sed -n 1p)
  [ -n "$archive" ] || { echo "No Debian archive: the replication tests will be skipped" >&2; return 0; }
  scratch=$(mktemp -d)
  mkdir -p "$scratch"/{lists/partial,none}
  echo "deb [signed-by=$keyring] $archive trixie main" >"$scratch/sources.list"
  local apt=(apt-get -qq -o "Dir::Etc::SourceList=$scratch/sources.list" -o "Dir::Etc::SourceParts=$scratch/none"
    -o "Dir::State::Lists=$scratch/lists" -o "Dir::Cache=$scratch" -o "APT::Sandbox::User=$(id -un)")
  (cd "$scratch" && "${apt[@]}" update && "${apt[@]}" download nats-server && dpkg-deb -x nats-server_*.deb .)
  cp "$scratch/usr/sbin/nats-server" .tools/
  rm -r "$scratch"
}
newer_nats

# The KubeRay tests run on a real kube-apiserver and etcd, and are skipped without them.
kubernetes() {
  [ ! -x .tools/kubernetes/bin/kube-apiserver ] && command -v micromamba >/dev/null || return 0
  micromamba create --quiet --yes --prefix "$PWD/.tools/kubernetes" --override-channels --channel conda-forge \
    kubernetes-server=1.34 etcd
}
kubernetes

# The subscriber in docs/events.md is run with NATS's client for Node.
node_client() {
  [ ! -d .tools/node_modules/nats ] || return 0
  command -v npm >/dev/null || deploy/need npm
  npm install --silent --no-audit --no-fund --prefix .tools nats@2
}
node_client
