#!/usr/bin/env bash
# Regenerates src/wire/generated/ from the IDL in this folder.
#
# usage: thrift/generate.sh [--check]
#   --check  change nothing, and fail if the committed bindings differ
#
# THRIFT names the compiler, if it is not the `thrift` on the PATH.
set -euo pipefail

readonly version=0.22.0
readonly thrift=${THRIFT:-thrift}
here=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
readonly committed=$here/../src/wire/generated

if [[ $* != "" && $* != --check ]]; then
  echo "usage: $0 [--check]" >&2
  exit 2
fi
if [[ $("$thrift" --version 2>/dev/null) != "Thrift version $version" ]]; then
  echo "$0: needs Thrift compiler $version (conda-forge: thrift-compiler); set THRIFT to its path" >&2
  exit 1
fi

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
mkdir "$work/raw" "$work/fixed"

echo "//! Written by thrift/generate.sh. Edit the IDL, not these files." >"$work/fixed/mod.rs"
echo >>"$work/fixed/mod.rs"
for idl in "$here"/*.thrift; do
  name=$(basename "$idl" .thrift)
  "$thrift" -nowarn --allow-neg-keys --gen rs -out "$work/raw" "$idl"
  awk -f "$here/fix.awk" "$work/raw/$name.rs" >"$work/fixed/$name.rs"
  echo "pub mod $name;" >>"$work/fixed/mod.rs"
done

if [[ $* == --check ]]; then
  diff -ru "$committed" "$work/fixed"
else
  rm -rf "$committed"
  cp -r "$work/fixed" "$committed"
fi
