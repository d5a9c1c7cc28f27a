# shellcheck shell=bash
# SPDX-License-Identifier: MIT OR Apache-2.0
# Shared by the steps, which do in a Debian tree what docs/install.md tells a user to. They start
# beside the packages.
set -euo pipefail
trap 'echo "failed: $BASH_COMMAND"' ERR
# The module's build must find all that it needs in the package.
export DEBIAN_FRONTEND=noninteractive DEBIAN_MIRROR=file:///none PEERMEM_LINUX_MIRROR=file:///none

# Runs a command, which must succeed and print TEXT.
expect() {
    local text=$1 output
    shift
    if ! output=$("$@" 2>&1) || ! grep -F -- "$text" <<<"$output"; then
        printf '%s\n%s failed, or did not print: %s\n' "$output" "$*" "$text"
        tail -n 30 /var/lib/dkms/peermem*/*/build/make.log
        exit 1
    fi
}
add() { apt-get install --yes --no-install-recommends "$@"; }

# The release of the kernel that the tree boots.
booted() { readlink /vmlinuz | sed 's/.*vmlinuz-//'; }
# Prints the path of the module that DKMS has installed for that kernel.
module() { modinfo -k "$(booted)" -n peermem | grep /updates/dkms/; }
