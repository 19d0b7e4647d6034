#!/usr/bin/env bash
# Compiles capture.c to capture.o, or to the path given. The same clang gives the same bytes anywhere.
set -euo pipefail
here=$(dirname "$(realpath "$0")")
output=$(realpath "${1:-$here/capture.o}")
cd "$here"
"${CLANG:-clang-14}" -target bpf -mcpu=v3 -O2 -g -Wall -Wextra -Werror -nostdinc -fno-ident \
    -fdebug-compilation-dir=. -c capture.c -o "$output"
# The loader needs BTF, which stays, and not DWARF.
"${LLVM_STRIP:-llvm-strip-14}" --strip-debug "$output"
