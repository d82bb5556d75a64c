//! The documentation agrees with the binary.

use std::fs;
use std::path::{Path, PathBuf};

use scopeleak::ProbeId;

use crate::support::{Lab, Run, build_scopeleak_command};

fn resolve_project_path(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

fn read_project_file(path: impl AsRef<Path>) -> String {
    fs::read_to_string(resolve_project_path("").join(path)).unwrap()
}

fn list_pages() -> Vec<PathBuf> {
    let pages = glob::glob(resolve_project_path("docs/**/*.md").to_str().unwrap()).unwrap();
    pages.map(Result::unwrap).collect()
}

/// A page without its code blocks.
fn read_prose(page: &Path) -> String {
    read_project_file(page).split("```").step_by(2).collect()
}

fn list_link_targets(page: &Path) -> Vec<String> {
    let text = read_prose(page);
    let targets = text.split("](").skip(1);
    let targets = targets.map(|rest| rest.split(')').next().unwrap().to_owned());
    targets.filter(|target| !target.contains("://")).collect()
}

/// The anchors that GitHub gives a page's headings.
fn list_anchors(page: &Path) -> Vec<String> {
    let to_anchor = |heading: &str| {
        let words = heading.trim_start_matches('#').trim().to_lowercase();
        let is_allowed =
            |character: &char| character.is_alphanumeric() || "-_".contains(*character);
        words.replace(' ', "-").chars().filter(is_allowed).collect()
    };
    let text = read_prose(page);
    let headings = text.lines().filter(|line| line.starts_with('#'));
    headings.map(to_anchor).collect()
}

fn get_help(command: Option<&str>) -> String {
    let output = build_scopeleak_command()
        .args(command)
        .arg("--help")
        .output()
        .unwrap();
    assert!(output.status.success(), "{command:?}");
    String::from_utf8(output.stdout).unwrap()
}

fn list_long_options(text: &str) -> Vec<&str> {
    text.split(|character: char| !character.is_ascii_lowercase() && character != '-')
        .filter(|word| word.starts_with("--") && word.len() > 2)
        .collect()
}

fn read_readme_scenario() -> String {
    let readme = read_project_file("README.md");
    let (_, rest) = readme.split_once("```yaml\n").unwrap();
    rest.split_once("```").unwrap().0.to_owned()
}

#[test]
fn readme_scenario_passes_on_fixed_lab() {
    let lab = Lab::start(&[]);
    let outcome = Run::from_text(read_readme_scenario())
        .with_lab(&lab)
        .finish();
    outcome.assert_exit(0);
}

#[test]
fn readme_scenario_finds_fault_named_in_readme() {
    let readme = read_project_file("README.md");
    let (_, rest) = readme.split_once("--fault ").unwrap();
    let lab = Lab::start(&[rest.split(' ').next().unwrap()]);
    let outcome = Run::from_text(read_readme_scenario())
        .with_lab(&lab)
        .finish();
    assert_eq!(outcome.assert_exit(1).list_finding_probes(), ["actor-swap"]);
}

#[test]
fn documents_every_probe_in_full() {
    let page = read_project_file("docs/probes.md");
    for probe in ProbeId::ALL.map(ProbeId::name) {
        let heading = format!("{probe}\n");
        let entry = page.split("\n## ").find(|part| part.starts_with(&heading));
        let entry = entry.unwrap_or_else(|| panic!("no entry for {probe}"));
        for part in ["**The bug", "**How it is found", "**It needs", "**The fix"] {
            assert!(entry.contains(part), "{probe} lacks {part}");
        }
    }
}

#[test]
fn relative_links_resolve_to_files_and_headings() {
    let mut link_count = 0;
    let mut broken_links = Vec::new();
    for page in list_pages()
        .into_iter()
        .chain([resolve_project_path("README.md")])
    {
        for target in list_link_targets(&page) {
            link_count += 1;
            let (file, anchor) = target.split_once('#').unwrap_or((&target, ""));
            let file = match file {
                "" => page.clone(),
                _ => page.with_file_name(file),
            };
            let has_anchor = || list_anchors(&file).iter().any(|known| known == anchor);
            if !(file.exists() && (anchor.is_empty() || has_anchor())) {
                broken_links.push(format!("{}: {target}", page.display()));
            }
        }
    }
    assert!(link_count > 0);
    assert!(broken_links.is_empty(), "{broken_links:#?}");
}

#[test]
fn readme_links_to_every_page() {
    let targets = list_link_targets(&resolve_project_path("README.md"));
    let pages = list_pages();
    assert!(pages.len() > 10);
    for page in pages {
        let is_linked = targets
            .iter()
            .any(|target| resolve_project_path(target) == page);
        assert!(is_linked, "{}", page.display());
    }
}

#[test]
fn documents_every_command_and_option() {
    let (page, overview) = (read_project_file("docs/commands.md"), get_help(None));
    let documented = list_long_options(&page);
    let (_, listing) = overview.split_once("Commands:\n").unwrap();
    let commands: Vec<_> = (listing.lines())
        .map_while(|line| line.split_whitespace().next())
        .filter(|command| *command != "help")
        .collect();
    assert!(list_long_options(&overview).contains(&"--help"));
    assert!(commands.contains(&"run"));
    for command in commands {
        assert!(page.contains(&format!("\n## {command}\n")), "{command}");
        for option in list_long_options(&(get_help(Some(command)) + &overview)) {
            assert!(documented.contains(&option), "{command} {option}");
        }
    }
}

#[test]
fn judges_sample_run() {
    let output_directory = tempfile::tempdir().unwrap();
    let mut command = build_scopeleak_command();
    command.args(["report", "reports/sample", "--out"]);
    let output = command.arg(output_directory.path()).output().unwrap();
    assert_eq!(output.status.code(), Some(1), "{output:?}");
}
