//! The scenarios that are built into the binary.

macro_rules! embed_templates {
    ($($name:literal),* $(,)?) => {
        [$(($name, include_str!(concat!("../../../scenarios/", $name, ".yaml")))),*]
    };
}

/// Each template's name and YAML.
pub const TEMPLATES: &[(&str, &str)] = &embed_templates![
    "rest",
    "minimal",
    "openai",
    "openai-agents",
    "langgraph",
    "adk",
    "vertex",
    "ai-sdk",
    "ag-ui",
    "mcp",
    "a2a",
    "postgres",
    "pgvector",
    "chroma",
    "rag",
    "agentcore",
    "agentcore-runtime",
    "agentcore-websocket",
    "agentcore-commands",
    "agentcore-harness",
    "agentcore-gateway",
    "agentcore-interpreter",
    "knowledge-base",
    "s3-vectors",
    "lab",
];

pub fn iter_names() -> impl Iterator<Item = &'static str> {
    TEMPLATES.iter().map(|(name, _)| *name)
}

pub fn get_yaml(name: &str) -> &'static str {
    let entry = TEMPLATES.iter().find(|(candidate, _)| *candidate == name);
    entry
        .expect("the argument parser accepts only these names")
        .1
}

/// Formats each template's name with the first sentence of its opening comment.
pub fn format_list() -> String {
    let format_line = |(name, text): &(&str, &str)| {
        let comment = text
            .lines()
            .next()
            .unwrap_or_default()
            .trim_start_matches("# ");
        format!(
            "{name:<22} {}\n",
            comment.split(". ").next().unwrap_or_default()
        )
    };
    TEMPLATES.iter().map(format_line).collect()
}
