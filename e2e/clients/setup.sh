#!/usr/bin/env bash
# Installs the real clients that cannot live in the main virtual environment: Node with the MCP packages, and the
# Python MCP SDK 1.x. Safe to run again; it reinstalls only what changed.
set -euo pipefail

here=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
root=${OUTRIDER_CACHE:-$HOME/.cache/outrider}/clients
mcp1=1.30.0
mkdir -p "$root"

# Node follows HTTPS_PROXY in fetch() from 22.21 on, and the conformance suite needs 22.
recent_node() {
  "$1" -e 'const [a, b] = process.versions.node.split(".").map(Number); process.exit(a > 23 || (a == 22 && b > 20) ? 0 : 1)' \
    2>/dev/null
}

if ! recent_node "$root/node/bin/node"; then
  rm -rf "$root/node"
  PATH=$root/../runtime/bin:$PATH
  if ! recent_node node; then
    echo "The client tests need Node 22.21 or later. With micromamba, 'e2e/tools python' installs it." >&2
    exit 1
  fi
  mkdir -p "$root/node/bin"
  ln -s "$(command -v node)" "$(command -v npm)" "$root/node/bin/"
fi

if ! cmp -s "$here/node/package.json" "$root/npm/installed.json"; then
  echo "Installing the MCP packages for Node"
  mkdir -p "$root/npm"
  cp "$here/node/package.json" "$root/npm/"
  (cd "$root/npm" && PATH=$root/node/bin:$PATH npm install --silent --ignore-scripts --no-audit --no-fund)
  cp "$here/node/package.json" "$root/npm/installed.json"
fi

if [[ ! -e $root/mcp1/installed-$mcp1 ]]; then
  echo "Installing the Python MCP SDK $mcp1"
  python3 -m venv --clear "$root/mcp1"
  "$root/mcp1/bin/pip" install --quiet --disable-pip-version-check "mcp==$mcp1"
  touch "$root/mcp1/installed-$mcp1"
fi
