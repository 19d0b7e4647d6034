#!/usr/bin/env bash
# Builds the program for the usual arm64 guest, in target/arm64. It is optimised as lightly as the tests are.
set -euo pipefail
cd "$(dirname "$(realpath "$0")")/../.."
export CARGO_INCREMENTAL=0 CARGO_PROFILE_DEV_DEBUG=false CARGO_PROFILE_DEV_CODEGEN_UNITS=1
export CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER=aarch64-linux-gnu-gcc
exec cargo build --locked --target-dir target/arm64 --target aarch64-unknown-linux-gnu
