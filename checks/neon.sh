#!/usr/bin/env bash
# Runs the kernel and engine tests on the NEON path, from an x86-64 Linux machine, under emulation.
# Arguments go to `cargo test`. On an Arm machine, plain `cargo test` covers this path.
set -euo pipefail
cd "$(dirname "$0")/.."

target=aarch64-unknown-linux-gnu

need() {
    echo "$0: $1 is missing. Install it with: $2" >&2
    exit 2
}
packages="apt-get install gcc-aarch64-linux-gnu libc6-dev-arm64-cross qemu-user"
command -v aarch64-linux-gnu-gcc >/dev/null || need "the cross linker" "$packages"
command -v qemu-aarch64 >/dev/null || need "the emulator" "$packages"
[ -d "$(rustc --print target-libdir --target $target)" ] || need "Rust's $target target" "rustup target add $target"

export CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER=aarch64-linux-gnu-gcc
export CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_RUNNER="qemu-aarch64 -L /usr/aarch64-linux-gnu"
# Emulation is slow: even with this, the tests take a few minutes.
export CARGO_PROFILE_DEV_OPT_LEVEL=1
exec cargo test -p clotho-kernels -p clotho-engine --target $target "$@"
