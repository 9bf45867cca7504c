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

# Prints a port of the loopback interface that is free.
free_port() {
  /usr/bin/python3 -c 'import socket; print(socket.create_server(("127.0.0.1", 0)).getsockname()[1])'
}

# Repeats a command until it succeeds, for up to two minutes. Otherwise it shows the server's log.
await() {
  local end=$((SECONDS + 120))
  until "$@" &>/dev/null; do
    ((SECONDS < end)) || {
      tail -n 40 "$work"/*.log
      echo "This never succeeded: $*"
      return 1
    } >&2
    sleep 0.05
  done
}

# Starts a command in the background, with its output in a log, and sets `server` to its id.
serve() {
  # The shell has its background jobs ignore SIGINT and SIGQUIT, by which some servers stop.
  env --default-signal "$@" >>"$work/server.log" 2>&1 &
  server=$!
}

# Sends that server a signal, and fails unless it ends well.
stop_server() {
  kill "-$1" "$server"
  wait "$server"
}

# Calls a function with `native` and then with `enclave`, and fails unless it prints the same.
compare_sessions() {
  local place
  for place in native enclave; do
    echo "== $place"
    mkdir -m 777 "$work/$place"
    "$1" "$place" >"$work/$place.txt"
    cat "$work/$place.txt"
  done
  diff "$work/native.txt" "$work/enclave.txt"
  echo "The output is the same."
}

# Prints the archive of a container image that has image/, and this JSON for its settings.
container_image() (
  tar --directory image --create --file ../layer.tar --owner 0 --group 0 .
  cd ..
  jq --null-input --argjson config "$1" --arg layer "sha256:$(sha256sum layer.tar | cut -d ' ' -f 1)" \
    '{os: "linux", architecture: "amd64", $config, rootfs: {diff_ids: [$layer]}}' >config.json
  echo '[{"Config": "config.json", "RepoTags": ["demo:latest"], "Layers": ["layer.tar"]}]' >manifest.json
  tar --create manifest.json config.json layer.tar
)

# Enters an instance that is made of such an image.
through_container_image() {
  container_image "$1" | occlum new ../imported --from-image -
  cd ../imported
}

# Fails if the last comparison held more than this many MiB of EPC.
expect_peak_below() {
  jq -e --argjson limit "$1" '(.epc_peak_bytes // 0) <= $limit * 1048576' ../stats.json >/dev/null || {
    echo "That is more than the $1 MiB expected." >&2
    return 1
  }
}

needs jq python3
# Natively too, a server may give up root.
chmod 755 "$work"
occlum new "$work/app"
cd "$work/app"
mkdir image/demo
find "$here" -type f ! -name run -exec cp {} image/demo/ \;
