use serde::Serialize;

use crate::output::{self, Tone};

/// Sent's order of triage, and then what to do once the cause is mended.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Step {
    Signature,
    Clock,
    Secret,
    Arrival,
    Handling,
    Recovery,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Severity {
    Fault,
    Warning,
}

#[derive(Serialize)]
pub(super) struct Finding {
    pub(super) step: Step,
    pub(super) severity: Severity,
    pub(super) code: &'static str,
    pub(super) cause: String,
    pub(super) evidence: Vec<String>,
    pub(super) mend: &'static str,
    pub(super) next: String,
}

impl Finding {
    pub(super) fn print(&self) {
        output::line("");
        match self.severity {
            Severity::Fault => output::labelled(Tone::Bad, "FAULT", &self.cause),
            Severity::Warning => output::labelled(Tone::Warning, "warning", &self.cause),
        }
        for evidence in &self.evidence {
            output::line(format_args!("  evidence: {evidence}"));
        }
        output::line(format_args!("  mend:     {}", self.mend));
        output::line(format_args!("  next:     {}", self.next));
    }
}
