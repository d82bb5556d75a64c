//! Selects the scenario's source, writes the file and prints the next steps.

use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use clap::builder::PossibleValuesParser;

use super::agentcore::{self, AgentCoreArguments};
use super::templates;
use crate::cli::console::print_result;
use crate::cli::exit::{Exit, Failure};
use crate::discovery;
use crate::scenario::list_required_env_variables;

#[derive(clap::Args)]
pub struct InitArguments {
    /// The template to start from
    #[arg(default_value = "rest", value_parser = PossibleValuesParser::new(templates::iter_names()))]
    template: String,
    /// Draft the scenario from an OpenAPI 3 or Swagger 2 document, in JSON or YAML
    #[arg(long, value_name = "FILE", conflicts_with = "template")]
    openapi: Option<PathBuf>,
    /// The file to write, which must not exist; - for standard output
    #[arg(
        long = "out",
        short = 'o',
        value_name = "FILE",
        default_value = "scenario.yaml"
    )]
    output_path: PathBuf,
    /// List the templates and exit
    #[arg(long)]
    list: bool,
    #[command(flatten)]
    agentcore: AgentCoreArguments,
}

pub async fn run_command(arguments: InitArguments) -> Result<Exit, Failure> {
    if arguments.list {
        return print_result(&templates::format_list());
    }
    let text = match (&arguments.openapi, &arguments.agentcore.memory_id) {
        (_, Some(_)) if arguments.template != "agentcore" => {
            return Err(Failure::usage(
                "--memory-id is valid only with `init agentcore`",
            ));
        }
        (_, Some(memory_id)) => {
            agentcore::generate_scenario(memory_id, &arguments.agentcore).await?
        }
        (Some(document), None) => discovery::draft_scenario(document).map_err(Failure::usage)?,
        (None, None) => templates::get_yaml(&arguments.template).to_owned(),
    };
    if arguments.output_path == Path::new("-") {
        return print_result(&text);
    }
    create_file(&arguments.output_path, &text)?;
    print_result(&format_next_steps(&arguments.output_path, &text))
}

fn create_file(path: &Path, text: &str) -> Result<(), Failure> {
    let name = path.display();
    let result = (path.parent().map_or(Ok(()), std::fs::create_dir_all))
        .and_then(|()| File::create_new(path))
        .and_then(|mut file| file.write_all(text.as_bytes()));
    result.map_err(|error| match error.kind() {
        io::ErrorKind::AlreadyExists => Failure::usage(format!(
            "{name} exists already: choose another name with --out"
        )),
        _ => Failure::usage(format!("cannot write {name}: {error}")),
    })
}

fn format_next_steps(path: &Path, text: &str) -> String {
    let name = path.to_string_lossy();
    let quoted_path = shlex::try_quote(&name).unwrap_or_default();
    let task = match text.matches("# GUESS").count() {
        0 => "Edit it to match your system".to_owned(),
        guess_count => format!("Review its {guess_count} GUESS comments"),
    };
    let variables: String = list_required_env_variables(text)
        .iter()
        .map(|name| format!(" {name}=..."))
        .collect();
    let export = if variables.is_empty() {
        variables
    } else {
        format!("  export{variables}\n")
    };
    format!(
        "Wrote {name}. {task}, then:\n\n{export}  scopeleak plan {quoted_path}\n  \
         scopeleak run {quoted_path} --controls-only\n  scopeleak run {quoted_path}\n"
    )
}
