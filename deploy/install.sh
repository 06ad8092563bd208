#!/bin/sh
# Gives tidegate a Python environment of its own, from the checkout that this script lies in, then runs
# `tidegate install` with this script's arguments. It changes no other Python, and is safe to repeat.
set -eu

source=$(cd "$(dirname "$0")/.." && pwd)
prefix=${TIDEGATE_PREFIX:-$HOME/.local/share/tidegate}
venv=$prefix/venv

# uv comes from wherever this machine's pip takes packages. It fetches a Python if none here will do.
find_uv() {
  PATH=$PATH:$prefix/uv/bin
  python=$(command -v python3 || command -v python || true)
  if ! command -v uv >/dev/null; then
    "$python" -m pip install --quiet --disable-pip-version-check --target "$prefix/uv" uv || {
      echo "tidegate: could not install uv with pip. Install uv or python3-pip, and run this again" >&2
      exit 1
    }
  fi
  index=${PIP_INDEX_URL:-$("$python" -m pip config get global.index-url 2>/dev/null || true)}
  [ -z "$index" ] || [ -n "${UV_INDEX_URL:-}" ] || export UV_DEFAULT_INDEX="${UV_DEFAULT_INDEX:-$index}"
}

build() (
  echo "Installing tidegate in $venv"
  find_uv
  cd "$prefix"
  if ! "$venv/bin/python" -c '' 2>/dev/null; then
    rm -rf "$venv"
    uv venv --quiet --no-python-downloads --python '>=3.11,<3.14' "$venv" 2>/dev/null ||
      uv venv --quiet --managed-python --python 3.12 "$venv"
  fi
  uv pip install --quiet --compile-bytecode --python "$venv" --reinstall-package tidegate "$source"
)

# An unchanged checkout is not built again, so restarting the head needs no package index.
stamp=$(cd "$source" && find pyproject.toml daemon events providers deploy/systemd -type f ! -name '*.pyc' \
  -exec cksum {} + | sort | cksum)
if [ "$stamp" != "$(cat "$venv/stamp" 2>/dev/null)" ] || ! "$venv/bin/python" -c '' 2>/dev/null; then
  mkdir -p "$prefix"
  build
  echo "$stamp" >"$venv/stamp"
fi

mkdir -p "$HOME/.local/bin"
ln -sf "$venv/bin/tidegate" "$HOME/.local/bin/tidegate"
exec "$venv/bin/tidegate" install "$@"
