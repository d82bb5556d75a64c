//! Converts the connection URLs of common drivers and ORMs to the form that the client parses.

use percent_encoding::percent_decode_str;

/// The parameters that are passed to the client. It rejects those that name certificate files,
/// which must not be ignored. All others configure another driver or its pool.
const CLIENT_PARAMETERS: &str = "user password dbname options host hostaddr port connect_timeout \
    sslnegotiation target_session_attrs channel_binding load_balance_hosts sslcert sslkey sslrootcert";

pub(super) struct ConnectionUrl {
    pub url: String,
    /// From Prisma's `schema`, JDBC's `currentSchema`, or `search_path`.
    pub search_path: Option<String>,
}

impl ConnectionUrl {
    pub fn parse(text: &str) -> Self {
        let text = text.trim().trim_start_matches("jdbc:");
        let Some((_, rest)) = (text.split_once("://")).filter(|(scheme, _)| !scheme.contains('='))
        else {
            let settings = text
                .split(' ')
                .map(|setting| match setting.strip_prefix("sslmode=") {
                    Some(mode) => format!("sslmode={}", convert_ssl_mode(mode)),
                    None => setting.to_owned(),
                });
            return Self {
                url: settings.collect::<Vec<_>>().join(" "),
                search_path: None,
            };
        };
        // A password may contain an unescaped `?`.
        let (address, query) = (rest.rsplit_once('?'))
            .filter(|(address, query)| address.contains('/') || !query.contains('@'))
            .unwrap_or((rest, ""));
        let (mut parameters, mut search_path) = (Vec::new(), None);
        let has_ssl_mode = query.split('&').any(|pair| pair.starts_with("sslmode="));
        for pair in query.split('&') {
            let (name, encoded) = pair.split_once('=').unwrap_or((pair, "true"));
            let value = percent_decode_str(encoded).decode_utf8_lossy();
            match name {
                "schema" => search_path = Some(format!("\"{}\"", value.replace('"', "\"\""))),
                "currentSchema" | "search_path" => search_path = Some(value.into_owned()),
                "ssl" if has_ssl_mode => {}
                "sslmode" | "ssl" => {
                    parameters.push(format!("sslmode={}", convert_ssl_mode(&value)))
                }
                "sslrootcert" if value == "system" => {}
                _ if CLIENT_PARAMETERS
                    .split_ascii_whitespace()
                    .any(|known| known == name) =>
                {
                    parameters.push(format!("{name}={}", encoded.replace('@', "%40")));
                }
                _ => {}
            }
        }
        let separator = if parameters.is_empty() { "" } else { "?" };
        Self {
            url: format!("postgresql://{address}{separator}{}", parameters.join("&")),
            search_path,
        }
    }
}

/// The client has three modes, and always verifies the certificate under `require`.
fn convert_ssl_mode(mode: &str) -> &str {
    match mode {
        "verify-full" | "verify-ca" | "no-verify" | "true" | "1" => "require",
        "allow" => "prefer",
        "false" | "0" => "disable",
        other => other,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn converts_driver_specific_urls() {
        for (text, expected_url, expected_search_path) in [
            ("postgresql+psycopg://a@h/db", "postgresql://a@h/db", None),
            ("postgres://a:p?w@h/db", "postgresql://a:p?w@h/db", None),
            (
                "postgres://h/db?schema=Acme&pgbouncer=true",
                "postgresql://h/db",
                Some("\"Acme\""),
            ),
            (
                "jdbc:postgresql://h/db?user=a&ssl=true&currentSchema=a,b",
                "postgresql://h/db?user=a&sslmode=require",
                Some("a,b"),
            ),
            ("host=h sslmode=allow", "host=h sslmode=prefer", None),
        ] {
            let parsed = ConnectionUrl::parse(text);
            assert_eq!(parsed.url, expected_url);
            assert_eq!(parsed.search_path.as_deref(), expected_search_path);
            parsed.url.parse::<tokio_postgres::Config>().unwrap();
        }
    }
}
