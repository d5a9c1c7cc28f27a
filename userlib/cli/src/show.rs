// SPDX-License-Identifier: MIT OR Apache-2.0

//! `show`: one region, and who holds it now.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::Result;
use peermem::{Bytes, Control, Hold, Holder, Info};
use serde::Serialize;
use serde_json::json;

use crate::output::{self, Format, hex, or_dash, table};
use crate::{list, lookup, system};

/// A process that has a handle of the region, or a mapping of its node.
#[derive(Serialize)]
struct User {
    uid: u32,
    pid: u32,
    comm: String,
    handles: usize,
    maps_node: bool,
}

impl User {
    /// The module knows its files, but not who has them. Only procfs does.
    fn find(pid: u32, id: u64, node: Option<&Path>) -> Option<Self> {
        let directory = Path::new("/proc").join(pid.to_string());
        let is_ours = |fd: &&String| {
            let target = fs::read_link(directory.join("fd").join(fd)).unwrap_or_default();
            let fdinfo = || system::read(directory.join("fdinfo").join(fd)).unwrap_or_default();
            target.to_string_lossy().contains("peermem")
                && fdinfo()
                    .lines()
                    .any(|line| line == format!("peermem-id:\t{id}"))
        };
        let handles = system::entries(directory.join("fd"))
            .iter()
            .filter(is_ours)
            .count();
        let maps_node = node.is_some_and(|node| {
            let maps = fs::read(directory.join("maps")).unwrap_or_default();
            let path = format!(" {}", node.display());
            // The library maps the status page of every handle.
            let status = format!(" {:x} ", peermem::sys::PEERMEM_STATUS_OFFSET);
            let is_memory = |line: &str| line.ends_with(&path) && !line.contains(&status);
            String::from_utf8_lossy(&maps).lines().any(is_memory)
        });
        (handles > 0 || maps_node).then_some(Self {
            uid: directory.metadata().ok()?.uid(),
            pid,
            comm: fs::read(directory.join("comm"))
                .ok()?
                .trim_ascii_end()
                .escape_ascii()
                .to_string(),
            handles,
            maps_node,
        })
    }

    fn row(&self) -> [String; 6] {
        let handles = (self.handles > 0).then(|| format!("handles: {}", self.handles));
        let notes: Vec<_> = handles
            .into_iter()
            .chain(self.maps_node.then(|| "maps the node".into()))
            .collect();
        let process = format!(
            "{}[{}] {}",
            self.comm,
            self.pid,
            system::user_name(self.uid)
        );
        let none = || "-".into();
        [
            "process".into(),
            process,
            none(),
            none(),
            none(),
            notes.join(", "),
        ]
    }
}

/// The RDMA device of a holder that is a NIC.
fn nic(holder: &Holder) -> Option<String> {
    let device = Path::new(system::PCI_DEVICES).join(holder.device.as_ref()?);
    system::entries(device.join("infiniband"))
        .into_iter()
        .next()
}

fn row(holder: &Holder) -> [String; 6] {
    let device = match (&holder.device, nic(holder)) {
        (Some(device), Some(nic)) => format!("{nic} ({device})"),
        (None, _) if holder.hold == Hold::Mr => "software NIC".into(),
        (device, _) => or_dash(device.as_ref()),
    };
    [
        holder.hold.to_string(),
        list::process(&holder.process),
        device,
        format!("{} at {}", Bytes(holder.length), hex(holder.offset)),
        list::access(holder.rights).into(),
        match (holder.hold, holder.pins) {
            (Hold::HeldBack, true) => "pins it until `peermem detach --stopped`",
            (Hold::HeldBack, false) => {
                "cut off; keeps its addresses until `peermem detach --stopped`"
            }
            (Hold::LostCard, _) => "needs `peermem attach` again",
            (_, true) => "pins it",
            (_, false) => "",
        }
        .into(),
    ]
}

fn summary(info: &Info) -> String {
    let mut facts = vec![format!("{} of {}", Bytes(info.length), info.source)];
    facts.extend(Some(list::location(info)).filter(|location| location != "-"));
    facts.extend(info.numa_node.map(|node| format!("NUMA node {node}")));
    facts.extend([
        list::state(info),
        format!("made by {}", list::process(&info.creator)),
    ]);
    let name = info
        .name
        .as_ref()
        .map_or(String::new(), |name| format!(" ({name})"));
    format!("region {}{name}: {}", info.id, facts.join(", "))
}

pub fn run(name: Option<&str>, id: Option<u64>, format: Format) -> Result<()> {
    let control = Control::open()?;
    let info = lookup::find_either(&control, name, id)?;
    let holders = control.holders(info.id)?;
    let path = info.name.as_deref().map(peermem::node_path).transpose()?;
    // A container may have the control device and not the node.
    let node = path
        .as_ref()
        .and_then(|path| Some((path, path.metadata().ok()?)));
    let pids = system::entries("/proc")
        .into_iter()
        .filter_map(|name| name.parse().ok());
    let mut users: Vec<_> = pids
        .filter_map(|pid| User::find(pid, info.id, path.as_deref()))
        .collect();
    users.sort_by_key(|user| user.pid);
    if !nix::unistd::geteuid().is_root() {
        output::note("peermem: only root can see the holders of other users");
    }

    let holder_json = |holder: &Holder| {
        json!({
            "hold": holder.hold.name(),
            "pins": holder.pins,
            "process": list::process_json(&holder.process),
            "device": holder.device,
            "nic": nic(holder),
            "offset": hex(holder.offset),
            "length": holder.length,
            "rights": list::rights_json(holder.rights),
        })
    };
    let report = json!({
        "region": list::region_json(&info),
        "node": node.as_ref().map(|(path, node)| json!({
            "path": path, "uid": node.uid(), "gid": node.gid(), "mode": format!("{:04o}", node.mode() & 0o777),
        })),
        "processes": users,
        "holders": holders.iter().map(holder_json).collect::<Vec<_>>(),
    });
    format.print(&report, || {
        let mut lines = vec![summary(&info)];
        lines.extend(node.as_ref().map(|(path, node)| {
            let (user, group) = (
                system::user_name(node.uid()),
                system::group_name(node.gid()),
            );
            format!(
                "node {}: {user}:{group} {:04o}",
                path.display(),
                node.mode() & 0o777
            )
        }));
        if users.is_empty() && holders.is_empty() {
            lines.push("no process, MR, dma-buf or card holds it".into());
        } else {
            let rows = users.iter().map(User::row).chain(holders.iter().map(row));
            lines.extend(table(
                ["HOLDER", "PROCESS", "DEVICE", "RANGE", "ACCESS", "NOTE"],
                rows,
            ));
        }
        lines
    })
}
