#!/usr/bin/env bash
# Unpacks the images of Debian's kernels into the directory given, as vmlinuz-NAME, and the programs that the arm64
# guests run, as arm64-root. It installs nothing, and uses a list of package sources of its own. What is there already
# is left alone. Without ALL_VERSIONS, only the kernels of the usual guests are taken.
set -euo pipefail
output=$(realpath --canonicalize-missing "$1")
mkdir -p "$output"
work=$(mktemp --directory)
trap 'rm -rf "$work"' EXIT

# Points apt at these suites of one architecture.
use() {
    local mirror suite
    apt=$work/$1-$#
    options=(
        -o "Dir::Etc::SourceList=$apt/sources.list" -o "Dir::Etc::SourceParts=$apt/none"
        -o "Dir::State::Lists=$apt/lists" -o "Dir::Cache=$apt" -o Dir::State::status=/dev/null
        -o APT::Sandbox::User=root -o "APT::Architecture=$1" -o "APT::Architectures=$1"
    )
    [[ -d $apt ]] && return
    mkdir -p "$apt"/{none,lists/partial,archives/partial}
    # shellcheck disable=SC2016 # apt expands this itself.
    mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' | sed -n 1p)
    for suite in "${@:2}"; do
        echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg target=Packages] $mirror $suite main"
    done >"$apt/sources.list"
    apt-get -qq "${options[@]}" update
}

# Takes the name to give it, its architecture, its series and its flavour.
kernel() {
    local kind=image package
    [[ -s $output/vmlinuz-$1 ]] && return
    use "$2" bullseye bookworm trixie trixie-backports
    # From Linux 6.19 on, the image is in a package of its own.
    [[ $3 == 7 ]] && kind=binary
    package=$(apt-cache "${options[@]}" pkgnames "linux-$kind-$3." | grep -- "-$4\$" | sort -V | tail -n 1)
    (cd "$work" && apt-get -qq "${options[@]}" download "$package")
    dpkg-deb --fsys-tarfile "$work/$package"_*.deb | tar --extract --to-stdout --wildcards '*/vmlinuz*' >"$work/image"
    mv "$work/image" "$output/vmlinuz-$1"
    echo "$package"
}

arm64_root() {
    local package
    [[ -d $output/arm64-root ]] && return
    use arm64 bookworm
    apt-get -qq "${options[@]}" install --download-only --no-install-recommends --yes \
        busybox-static libnginx-mod-http-lua lua-resty-core luajit2 nginx nodejs openjdk-17-jre-headless perl-base \
        php8.2-cli python3.11-minimal ruby3.1 wrk
    for package in "$apt"/archives/*.deb; do
        dpkg-deb --extract "$package" "$work/root"
    done
    mv "$work/root" "$output/arm64-root"
}

for series in 6.1 7 ${ALL_VERSIONS:+5.10 6.12 6.18}; do
    kernel "$series" amd64 "$series" cloud-amd64
done
kernel arm64-6.1 arm64 6.1 cloud-arm64
[[ -z ${ALL_VERSIONS:-} ]] || kernel arm64-7 arm64 7 arm64-16k
arm64_root
