//! Parses request URLs, and collects their hosts into the allowlist.

use std::cell::RefCell;
use std::collections::BTreeSet;

use url::Url;

use super::paging::extract_first_page;
use super::template_parser::{TemplateParser, is_fixed_by_caller, resolve_text};
use crate::scenario::error::LoadResult;
use crate::scenario::raw::{ScenarioFile, Text};
use crate::scenario::source::ScenarioSource;
use crate::scenario::template::Template;

/// Replaces `me.*` variables while a URL's syntax is validated.
const CALLER_PLACEHOLDER: &str = "x0caller0x";
/// Replaces the variables that a probe can rewrite.
const SLOT_PLACEHOLDER: &str = "x0slot0x";

/// Records the hosts and captures that the URLs parsed so far use.
#[derive(Default)]
pub struct UrlRegistry {
    hosts: RefCell<BTreeSet<String>>,
    /// The captures that the current store uses as whole URLs.
    url_captures: RefCell<BTreeSet<String>>,
}

impl UrlRegistry {
    /// Builds an absolute URL from `target`, which is a URL, a path under `base_url`, or empty.
    pub fn parse_url(
        &self,
        parser: &mut TemplateParser<'_>,
        target: &Text,
        base_url: Option<&Text>,
    ) -> LoadResult<Template> {
        if let Some(first_page) = extract_first_page(target) {
            parser.has_cursor_url = true;
            parser.mark_cursor_used();
            return self.parse_url(parser, &first_page, base_url);
        }
        let path = parser.parse_text(target)?;
        let pattern = substitute_placeholders(&path);
        if pattern
            .split_once("://")
            .is_some_and(|(scheme, _)| !scheme.contains(['/', '?']))
        {
            return self.register_absolute_url(path, target);
        }
        if pattern.starts_with(SLOT_PLACEHOLDER) || pattern.starts_with(CALLER_PLACEHOLDER) {
            return self.register_captured_url(path, target);
        }
        let Some(base_text) = base_url else {
            return Err(target
                .to_error("this request has no URL")
                .with_help("add `base_url:` at the top of the file, or use an absolute URL here"));
        };
        let base = parser.parse_text(&base_text.with_value(base_text.trim()))?;
        let base = self.register_absolute_url(base, base_text)?;
        if !pattern.is_empty() && substitute_placeholders(&base).contains(['?', '#']) {
            return Err(base_text
                .to_error("a path cannot follow a base_url that has a query")
                .with_help("move the parameters to each request's `query`"));
        }
        Ok(match pattern.chars().next() {
            None => base,
            Some('/' | '?') => base.with_suffix(path),
            Some(_) => base
                .with_suffix(Template::from_literal("/"))
                .with_suffix(path),
        }
        .without_doubled_slashes())
    }

    /// Parses a PostgreSQL connection string, in URL or `key=value` form.
    pub fn parse_database_url(
        &self,
        parser: &mut TemplateParser<'_>,
        text: &Text,
    ) -> LoadResult<Template> {
        let url = parser.parse_text(text)?;
        let pattern = substitute_placeholders(&url);
        let pattern = pattern.trim().trim_start_matches("jdbc:");
        match Url::parse(pattern) {
            Ok(parsed) if parsed.scheme().starts_with("postgres") => {
                self.register_host(&parsed, text)?
            }
            Err(_)
                if pattern.starts_with("postgres")
                    || pattern.contains('=')
                    || pattern == CALLER_PLACEHOLDER => {}
            _ => {
                return Err(text
                    .to_error("this is not a PostgreSQL URL")
                    .with_help("set `sql.url` in the form `postgres://user@host/database`"));
            }
        }
        Ok(url.with_mask("DATABASE_URL"))
    }

    /// Returns the captures used as whole URLs since the last call.
    pub fn take_url_captures(&self) -> BTreeSet<String> {
        self.url_captures.take()
    }

    /// Returns the hosts of all parsed URLs, plus the entries of `hosts:`.
    pub fn build_allowlist(
        &self,
        source: ScenarioSource<'_>,
        file: &ScenarioFile,
    ) -> LoadResult<Vec<String>> {
        let mut hosts = self.hosts.take();
        for text in file.hosts.iter().flat_map(|hosts| hosts.to_list()) {
            let entry = resolve_text(source, &text)?;
            let authority = entry
                .split_once("://")
                .map_or(entry.as_str(), |(_, rest)| rest);
            let (wildcard, authority) = authority
                .strip_prefix("*.")
                .map_or(("", authority), |rest| ("*.", rest));
            // Use a scheme without a default port, so that `:443` is kept.
            let parsed = Url::parse(&format!("any://{authority}")).ok();
            let Some(url) =
                parsed.filter(|url| url.has_host() && !url.authority().contains(['*', '@']))
            else {
                return Err(text.to_error("this is not a valid host").with_help(
                    "write it as `files.example.com`, `localhost:9000` or `*.example.com`",
                ));
            };
            hosts.insert(format!("{wildcard}{}", url.authority().to_lowercase()));
        }
        Ok(hosts.into_iter().collect())
    }

    /// Validates a URL that starts with a capture from an earlier response.
    fn register_captured_url(&self, url: Template, text: &Text) -> LoadResult<Template> {
        let first_variable = url.iter_variables().find(|name| !name.starts_with("env."));
        if first_variable == Some("cursor") {
            return Err(text
                .to_error("`cursor` has no value on the first page, so this URL is empty")
                .with_help("write the first page's path, and add `next: { url: JSONPATH }`"));
        }
        let Some(name) =
            first_variable.filter(|name| url.iter_raw_variables().next() == Some(name))
        else {
            return Err(text.to_error("this URL starts with a variable").with_help(
                "start a path with `/`, or write `{{ url | raw }}` for a captured URL",
            ));
        };
        self.url_captures.borrow_mut().insert(name.to_owned());
        Ok(url)
    }

    fn register_absolute_url(&self, url: Template, text: &Text) -> LoadResult<Template> {
        let parsed = Url::parse(&substitute_placeholders(&url)).ok();
        let Some(parsed) =
            parsed.filter(|url| matches!(url.scheme(), "http" | "https" | "ws" | "wss"))
        else {
            let variable = url
                .iter_variables()
                .find_map(|name| name.strip_prefix("env."));
            let help = variable.map_or("write it".into(), |name| format!("set {name}"));
            return Err(text
                .to_error("this is not an http or https URL")
                .with_help(format!("{help} in the form `https://api.example.com`")));
        };
        self.register_host(&parsed, text)?;
        let url = url.without_doubled_slashes();
        Ok(match parsed.password() {
            Some(_) => url.with_mask("URL"),
            None => url,
        })
    }

    fn register_host(&self, url: &Url, text: &Text) -> LoadResult<()> {
        if url.authority().contains(SLOT_PLACEHOLDER) {
            return Err(text
                .to_error("a slot cannot be part of a host or its user information")
                .with_help(
                    "probes rewrite slots, and would send credentials to another host: \
                     use `me.tenant`, not `tenant`",
                ));
        }
        let host = url.host_str().unwrap_or_default();
        let host = match host
            .rsplit_once(CALLER_PLACEHOLDER)
            .map(|(_, rest)| rest.split_once('.'))
        {
            None => host.to_owned(),
            Some(Some((_, domain))) => format!("*.{domain}"),
            // The host has no constant domain, so `hosts:` must list it.
            Some(None) => return Ok(()),
        };
        let port = url.port().map(|port| format!(":{port}"));
        self.hosts
            .borrow_mut()
            .insert(host + &port.unwrap_or_default());
        Ok(())
    }
}

fn substitute_placeholders(url: &Template) -> String {
    url.to_pattern(
        |variables| match variables.iter().all(|name| is_fixed_by_caller(name)) {
            true => CALLER_PLACEHOLDER.into(),
            false => SLOT_PLACEHOLDER.into(),
        },
    )
}
