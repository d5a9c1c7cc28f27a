// SPDX-License-Identifier: MIT OR Apache-2.0

//! Build products, keyed by their inputs. Checkouts share them, so each is built under a lock,
//! and stamped last: what an interrupted build leaves is never taken for complete.

use anyhow::{Context, Result};
use nix::fcntl::{Flock, FlockArg};
use std::fs::{self, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};

const CACHE: &str = "/cache";
const STAMP: &str = ".complete";

/// A digest of everything that a product is made from.
#[derive(Default)]
pub struct Key(DefaultHasher);

impl Key {
    /// Adds a value. The path of a cache entry stands for that entry's inputs.
    pub fn value(mut self, value: impl Hash) -> Self {
        value.hash(&mut self.0);
        self
    }

    /// Adds the names and contents of a file or a tree.
    pub fn contents(mut self, path: impl AsRef<Path>) -> Result<Self> {
        for file in files_below(path.as_ref())? {
            let bytes = fs::read(&file).with_context(|| format!("reading {}", file.display()))?;
            self = self.value(file).value(bytes);
        }
        Ok(self)
    }

    fn digest(&self) -> String {
        format!("{:016x}", self.0.finish())
    }
}

/// Lists the files of a tree in a fixed order.
pub fn files_below(path: &Path) -> Result<Vec<PathBuf>> {
    if !path.is_dir() {
        return Ok(vec![path.into()]);
    }
    let mut files = Vec::new();
    for entry in fs::read_dir(path)? {
        files.extend(files_below(&entry?.path())?);
    }
    files.sort();
    Ok(files)
}

fn lock(directory: &Path) -> Result<Flock<File>> {
    fs::create_dir_all(directory.parent().context("a product has a parent")?)?;
    let file = File::create(format!("{}.lock", directory.display()))?;
    Flock::lock(file, FlockArg::LockExclusiveNonblock).or_else(|(file, _)| {
        eprintln!("Waiting for another run to build {}", directory.display());
        Flock::lock(file, FlockArg::LockExclusive).map_err(|(_, errno)| errno.into())
    })
}

/// Brings `directory` up to date with `build`, unless it was last built from the same inputs.
pub fn refresh(directory: &Path, key: &Key, build: impl FnOnce() -> Result<()>) -> Result<()> {
    let stamp = directory.join(STAMP);
    let is_fresh = || fs::read_to_string(&stamp).is_ok_and(|digest| digest == key.digest());
    if is_fresh() {
        return Ok(());
    }
    let _lock = lock(directory)?;
    if !is_fresh() {
        fs::create_dir_all(directory)?;
        fs::write(&stamp, "")?;
        build()?;
        fs::write(&stamp, key.digest())?;
    }
    Ok(())
}

/// Returns the cache's directory for these inputs, which `build` fills from empty if need be.
pub fn entry(name: &str, key: Key, build: impl FnOnce(&Path) -> Result<()>) -> Result<PathBuf> {
    let directory = Path::new(CACHE).join(format!("{name}-{}", key.digest()));
    refresh(&directory, &key, || {
        fs::remove_dir_all(&directory)?;
        fs::create_dir(&directory)?;
        build(&directory)?;
        // For people: `/cache/NAME` leads to the latest build. The rig never follows it.
        let latest = directory.with_file_name(name);
        let _ = fs::remove_file(&latest);
        let _ = std::os::unix::fs::symlink(directory.strip_prefix(CACHE)?, latest);
        Ok(())
    })?;
    Ok(directory)
}

#[cfg(test)]
mod tests {
    use super::*;
    use anyhow::bail;

    #[test]
    fn only_a_finished_build_of_the_same_inputs_counts() -> Result<()> {
        let scratch = tempfile::tempdir()?;
        let product = scratch.path().join("product");
        let was_built = |input: u8| {
            let mut built = false;
            let build = || {
                built = true;
                Ok(())
            };
            refresh(&product, &Key::default().value(input), build).map(|()| built)
        };
        assert!(was_built(1)?);
        assert!(!was_built(1)?);
        assert!(refresh(&product, &Key::default().value(2), || bail!("interrupted")).is_err());
        assert!(
            was_built(1)?,
            "the failed build may have damaged the product"
        );
        assert!(was_built(2)?);
        Ok(())
    }
}
