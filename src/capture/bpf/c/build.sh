#!/usr/bin/env bash
# Compiles the objects into this directory, or the one given. The same clang gives the same bytes anywhere.
set -euo pipefail
here=$(dirname "$(realpath "$0")")
output=$(realpath "${1:-$here}")
cd "$here"

# Writes the list of walkers, from which C and Rust take their numbers.
list_walkers() {
    local LC_ALL=C
    local headers=(*/walker.h)
    echo "// Written by capture/bpf/c/build.sh, from the folders that have a walker."
    echo "// clang-format off"
    echo "#pragma once"
    printf '#include "%s"\n' "${headers[@]}"
    echo "#define EACH_WALKER(DO)$(printf ' DO(%s)' "${headers[@]%/*}")"
}
(
    cd ../../../runtime
    # Cargo would rebuild all if an unchanged list were written again.
    list_walkers | cmp -s - walkers.h || list_walkers >walkers.h
)

for object in {x86_64,aarch64}/{capture,probes}; do
    processor=${object%/*}
    mkdir -p "$output/$processor"
    "${CLANG:-clang-14}" -target bpf -mcpu=v3 -O2 -g -Wall -Wextra -Werror -nostdinc -fno-ident "-DFOR_${processor^^}" \
        -fdebug-compilation-dir=. -c "${object#*/}.c" -o "$output/$object.o"
    # The loader needs BTF, which stays, and not DWARF.
    "${LLVM_STRIP:-llvm-strip-14}" --strip-debug "$output/$object.o"
done
