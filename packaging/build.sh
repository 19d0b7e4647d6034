#!/usr/bin/env bash
# Builds a static, stripped program for each processor, as a tarball and as a Debian package, in target/packages.
# docs/installing.md says what it needs. Arguments choose among x86_64 and aarch64; this machine's is always built,
# since it writes the manual page.
set -euo pipefail
cd "$(dirname "$(realpath "$0")")/.."
umask 022
output=$PWD/target/packages
own=$(uname -m)
version=$(cargo pkgid | sed 's/.*[@#]//')
declare -A debian_names=([x86_64]=amd64 [aarch64]=arm64)
(($#)) || set -- "${!debian_names[@]}"
mapfile -t processors < <(printf '%s\n' "$own" "$@" | sort -u)
work=$(mktemp --directory)
trap 'rm -rf "$work"' EXIT

refuse() {
    echo "$1; docs/installing.md lists what is needed" >&2
    exit 1
}

compile() {
    local processor target targets=()
    for processor in "${processors[@]}"; do
        target=$processor-unknown-linux-gnu
        [[ -v debian_names[$processor] ]] || refuse "$processor is not x86_64 or aarch64"
        command -v "$processor-linux-gnu-gcc" >/dev/null || refuse "$processor-linux-gnu-gcc is missing"
        [[ -d $(rustc --print target-libdir --target "$target") ]] || refuse "Rust lacks the target $target"
        targets+=(--target "$target" --config "target.$target.linker='$processor-linux-gnu-gcc'")
    done
    # The program should not carry the paths of whoever built it.
    RUSTFLAGS="-C target-feature=+crt-static --remap-path-prefix=${CARGO_HOME:-$HOME/.cargo}=cargo" \
        cargo build --locked --release --target-dir target/static "${targets[@]}"
}

program() {
    echo "target/static/$1-unknown-linux-gnu/release/profile"
}

# Whoever ships a binary has to pass on the notices of all that is in it.
licences() {
    local crate
    mkdir -p "$2/licenses"
    cp README.md CHANGELOG.md LICENSE* THIRD-PARTY.md "$2"
    cp -r docs "$2"
    cargo tree --locked --edges normal --target "$1-unknown-linux-gnu" --prefix none --format '{p}: {l}' |
        sed '1d; s/ (\*)$//; s/ (proc-macro)//' | sort -u >"$2/licenses/crates.txt"
    sed 's/:.*//; s/ v/-/' "$2/licenses/crates.txt" | while read -r crate; do
        (cd "$work/crates" && find "$crate" -type f -iregex '.*/\(licen[cs]e\|copying\|copyright\|notice\)[^/]*' \
            -exec cp --parents --target-directory "$2/licenses" {} +)
    done
    cp /usr/share/doc/libc6/copyright "$2/licenses/glibc.txt"
    cp /usr/share/doc/libgcc-s1/copyright "$2/licenses/libgcc.txt"
    cp /usr/share/common-licenses/LGPL-2.1 "$2/licenses/LGPL-2.1.txt"
}

# Lays the files out as they go under /usr or /usr/local.
lay_out() {
    local writer
    writer=$(program "$own")
    install -D "$(program "$1")" "$2/bin/profile"
    mkdir -p "$2"/share/{man/man1,bash-completion/completions,zsh/vendor-completions,fish/vendor_completions.d}
    "$writer" man | gzip -9n >"$2/share/man/man1/profile.1.gz"
    "$writer" completions bash >"$2/share/bash-completion/completions/profile"
    "$writer" completions zsh >"$2/share/zsh/vendor-completions/_profile"
    "$writer" completions fish >"$2/share/fish/vendor_completions.d/profile.fish"
    licences "$1" "$2/share/doc/flame-profile"
    cat LICENSE THIRD-PARTY.md >"$2/share/doc/flame-profile/copyright"
}

checksums() {
    (cd "$2" && find -- * -type f -not -path 'DEBIAN/*' -print0 | sort -z | xargs -0 "$1")
}

package() {
    local name=flame-profile-$version-$1-linux root=$work/$1
    lay_out "$1" "$work/$name"
    mkdir -p "$root/DEBIAN"
    cp -r "$work/$name" "$root/usr"
    checksums sha256sum "$work/$name" >"$work/sums"
    mv "$work/sums" "$work/$name/SHA256SUMS"
    tar --create --gzip --sort name --owner 0 --group 0 --file "$output/$name.tar.gz" --directory "$work" "$name"
    checksums md5sum "$root" >"$root/DEBIAN/md5sums"
    cat >"$root/DEBIAN/control" <<END
Package: flame-profile
Version: $version
Architecture: ${debian_names[$1]}
Maintainer: ${DEBFULLNAME:-flame-profile} <${DEBEMAIL:-root@localhost}>
Installed-Size: $(du -sk "$root/usr" | cut -f 1)
Section: devel
Priority: optional
Description: sampling profiler that draws flame graphs of live processes
 It shows where a process uses the CPU, waits or allocates, and needs no
 restart, rebuild or frame pointers. The command is called profile.
END
    # Old distributions know no newer compression.
    dpkg-deb --build --root-owner-group -Zgzip "$root" "$output" >/dev/null
}

compile
cargo vendor --quiet --locked --respect-source-config --versioned-dirs "$work/crates" >/dev/null
rm -rf "$output"
mkdir -p "$output"
for processor in "${processors[@]}"; do
    package "$processor"
done
checksums sha256sum "$output" >"$work/sums"
mv "$work/sums" "$output/SHA256SUMS"
cat "$output/SHA256SUMS"
