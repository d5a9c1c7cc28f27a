# shellcheck shell=bash
# SPDX-License-Identifier: MIT OR Apache-2.0
# Shared by the tests that use peermem from outside the checkout. They start in its root.

# Makes $work, which holds a clone of HEAD and is removed at the end.
make_work() {
    if [[ -n ${PEERMEM_SYSROOT:-} ]]; then
        echo "$0: run this outside the sysroot" >&2
        exit 1
    fi
    work=$(mktemp -d)
    trap 'rm -rf "$work"' EXIT
    # The sysroot could not see objects that the checkout borrows from elsewhere.
    git clone --quiet --dissociate . "$work/clone"
}

# Runs this script again in a sysroot, where that clone is /mnt/clone. Only there does it return.
# Usage: continue_in_sysroot ARCH
continue_in_sysroot() {
    [[ -z ${PEERMEM_SYSROOT:-} || ! -d /mnt/clone ]] || return 0
    make_work
    PEERMEM_ARCH=$1 PEERMEM_MOUNT=$work qemu/enter "tests/install/${0##*/}"
    echo "1 passed, 0 failed"
    exit
}

# Other workspaces get a target directory of their own, as their programs have our programs' names.
outside=/src/build/cargo/outside
outside_cargo() { CARGO_TARGET_DIR=$outside cargo "$@"; }
