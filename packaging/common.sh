# shellcheck shell=sh
# SPDX-License-Identifier: MIT OR Apache-2.0
# Shared by the installation scripts, which run in the root of the checkout.

umask 022
version=$(sed -n 's/^version = "\(.*\)"/\1/p' Cargo.toml)
# A link to the compiler that builds the module for each new kernel.
recorded_rustc=/var/lib/peermem-dkms/rustc

# Installs a template below $DESTDIR, with its @NAMES@ filled in.
# Usage: fill MODE TEMPLATE PATH [SED ARG...]
fill() {
    mode=$1 template=$2 path=$3
    shift 3
    text=$(sed -e "s|@VERSION@|$version|g" -e "s|@PREFIX@|$PREFIX|g" -e "s|@BINDIR@|$PREFIX/bin|g" \
        -e "s|@RECORDED_RUSTC@|$recorded_rustc|g" "$@" "$template")
    printf '%s\n' "$text" | install -Dm"$mode" /dev/stdin "${DESTDIR:-}$path"
}

# Puts the kernel crate and its licences into a copy of the source, where the build finds them.
# Usage: carry_crate COPY
carry_crate() {
    crate=$("$1/kmod/sys/kernel/fetch")
    install -m644 "$crate/linux.tar.gz" "$1/kmod/sys/kernel/linux.tar.gz"
}

# Copies the checkout as it is, with the kernel crate, for a source package. The files keep their
# times, so that Cargo can reuse what it has built from them.
# Usage: copy_source COPY
copy_source() {
    mkdir "$1"
    find . -mindepth 1 -maxdepth 1 ! -name .git ! -name build ! -name target -exec cp -a -t "$1" {} +
    carry_crate "$1"
    chmod -R a+rX,go-w "$1"
}
