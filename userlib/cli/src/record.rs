// SPDX-License-Identifier: MIT OR Apache-2.0

//! `save` and `load`.

use std::fs::{self, File};
use std::io::{Seek, SeekFrom};
use std::os::unix::fs::{FileTypeExt, MetadataExt, OpenOptionsExt};
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use indicatif::{ProgressBar, ProgressStyle};
use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::libc;
use peermem::{Bytes, Cause, Direction, Refusal, Region};
use serde_json::json;

use crate::output::Format;
use crate::values;

/// How far the bar moves at a time.
const STEP: u64 = 64 << 20;

#[derive(clap::Args)]
#[group(id = "record")]
pub struct Options {
    /// A published CMA or host region
    #[arg(value_parser = values::name)]
    name: String,
    /// A block device, or a file on ext4 or xfs
    file: PathBuf,
    /// Where to start in the region
    #[arg(long, value_name = "SIZE", default_value = "0", value_parser = values::size)]
    offset: u64,
    /// How much to move [default: the rest of the region, or all of the file]
    #[arg(long, value_name = "SIZE", value_parser = values::nonzero_size)]
    length: Option<u64>,
}

impl Options {
    /// The length that was asked for, or else what the region has left.
    fn room(&self, region: &Region) -> Result<u64> {
        let end = self.offset.saturating_add(self.length.unwrap_or(1));
        let past_end = Refusal::new(Cause::PastRegion, end, region.length());
        ensure!(end <= region.length(), "{past_end}");
        Ok(self.length.unwrap_or(region.length() - self.offset))
    }

    fn open(&self, direction: Direction) -> Result<File> {
        let saves = direction == Direction::Save;
        let is_disk = fs::metadata(&self.file).is_ok_and(|it| it.file_type().is_block_device());
        // A disk that is mounted is then refused, and a FIFO does not block.
        let flags = if saves && is_disk {
            libc::O_EXCL
        } else {
            libc::O_NONBLOCK
        };
        let mut options = File::options();
        options.read(!saves).write(saves).create(saves && !is_disk);
        let file = options.custom_flags(flags).open(&self.file)?;
        // If this fails, the module names the file system.
        let _ = fcntl(&file, FcntlArg::F_SETFL(OFlag::O_DIRECT));
        Ok(file)
    }

    /// Moves `length` bytes, or up to the end of the file, and counts them in `done`.
    fn transfer(
        &self,
        (region, file): (&Region, &File),
        direction: Direction,
        length: u64,
        done: &mut u64,
    ) -> Result<()> {
        let style = "{wide_bar} {binary_bytes}/{binary_total_bytes} {binary_bytes_per_sec}";
        let bar = ProgressBar::new(length).with_style(ProgressStyle::with_template(style)?);
        while *done < length {
            // The odd step comes first, so that a bad length is refused before any byte has moved.
            let step = ((length - *done - 1) % STEP + 1) as usize;
            let moved = region.direct_io(direction, self.offset + *done, step, file, *done)?;
            *done += moved as u64;
            bar.set_position(*done);
            let is_cut_short = moved < step && direction == Direction::Load;
            if moved == 0 || is_cut_short && *done >= size_of_file(file)? {
                break;
            }
        }
        Ok(())
    }

    fn report(&self, length: u64, format: Format, sentence: String) -> Result<()> {
        let file = self.file.to_string_lossy();
        let report =
            json!({ "name": self.name, "file": file, "offset": self.offset, "length": length });
        format.print(&report, || vec![sentence])
    }
}

fn size_of_file(mut file: &File) -> Result<u64> {
    Ok(file.seek(SeekFrom::End(0))?)
}

/// A refusal leaves the file as it was.
pub fn save(options: &Options, format: Format) -> Result<()> {
    let (name, path) = (&options.name, options.file.display());
    let (is_new, mut done) = (options.file.symlink_metadata().is_err(), 0);
    let mut save = || {
        let region = Region::open(name).or_else(|_| Region::open_read_only(name))?;
        let (length, file) = (options.room(&region)?, options.open(Direction::Save)?);
        let moved = options.transfer((&region, &file), Direction::Save, length, &mut done);
        if done > 0 && file.metadata()?.is_file() {
            file.set_len(done)?;
        }
        moved?;
        ensure!(done == length, "the file takes no more");
        Ok(file.sync_all()?)
    };
    let saved: Result<()> = save();
    if is_new && done == 0 {
        let _ = fs::remove_file(&options.file);
    }
    saved.with_context(|| format!("{path}, after {}", Bytes(done)))?;
    let sentence = format!("saved {} of {name} to {path}", Bytes(done));
    options.report(done, format, sentence)
}

pub fn load(options: &Options, format: Format) -> Result<()> {
    let (name, path, mut done) = (&options.name, options.file.display(), 0);
    let mut load = || {
        let region = Region::open(name)?;
        let (room, file) = (options.room(&region)?, options.open(Direction::Load)?);
        let (metadata, mut length) = (file.metadata()?, room);
        if metadata.is_file() && options.length.is_none() {
            ensure!(
                metadata.len() <= room,
                "the file has {} and the region has room for {}; --length loads a part",
                Bytes(metadata.len()),
                Bytes(room)
            );
            length = room.min(metadata.len().max(1).next_multiple_of(metadata.blksize()));
        }
        options.transfer((&region, &file), Direction::Load, length, &mut done)?;
        ensure!(
            options.length.is_none_or(|it| it == done),
            "the file ends there"
        );
        Ok(())
    };
    let loaded: Result<()> = load();
    loaded.with_context(|| format!("{path}, after {}", Bytes(done)))?;
    let sentence = format!("loaded {} from {path} into {name}", Bytes(done));
    options.report(done, format, sentence)
}
