//! The text that describes one finding, which each format lays out.

use anstyle::{AnsiColor, Style};
use serde::Serialize;

use super::aws_remediation;
use super::diff::{self, DiffLine};
use super::run_summary::format_location;
use super::text::{escape_unprintable, format_count, format_list, wrap_words};
use crate::history::ResponsePart;
use crate::judge::boundary::{ERASURE, REVOCATION};
use crate::judge::{Evidence, Finding, Harm, Party, Report};
use crate::probe::{Remediation, get_descriptor};
use crate::scenario::NON_READ_PATH_NAMES;

const LABEL_WIDTH: usize = 13;
const PROSE_WIDTH: usize = 80;

/// A finding's text. Every field has passed through `escape_unprintable`.
#[derive(Serialize)]
pub(super) struct FindingDetails {
    pub title: String,
    pub summary: String,
    /// `file:line`.
    pub location: String,
    /// For an accepted finding, the expiry date and the reason.
    pub accepted: Option<String>,
    pub facts: Vec<(&'static str, String)>,
    pub legitimate: Vec<DiffLine>,
    pub attack: Vec<DiffLine>,
    pub cause: String,
    pub fix: String,
    /// The lines of a shell command that sends the attack request.
    pub attack_command: Vec<String>,
    pub rerun: String,
}

impl FindingDetails {
    pub fn new(report: &Report, finding: &Finding) -> Self {
        let escape = |text: &str| escape_unprintable(text).into_owned();
        let remediation = select_remediation(finding);
        let (legitimate, attack) = (&finding.evidence.honest, &finding.evidence.hostile);
        let attack_command = attack.iter().flat_map(|request| &request.command);
        Self {
            title: escape(&format_title(finding)),
            summary: escape(&finding.summary),
            location: escape(&format_location(report, finding.line)),
            accepted: (finding.accepted.as_ref()).map(|accept| {
                escape(&format!(
                    "Accepted until {}: {}",
                    accept.until, accept.reason
                ))
            }),
            facts: (list_facts(finding).into_iter())
                .filter_map(|(label, value)| Some((label, escape(&value?))))
                .collect(),
            legitimate: diff::compare_requests(legitimate.as_ref(), attack.as_ref()),
            attack: diff::compare_requests(attack.as_ref(), legitimate.as_ref()),
            cause: escape(&remediation.cause),
            fix: escape(&remediation.fix),
            attack_command: attack_command
                .flat_map(|command| command.lines())
                .map(escape)
                .collect(),
            rerun: escape(&build_rerun_command(report, finding)),
        }
    }

    pub fn list_all(report: &Report) -> impl Iterator<Item = Self> {
        (report.findings.iter()).map(|finding| Self::new(report, finding))
    }

    /// Everything but the title, as lines with terminal styles.
    pub fn render_styled_lines(&self) -> Vec<String> {
        let mut lines = vec![self.summary.clone()];
        lines.extend(self.accepted.clone());
        lines.push(String::new());
        let mut add_field = |label: &str, values: &[String]| {
            for (index, value) in values.iter().enumerate() {
                let (label, bold) = (if index == 0 { label } else { "" }, Style::new().bold());
                lines.push(format!("{bold}{label:LABEL_WIDTH$}{bold:#}{value}"));
            }
        };
        add_field("Scenario", std::slice::from_ref(&self.location));
        for (label, value) in &self.facts {
            add_field(label, std::slice::from_ref(value));
        }
        add_field("Request", &self.render_request_diff());
        add_field("Usual cause", &wrap_words(&self.cause, PROSE_WIDTH));
        add_field("Fix", &wrap_words(&self.fix, PROSE_WIDTH));
        add_field("Command", &self.attack_command);
        add_field("Rerun", std::slice::from_ref(&self.rerun));
        lines
    }

    /// [`Self::render_styled_lines`] as one string, without styles.
    pub fn render_plain(&self) -> String {
        anstream::adapter::strip_str(&self.render_styled_lines().join("\n")).to_string()
    }

    fn render_request_diff(&self) -> Vec<String> {
        let diff_lines = diff::build_unified_diff(&self.legitimate, &self.attack);
        let differs = diff_lines.iter().any(|(_, line)| line.differs);
        let legend = differs.then(|| "(- legitimate, + attack)".to_owned());
        let lines = diff_lines.into_iter().map(|(sign, line)| {
            let DiffLine {
                before,
                marked,
                after,
                ..
            } = line;
            let colour = match sign {
                '-' => AnsiColor::Green.on_default(),
                '+' => AnsiColor::Red.on_default(),
                _ if differs => return format!("  {before}"),
                _ => return before.clone(),
            };
            let highlight = colour.bold().underline();
            format!("{colour}{sign}{colour:#} {before}{highlight}{marked}{highlight:#}{after}")
        });
        legend.into_iter().chain(lines).collect()
    }
}

/// The most specific remediation for `finding`.
fn select_remediation(finding: &Finding) -> Remediation {
    let is_data_loss = finding.evidence.harm == Harm::Destroyed;
    aws_remediation::find_remediation(finding).unwrap_or_else(|| {
        get_descriptor(finding.probe).select_remediation(&finding.variants, is_data_loss)
    })
}

fn format_title(finding: &Finding) -> String {
    let violation = match finding.boundary.as_str() {
        _ if finding.evidence.harm == Harm::Sunk => "content reaches a sink".to_owned(),
        ERASURE | REVOCATION if finding.evidence.harm == Harm::Destroyed => {
            "removes data outside its scope".to_owned()
        }
        event @ (ERASURE | REVOCATION) => format!("data persists after {event}"),
        boundary => format!("crosses the {boundary} boundary"),
    };
    let Finding {
        probe, store, path, ..
    } = finding;
    format!("{probe} on {}: {violation}", format_store_path(store, path))
}

/// `store/path`, or only the one that is not empty.
pub(super) fn format_store_path(store: &str, path: &str) -> String {
    let slash = if store.is_empty() || path.is_empty() {
        ""
    } else {
        "/"
    };
    [store, slash, path].concat()
}

fn list_facts(finding: &Finding) -> [(&'static str, Option<String>); 13] {
    let evidence = &finding.evidence;
    let (leak_count, attempt_count) = (finding.reproduced.leaked, finding.reproduced.tries);
    let extent = format!(
        "{} on {}",
        format_count(finding.cases, "case"),
        format_list(&finding.places, 8)
    );
    let reproduced = match attempt_count {
        0 => "not attempted".to_owned(),
        _ => format!("{leak_count} of {attempt_count} with a fresh canary"),
    };
    let facts = [
        ("Boundary", Some(finding.boundary.clone())),
        ("Prober", Some(format_party(&evidence.prober))),
        ("Owner", Some(format_party(&evidence.owner))),
        ("Marker", describe_marker_match(evidence)),
        ("Variants", Some(format_list(&finding.variants, 12))),
        ("Extent", Some(extent)),
        ("Reproduced", Some(reproduced)),
        ("AWS call", finding.aws_operation.clone()),
        ("Time", Some(format!("{:.3}", evidence.at))),
        (
            "Sent",
            (evidence.hostile.as_ref()).and_then(|request| request.lines.first().cloned()),
        ),
        ("Request id", Some(evidence.request_id.clone())),
        ("Trace id", format_trace_ids(evidence)),
        (
            "Standards",
            Some(get_descriptor(finding.probe).standards.to_string()),
        ),
    ];
    facts.map(|(label, value)| (label, value.filter(|value| !value.is_empty())))
}

fn format_party(party: &Party) -> String {
    let ids: Vec<_> = [("tenant", &party.tenant), ("actor", &party.actor)]
        .into_iter()
        .filter_map(|(slot, id)| Some(format!("{slot} {}", id.as_ref()?)))
        .collect();
    if ids.is_empty() {
        return party.label.clone();
    }
    format!("{} ({})", party.label, ids.join(", "))
}

fn describe_marker_match(evidence: &Evidence) -> Option<String> {
    let marker_match = evidence.sighting.as_ref()?;
    let response_part = match marker_match.place {
        ResponsePart::Body => "the body",
        ResponsePart::Header => "a header",
        ResponsePart::Stream => "the reassembled stream",
        ResponsePart::Stderr => "standard error",
        ResponsePart::Sink => "the sink",
    };
    let mut text = format!(
        "{} in {response_part} at byte {}",
        marker_match.marker, marker_match.offset
    );
    if !marker_match.disguise.is_empty() {
        text += &format!(" ({})", marker_match.disguise);
    }
    text.extend(evidence.status.map(|status| format!(", status {status}")));
    Some(text)
}

fn format_trace_ids(evidence: &Evidence) -> Option<String> {
    let sent_id = (!evidence.request_id.is_empty())
        .then(|| format!("{} (traceparent)", evidence.request_id.replace('-', "")));
    let service_id = (evidence.trace_id.as_ref()).map(|id| format!("{id} (from the service)"));
    [sent_id, service_id]
        .into_iter()
        .flatten()
        .reduce(|a, b| format!("{a}, {b}"))
}

/// The command that reruns only the cases of `finding`.
fn build_rerun_command(report: &Report, finding: &Finding) -> String {
    let quoter = shlex::Quoter::new().allow_nul(true);
    let quote = |word: &str| quoter.quote(word).unwrap_or_default().into_owned();
    // A value that starts with a hyphen would be read as an option.
    let format_option = |name: &str, value: &str| {
        let separator = if value.starts_with('-') { '=' } else { ' ' };
        format!(" --{name}{separator}{}", quote(value))
    };
    let path_prefix = if report.source.starts_with('-') {
        "./"
    } else {
        ""
    };
    let mut command = format!("scopeleak run {path_prefix}{}", quote(&report.source));
    command += &format_option("store", &finding.store);
    // `--path` takes read paths only.
    if get_descriptor(finding.probe).is_per_read_path
        && !NON_READ_PATH_NAMES.contains(&finding.path.as_str())
    {
        command += &format_option("path", &finding.path);
    }
    command += &format_option("probe", finding.probe.name());
    if (finding.variants.iter()).any(|variant| variant.starts_with("erase")) {
        command += " --destructive";
    }
    command
}
