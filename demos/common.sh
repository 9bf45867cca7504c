#!/usr/bin/env bash
# What the demos share. Sourcing it makes an instance with the default template, in a folder that
# goes when the demo ends, and enters it. SGX_MODE defaults to the emulator.
set -euo pipefail

here=$(cd "$(dirname "$0")" && pwd)
export SGX_MODE=${SGX_MODE:-SIM}
if [[ -z ${OCCLUM-} ]]; then
  make --silent --directory "$here/../.." all
  OCCLUM=${CARGO_TARGET_DIR:-$here/../../target}/release/occlum
fi
work=$(mktemp -d)
trap 'jobs -p | xargs -r kill 2>/dev/null || true; rm -rf "$work"' EXIT

occlum() {
  command "$OCCLUM" "$@"
}

# Installs those of the named Debian packages that are missing.
needs() {
  "$here/../../scripts/setup" packages "$@"
}

# Edits Occlum.json with jq's arguments.
configure() {
  jq "$@" Occlum.json >../edited.json
  mv ../edited.json Occlum.json
}

# Runs a command natively and then in the enclave, and fails unless it prints the same. Natively,
# a word that starts with /demo/ names that file of the demo.
compare() {
  echo "== $* (native)"
  (cd .. && env -i PATH=/usr/bin:/bin "${@/#\/demo\//$work/app/image/demo/}") | tee ../native.txt
  echo "== the same, in the enclave"
  occlum run --stats ../stats.json "$@" >../enclave.txt
  diff ../native.txt ../enclave.txt
  echo "The output is the same."
  jq -r 'select(.epc_peak_bytes) | "Peak EPC: \(.epc_peak_bytes / 1048576 | ceil) MiB"' ../stats.json
}

# Fails if the last comparison held more than this many MiB of EPC.
expect_peak_below() {
  jq -e --argjson limit "$1" '(.epc_peak_bytes // 0) <= $limit * 1048576' ../stats.json >/dev/null || {
    echo "That is more than the $1 MiB expected." >&2
    return 1
  }
}

needs jq
occlum new "$work/app"
cd "$work/app"
mkdir image/demo
find "$here" -type f ! -name run -exec cp {} image/demo/ \;
