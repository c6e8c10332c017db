#!/usr/bin/env bash
# Runs the real-cluster tests with `serve --connect`, as root. The arguments go to the tests.
# In a network of its own, a firewall lets the shim reach the SQL port alone.
# Nothing can be fetched from there, so run `cargo test` first.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/../.."
export CQ_SHIM_TEST_FENCED_GROUP=64000

# shellcheck disable=SC2317
inside() {
  ip link set lo up
  nft "table inet fence {
    set open { type inet_service; }
    counter refused {}
    chain output {
      type filter hook output priority filter
      meta skgid $CQ_SHIM_TEST_FENCED_GROUP tcp flags == syn tcp dport != @open counter name refused reject with tcp reset
    }
  }"
  cargo test --locked --offline --test real_cluster -- "$@"
  # The shim has not even tried another port.
  nft list counter inet fence refused | grep 'packets 0 '
}

# These need a shim that works without its login, or a ConfigNode that takes any owner's CQ.
readonly not_for_a_client=(
  by_name::a_shim_without_a_login
  deleting::a_login_that_is_wrong
  deleting::without_a_login
  trust::a_refused_login
  expiry::adoption_from_an_older_snapshot
)

export -f inside
exec unshare --net bash -euo pipefail -c 'inside "$@"' -- "${not_for_a_client[@]/#/--skip=}" "$@"
