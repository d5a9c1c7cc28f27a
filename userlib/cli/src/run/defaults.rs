// SPDX-License-Identifier: MIT OR Apache-2.0

//! The defaults of other libraries that do not suit device memory, or a preload library.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::{env, fs};

use crate::output;

const OPEN_MPI: &str = "OMPI_MCA_";
const SANITIZER: &str = "ASAN_OPTIONS";

/// The variable, its value, and why.
const DEFAULTS: [(&str, &str, &str); 5] = [
    (
        "MLX5_SCATTER_TO_CQE",
        "0",
        "mlx5 would copy small receives with the CPU",
    ),
    (
        "FI_VERBS_INLINE_SIZE",
        "0",
        "libfabric would copy short sends with the CPU",
    ),
    (
        "UCX_TLS",
        "^cma",
        "UCX's cross-memory attach cannot reach this memory",
    ),
    (
        "OMPI_MCA_smsc",
        "^cma",
        "Open MPI's cross-memory attach cannot reach this memory",
    ),
    (
        "OMPI_MCA_btl_vader_single_copy_mechanism",
        "none",
        "that of Open MPI 4 cannot either",
    ),
];

/// The files of settings that a variable would override.
fn files_of(variable: &str) -> Vec<PathBuf> {
    let below = |directory, file| env::var_os(directory).map(|it| Path::new(&it).join(file));
    let files = if variable.starts_with("UCX_") {
        vec![
            Some("/etc/ucx/ucx.conf".into()),
            below("HOME", "ucx.conf"),
            below("UCX_CONFIG_DIR", "ucx.conf"),
            Some("ucx.conf".into()),
        ]
    } else if variable.starts_with(OPEN_MPI) {
        vec![
            Some("/etc/openmpi/openmpi-mca-params.conf".into()),
            below("HOME", ".openmpi/mca-params.conf"),
        ]
    } else if variable.starts_with("FI_") {
        vec![Some("/etc/libfabric.conf".into())]
    } else {
        Vec::new()
    };
    files.into_iter().flatten().collect()
}

fn is_set(variable: &str) -> bool {
    let key = variable.strip_prefix(OPEN_MPI).unwrap_or(variable);
    let sets_it = |line: &str| line.split_once('=').is_some_and(|it| it.0.trim() == key);
    let mut contents = files_of(variable).into_iter().flat_map(fs::read);
    env::var_os(variable).is_some()
        || contents.any(|bytes| String::from_utf8_lossy(&bytes).lines().any(sets_it))
}

/// The variables to set. `PEERMEM_LOG=1` has them named.
pub fn to_change() -> Vec<(&'static str, OsString)> {
    let logs = env::var_os("PEERMEM_LOG").is_some_and(|value| value == "1");
    let mut changes = Vec::new();
    for (variable, value, why) in DEFAULTS.into_iter().filter(|it| !is_set(it.0)) {
        if logs {
            output::note(&format!("peermem: set {variable}={value}, as {why}"));
        }
        changes.push((variable, value.into()));
    }
    // AddressSanitizer wants to be loaded first, for the sake of functions that we leave alone. Of two
    // options the later counts.
    let mut options = OsString::from("verify_asan_link_order=0");
    if let Some(given) = env::var_os(SANITIZER) {
        options.push(":");
        options.push(given);
    }
    changes.push((SANITIZER, options));
    changes
}
