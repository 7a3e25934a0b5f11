//! Reads a URL as people write it. No message quotes it, since it may hold a password.

use std::env;

use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, utf8_percent_encode};
use sent_webhook::internal::wish_for_tls;
use sqlx::postgres::{PgConnectOptions, PgSslMode};
use url::{Url, form_urlencoded};

use crate::error::{Error, ErrorKind, Result};

const ENCODE_HINT: &str = "if the password has any of @ / ? # %, write them as %40 %2F %3F %23 %25";

const DELIMITERS: &AsciiSet = &CONTROLS.add(b'@').add(b'/').add(b'?').add(b'#');

/// The query parameters that sqlx reads.
const PARAMETERS: [&str; 18] = [
    "application_name",
    "dbname",
    "host",
    "hostaddr",
    "options",
    "password",
    "port",
    "ssl-ca",
    "ssl-cert",
    "ssl-key",
    "ssl-mode",
    "ssl-root-cert",
    "sslcert",
    "sslkey",
    "sslmode",
    "sslrootcert",
    "statement-cache-capacity",
    "user",
];

pub(super) struct Parsed {
    pub(super) options: PgConnectOptions,
    pub(super) caches_statements: bool,
    pub(super) max_connections: Option<u32>,
    /// What was read as the host or the database may be part of the password.
    is_ambiguous: bool,
}

impl Parsed {
    pub(super) fn explain(&self, error: Error) -> Error {
        if self.is_ambiguous {
            invalid("cannot connect, and the database's name has an @")
        } else {
            error
        }
    }
}

pub(super) fn parse(text: &str) -> Result<Parsed> {
    let rest = text.split_once("://").map(|(_, rest)| rest);
    let rest = rest.ok_or_else(|| invalid("a PostgreSQL URL starts with `postgres://`"))?;
    let (credentials, location) = split_credentials(rest);
    let (user, password) = credentials.split_once(':').unwrap_or((credentials, ""));
    let (address, path) = location.split_at(location.find(['/', '?']).unwrap_or(location.len()));
    if address.contains(',') {
        let message = "the URL names several hosts: give one address that follows the primary";
        return Err(Error::new(ErrorKind::InvalidUrl, message));
    }

    // As parameters these need no host beside them, which a socket's URL lacks.
    let mut parameters = form_urlencoded::Serializer::new(String::new());
    let port = address.strip_prefix(':').unwrap_or_default();
    for (name, value) in [("user", user), ("password", password), ("port", port)] {
        if !value.is_empty() {
            parameters.append_pair(name, &percent_decode_str(value).decode_utf8_lossy());
        }
    }
    let address = if address.starts_with(':') {
        ""
    } else {
        address
    };
    let (database, query) = path.split_once('?').unwrap_or((path, ""));
    let mut caches_statements = true;
    let mut max_connections = None;
    let mut wish = None;
    let mut has_mode = false;
    for (name, value) in form_urlencoded::parse(query.as_bytes()) {
        if ["sslmode", "ssl-mode"].contains(&&*name) {
            has_mode = true;
        } else if name != "password"
            && let Some(name) = wish_for_tls(&name, &value)
        {
            wish = Some(format!("the parameter `{name}` of the database URL"));
        }
        if name.replace('_', "-") == "max-connections" {
            let number = value.parse().ok().filter(|&number| number >= 2);
            let message = "max-connections in the database URL must be a number, and at least 2";
            max_connections = Some(number.ok_or(Error::new(ErrorKind::InvalidUrl, message))?);
        } else if is_parameter(&name) {
            caches_statements &= !(name == "statement-cache-capacity" && value == "0");
            parameters.append_pair(&name, &value);
        } else {
            // sqlx would log it, and it can be a password or the rest of one.
            tracing::warn!("ignored a parameter of the database URL that is not supported");
        }
    }

    let database = format!(
        "/{}",
        utf8_percent_encode(database.trim_start_matches('/'), DELIMITERS)
    );
    let url = Url::parse(&format!(
        "postgres://{address}{database}?{}",
        parameters.finish()
    ))
    .map_err(|error| invalid(&format!("cannot read the database URL: {error}")))?;
    let options: PgConnectOptions = url.as_str().parse().map_err(|_: sqlx::Error| {
        invalid("the database URL has a bad value for port, hostaddr, sslmode or statement-cache-capacity")
    })?;
    let may_be_clear = match options.get_ssl_mode() {
        PgSslMode::Allow | PgSslMode::Prefer => true,
        PgSslMode::Disable => !has_mode,
        _ => false,
    };
    if !has_mode {
        wish = wish.or_else(wish_in_environment);
    }
    if let Some(wish) = wish.filter(|_| may_be_clear) {
        let message = format!(
            "{wish} does not make TLS a must, so it could connect in the clear: \
             add sslmode=verify-full or sslmode=require"
        );
        return Err(Error::new(ErrorKind::InvalidUrl, message));
    }
    Ok(Parsed {
        options,
        caches_statements,
        max_connections,
        is_ambiguous: rest.contains(':') && database.contains("%40") && path.contains('@'),
    })
}

/// sqlx passes over a `PGSSLMODE` that it cannot read, and over the others altogether.
fn wish_in_environment() -> Option<String> {
    let is_wish = |name: &&str| {
        env::var(name).is_ok_and(|value| !value.is_empty() && wish_for_tls(name, &value).is_some())
    };
    let names = ["PGSSLMODE", "PGREQUIRESSL", "PGCHANNELBINDING"];
    names
        .into_iter()
        .find(is_wish)
        .map(|name| format!("the value of {name}"))
}

/// Splits at the `@` that ends the password, though the password may have delimiters of its own.
fn split_credentials(rest: &str) -> (&str, &str) {
    let authority = &rest[..rest.find(['/', '?', '#']).unwrap_or(rest.len())];
    let in_parameter = |at: usize| {
        let before = rest[..at].rsplit_once(['?', '&']);
        let name = before.and_then(|(_, pair)| pair.split_once('='));
        name.is_some_and(|(name, _)| is_parameter(name))
    };
    // With no port or database after it, an `@` beyond the authority may be in a database's name.
    let ends_password = |&at: &usize| {
        let port = authority
            .rsplit_once(':')
            .filter(|_| !authority.contains('@'));
        let has_bad_port = port.is_some_and(|(_, port)| port.parse::<u16>().is_err());
        let starts_address = rest[at..].contains(['/', ':']) || has_bad_port;
        at < authority.len() || (authority.contains(':') && starts_address && !in_parameter(at))
    };
    let at = rest
        .rmatch_indices('@')
        .map(|(at, _)| at)
        .find(ends_password);
    at.map_or(("", rest), |at| (&rest[..at], &rest[at + 1..]))
}

fn is_parameter(name: &str) -> bool {
    PARAMETERS.contains(&name) || name.starts_with("options[")
}

fn invalid(problem: &str) -> Error {
    Error::new(ErrorKind::InvalidUrl, format!("{problem} ({ENCODE_HINT})"))
}

#[cfg(test)]
mod tests {
    use sqlx::ConnectOptions;

    use super::*;

    #[test]
    fn a_password_may_hold_any_delimiter() {
        for password in [
            "a/b", "a#b", "a?b", "a@b/c", "12/x", "a:b@c", "a b+c&d", "100%", "é",
        ] {
            for location in ["db:5433/app", "db:5433/app?application_name=a@b/c"] {
                let options = parse(&format!("postgres://me:{password}@{location}"))
                    .unwrap()
                    .options;
                let place = (
                    options.get_host(),
                    options.get_port(),
                    options.get_database(),
                );
                assert_eq!(place, ("db", 5433, Some("app")), "{password}");
                let url = options.to_url_lossy();
                let read = percent_decode_str(url.password().unwrap()).decode_utf8_lossy();
                assert_eq!((options.get_username(), &*read), ("me", password));
            }
        }
    }

    #[test]
    fn other_forms_keep_their_meaning() {
        let options = |url| parse(url).unwrap().options;
        let socket = options("postgres://app@:5433/db?host=/run/postgresql");
        assert_eq!(
            socket.get_socket().unwrap().to_str(),
            Some("/run/postgresql")
        );
        assert_eq!((socket.get_username(), socket.get_port()), ("app", 5433));
        assert_eq!(options("postgres://h:1/db?user=a@b").get_username(), "a@b");
        assert_eq!(
            options("postgres://a%40b:c@h/d%2Fe").get_database(),
            Some("d/e")
        );
        assert_eq!(options("postgres://me:a/b@h").get_host(), "h");

        let either = parse("postgres://me:a@h/my@db").unwrap();
        assert_eq!(either.options.get_database(), Some("my@db"));
        let shown = either.explain(Error::new(ErrorKind::Database, "no my@db"));
        assert!(!shown.to_string().contains("my@db"));
    }
}
