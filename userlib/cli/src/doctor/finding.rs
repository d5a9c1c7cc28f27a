// SPDX-License-Identifier: MIT OR Apache-2.0

//! One line of the report.

use serde::Serialize;

pub const TOPICS: [&str; 15] = [
    "module", "revoke", "card", "kernel", "nic", "copies", "cma", "memlock", "lockdown", "claims",
    "iommu", "bounce", "kvm", "path", "refusal",
];
const ITEMS_SHOWN: usize = 10;

/// Joins the first few items, for a summary that must stay one line.
pub fn abridge(mut items: impl Iterator<Item = String>) -> String {
    let shown: Vec<_> = items.by_ref().take(ITEMS_SHOWN).collect();
    let more = items.next().map_or("", |_| " and more");
    shown.join(", ") + more
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    Ok,
    /// Some uses will fail or be slow.
    Warning,
    /// Nothing will work.
    Problem,
}

#[derive(Serialize)]
pub struct Finding {
    pub topic: &'static str,
    pub status: Status,
    summary: String,
    advice: Option<String>,
}

impl Finding {
    pub fn ok(topic: &'static str, summary: impl Into<String>) -> Self {
        debug_assert!(TOPICS.contains(&topic), "{topic}");
        Self {
            topic,
            status: Status::Ok,
            summary: summary.into(),
            advice: None,
        }
    }

    pub fn warning(
        topic: &'static str,
        summary: impl Into<String>,
        advice: impl Into<String>,
    ) -> Self {
        Self {
            status: Status::Warning,
            ..Self::ok(topic, summary).advise(advice)
        }
    }

    pub fn problem(
        topic: &'static str,
        summary: impl Into<String>,
        advice: impl Into<String>,
    ) -> Self {
        Self {
            status: Status::Problem,
            ..Self::ok(topic, summary).advise(advice)
        }
    }

    pub fn advise(self, advice: impl Into<String>) -> Self {
        Self {
            advice: Some(advice.into()),
            ..self
        }
    }

    pub fn lines(&self) -> impl Iterator<Item = String> {
        let status = match self.status {
            Status::Ok => "ok",
            Status::Warning => "WARNING",
            Status::Problem => "PROBLEM",
        };
        let advice = self
            .advice
            .as_ref()
            .map(|advice| format!("{:17}-> {advice}", ""));
        [format!("{status:8}{:9}{}", self.topic, self.summary)]
            .into_iter()
            .chain(advice)
    }
}
