//! PostgreSQL: one transaction per call, rolled back unless the call commits.

mod connection_url;
mod psql;
mod statement;

use std::error::Error;
use std::sync::{Arc, LazyLock, Mutex};

use bytes::BytesMut;
use futures_util::TryStreamExt;
use futures_util::future::BoxFuture;
use http::HeaderMap;
use regex::Regex;
use serde_json::Value;
use tokio::task::JoinSet;
use tokio_postgres::config::SslMode;
use tokio_postgres::types::{Format, FromSql, IsNull, ToSql, Type, to_sql_checked};
use tokio_postgres::{AsyncMessage, Client, Config, Row};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::attempt::AttemptContext;
use super::body_reader::BodyReader;
use super::call::TransportCall;
use super::classify::Classification;
use super::connection_pool::ConnectionPool;
use super::mutex::lock;
use super::protocol::{Transport, TransportCapabilities};
use super::render::RequestRenderer;
use super::response::AttemptResponse;
use super::state::{CloseRequest, TransportState};
use super::tls::classify_connection_error;
use crate::history::{RedactedRequest, ResponseClass, ResponsePart, TransportError};
use crate::scenario::{Fields, RenderContext, SqlAction};

use connection_url::ConnectionUrl;
use statement::Statement;

/// The limit on the total size of the notices that one call raises.
const MAX_NOTICE_BYTES: usize = 1 << 20;
const MAX_IDLE_CONNECTIONS: usize = 24;

impl Transport for SqlAction {
    fn get_capabilities(&self) -> TransportCapabilities {
        TransportCapabilities::default()
    }

    /// No override applies to SQL.
    fn prepare(&self, _: &mut RequestRenderer<'_>, _: &HeaderMap) -> Result<(), TransportError> {
        Ok(())
    }

    fn send<'a>(
        &'a self,
        attempt: &'a AttemptContext<'_>,
    ) -> BoxFuture<'a, Result<AttemptResponse, TransportError>> {
        Box::pin(run_sql(attempt, self))
    }

    fn redact(
        &self,
        renderer: &mut RequestRenderer<'_>,
        _: HeaderMap,
        call: TransportCall<'_>,
    ) -> Result<RedactedRequest, TransportError> {
        Ok(psql::format_statements(
            &render_statements(self, renderer.context)?,
            call.commits,
        ))
    }
}

struct DatabasePool(ConnectionPool<DatabaseConnection>);

impl Default for DatabasePool {
    fn default() -> Self {
        Self(ConnectionPool::new(MAX_IDLE_CONNECTIONS))
    }
}

impl TransportState for DatabasePool {
    fn close(&self, identity_id: u64) -> BoxFuture<'_, Vec<CloseRequest>> {
        self.0.close_connections(identity_id);
        Box::pin(async { Vec::new() })
    }
}

struct DatabaseConnection {
    client: Client,
    notices: Arc<Mutex<String>>,
    /// Dropping it closes the socket.
    _driver: JoinSet<()>,
}

enum QueryError {
    Database(tokio_postgres::Error),
    Fault(TransportError),
}

impl From<tokio_postgres::Error> for QueryError {
    fn from(error: tokio_postgres::Error) -> Self {
        Self::Database(error)
    }
}

impl From<TransportError> for QueryError {
    fn from(fault: TransportError) -> Self {
        Self::Fault(fault)
    }
}

/// The statements of `setup`, then the query.
fn render_statements(
    sql: &SqlAction,
    context: RenderContext<'_>,
) -> Result<Vec<Statement>, TransportError> {
    let mut statements = Vec::new();
    for template in sql.setup.iter().chain([&sql.query]) {
        statements.extend(Statement::parse_all(template, context)?);
    }
    Ok(statements)
}

async fn run_sql(
    attempt: &AttemptContext<'_>,
    sql: &SqlAction,
) -> Result<AttemptResponse, TransportError> {
    let (shared, identity_id) = (attempt.shared, attempt.identity.id);
    let ConnectionUrl { url, search_path } =
        ConnectionUrl::parse(&sql.url.render_text(attempt.context)?);
    let mut statements = render_statements(sql, attempt.context)?;
    if let Some(search_path) = search_path {
        let text = "SELECT set_config('search_path', $1, true)".into();
        let values = vec![Some(search_path)];
        statements.insert(0, Statement { text, values });
    }
    let pool = shared.states.get_or_default::<DatabasePool>();
    let mut connection_slot = (pool.0)
        .take_connection(identity_id, &url)
        .filter(|idle| !idle.client.is_closed());
    let mut reader = BodyReader::new(shared);
    let work = async {
        let connection = match &connection_slot {
            Some(connection) => connection,
            None => connection_slot.insert(open_connection(attempt, &url).await?),
        };
        run_transaction(attempt, &connection.client, &statements, &mut reader).await
    };
    let result = (tokio::time::timeout(attempt.timeout(), work).await)
        .unwrap_or(Err(TransportError::Timeout.into()));
    let mut messages = (connection_slot.as_ref()).map_or_else(String::new, |connection_slot| {
        std::mem::take(&mut lock(&connection_slot.notices))
    });
    if messages.len() > MAX_NOTICE_BYTES {
        reader.record_failure(TransportError::TooLarge);
    }
    let (outcome, code) = match result {
        Ok(()) => (ResponseClass::Success, None),
        Err(QueryError::Fault(fault)) => (ResponseClass::Failed(fault), None),
        Err(QueryError::Database(error)) => match error.as_db_error() {
            Some(error) => {
                messages += &format!("{error} {}", error.where_().unwrap_or_default());
                classify_sqlstate(error.code().code())
            }
            None if connection_slot.is_none() => (
                ResponseClass::Failed(classify_connection_error(&error, TransportError::Connect)),
                None,
            ),
            None => (ResponseClass::Failed(TransportError::Truncated), None),
        },
    };
    let mut response = reader.finish(outcome, "application/json", attempt.parse_options);
    response.code = code.map(Into::into);
    response.add_scan_result(
        shared.scanner.scan_bytes(messages.as_bytes()),
        ResponsePart::Body,
    );
    if let Some(connection) =
        connection_slot.filter(|_| !matches!(response.outcome, ResponseClass::Failed(_)))
    {
        pool.0.put_connection(identity_id, &url, connection);
    }
    Ok(response)
}

async fn open_connection(
    attempt: &AttemptContext<'_>,
    url: &str,
) -> Result<DatabaseConnection, QueryError> {
    let mut config: Config = url.parse().map_err(|_| {
        TransportError::Unsendable(
            "`sql.url` does not parse: give certificates under `tls`, not in the URL".into(),
        )
    })?;
    config.application_name(format!("scopeleak {}", attempt.shared.run_id));
    let (shared, mode) = (attempt.shared, config.get_ssl_mode());
    let tls = MakeRustlsConnect::new(match mode {
        SslMode::Disable => shared.tls.create_unused_config()?,
        _ => shared
            .tls
            .create_config(&shared.scenario.network, Some(attempt.context))?,
    });
    let (client, mut socket) = match config.connect(tls.clone()).await {
        Err(error)
            if mode == SslMode::Prefer
                && classify_connection_error(&error, TransportError::Connect)
                    == TransportError::Tls =>
        {
            config.ssl_mode(SslMode::Disable).connect(tls).await?
        }
        connected => connected?,
    };
    let (notices, mut driver) = (Arc::<Mutex<String>>::default(), JoinSet::new());
    let received_notices = notices.clone();
    driver.spawn(async move {
        while let Some(Ok(message)) = std::future::poll_fn(|task| socket.poll_message(task)).await {
            if let (AsyncMessage::Notice(notice), mut received_notices) =
                (message, lock(&received_notices))
                && received_notices.len() <= MAX_NOTICE_BYTES
            {
                *received_notices += &format!("{notice}\n");
            }
        }
    });
    Ok(DatabaseConnection {
        client,
        notices,
        _driver: driver,
    })
}

async fn run_transaction(
    attempt: &AttemptContext<'_>,
    client: &Client,
    statements: &[Statement],
    reader: &mut BodyReader<'_>,
) -> Result<(), QueryError> {
    let timeout_ms = attempt.timeout().as_millis().min(i32::MAX as u128);
    client
        .batch_execute(&format!(
            "BEGIN; SET LOCAL statement_timeout = {timeout_ms}"
        ))
        .await?;
    let work = async {
        let Some((query, setup)) = statements.split_last() else {
            return Ok(());
        };
        for statement in setup {
            if statement.values.is_empty() {
                client.batch_execute(&statement.text).await?;
            } else {
                let rows = client
                    .query_typed_raw(&statement.text, build_parameters(statement))
                    .await?;
                rows.try_for_each(|_| async { Ok(()) }).await?;
            }
        }
        run_query(client, query, reader).await
    };
    let result = work.await;
    match result {
        // The remaining rows are not needed, and the connection will be closed.
        Err(QueryError::Fault(_)) => {}
        Ok(()) if attempt.call.commits => {
            client
                .batch_execute("COMMIT; RESET ALL; RESET ROLE")
                .await?
        }
        _ => client.batch_execute("ROLLBACK").await?,
    }
    result
}

/// The server converts the rows to JSON where it can, because only it knows every column type.
async fn run_query(
    client: &Client,
    query: &Statement,
    reader: &mut BodyReader<'_>,
) -> Result<(), QueryError> {
    static RETURNS_ROWS: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"(?i)^\W*(?:select|with|values|table)\b|\breturning\b")
            .expect("a valid pattern")
    });
    if RETURNS_ROWS.is_match(&query.text) {
        client.batch_execute("SAVEPOINT scopeleak").await?;
        let wrapped = format!(
            "WITH scopeleak_rows AS ({}\n) SELECT row_to_json(scopeleak_rows)::text FROM scopeleak_rows",
            query.text
        );
        match fetch_rows(client, &wrapped, query, reader, |row| {
            row.try_get(0).unwrap_or_default()
        })
        .await
        {
            // Not every statement is allowed inside `WITH`.
            Err(QueryError::Database(error))
                if error
                    .code()
                    .is_some_and(|state| matches!(state.code(), "0A000" | "42601")) =>
            {
                client.batch_execute("ROLLBACK TO scopeleak").await?;
            }
            result => return result,
        }
    }
    let format_row = |row: &Row| {
        let columns = row.columns().iter().enumerate();
        let cell = |index| {
            row.try_get::<_, ColumnValue>(index)
                .map_or(Value::Null, |cell| cell.0)
        };
        let fields: Fields = columns
            .map(|(index, column)| (column.name().into(), cell(index)))
            .collect();
        Value::Object(fields).to_string()
    };
    fetch_rows(client, &query.text, query, reader, format_row).await
}

/// Feeds the rows to `reader` as one JSON array.
async fn fetch_rows(
    client: &Client,
    text: &str,
    statement: &Statement,
    reader: &mut BodyReader<'_>,
    format_row: impl Fn(&Row) -> String,
) -> Result<(), QueryError> {
    let mut rows = std::pin::pin!(
        client
            .query_typed_raw(text, build_parameters(statement))
            .await?
    );
    let mut is_empty = true;
    while let Some(row) = rows.try_next().await? {
        reader
            .feed_bytes(if is_empty { b"[" } else { b"," })
            .await?;
        reader.feed_bytes(format_row(&row).as_bytes()).await?;
        is_empty = false;
    }
    Ok(reader
        .feed_bytes(if is_empty { b"[]" } else { b"]" })
        .await?)
}

fn build_parameters(statement: &Statement) -> Vec<(TextParameter, Type)> {
    let values = statement.values.iter();
    values
        .map(|value| (TextParameter(value.clone()), Type::UNKNOWN))
        .collect()
}

/// A parameter in text format, whose type the server infers.
#[derive(Debug)]
struct TextParameter(Option<String>);

type ConversionResult<T> = Result<T, Box<dyn Error + Sync + Send>>;

impl ToSql for TextParameter {
    fn to_sql(&self, _: &Type, out: &mut BytesMut) -> ConversionResult<IsNull> {
        let Some(text) = &self.0 else {
            return Ok(IsNull::Yes);
        };
        out.extend_from_slice(text.as_bytes());
        Ok(IsNull::No)
    }

    fn accepts(_: &Type) -> bool {
        true
    }

    fn encode_format(&self, _: &Type) -> Format {
        Format::Text
    }

    to_sql_checked!();
}

/// A column of any type. The binary format of a textual type contains the text unchanged.
struct ColumnValue(Value);

impl FromSql<'_> for ColumnValue {
    fn from_sql(kind: &Type, bytes: &[u8]) -> ConversionResult<Self> {
        Ok(Self(match *kind {
            Type::INT4 => i32::from_sql(kind, bytes)?.into(),
            Type::INT8 => i64::from_sql(kind, bytes)?.into(),
            Type::UUID => uuid::Uuid::from_slice(bytes)?.to_string().into(),
            Type::BYTEA => const_hex::encode(bytes).into(),
            _ => String::from_utf8_lossy(bytes).into(),
        }))
    }

    fn accepts(_: &Type) -> bool {
        true
    }
}

fn classify_sqlstate(state: &str) -> Classification {
    let (outcome, name) = match (state.get(..2).unwrap_or_default(), state) {
        (_, "42501") => (ResponseClass::Refused, "insufficient_privilege"),
        (_, "42P01" | "42704" | "3F000") => (ResponseClass::Refused, "undefined_object"),
        (_, "P0001" | "P0002") => (ResponseClass::Refused, "raise_exception"),
        ("22", _) => (ResponseClass::Refused, "data_exception"),
        ("23" | "44", _) => (ResponseClass::Refused, "constraint_violation"),
        ("28", _) => (
            ResponseClass::Failed(TransportError::LoginRefused),
            "invalid_authorization",
        ),
        ("40" | "53", _) | (_, "55P03") => {
            (ResponseClass::Failed(TransportError::Throttled), "busy")
        }
        (_, "57014") => (
            ResponseClass::Failed(TransportError::Timeout),
            "query_canceled",
        ),
        ("08" | "57" | "3D", _) => (
            ResponseClass::Failed(TransportError::Connect),
            "connection_exception",
        ),
        (_, "42P18" | "42725") => (ResponseClass::ServerError, "indeterminate_datatype"),
        ("42", _) => (ResponseClass::ServerError, "syntax_error_or_unknown_name"),
        _ => (ResponseClass::ServerError, "internal_error"),
    };
    (outcome, Some(name))
}
