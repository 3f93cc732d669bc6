//! AMQP URLs, parsed once so that every backend reads them alike.

use std::str::FromStr;
use std::time::Duration;

use percent_encoding::percent_decode_str;
use url::Url;

use super::tls::NOT_BUILT_IN;
use super::{Endpoint, Tls};
use crate::Error;
use crate::amqp::check_name;

const ESCAPES: &str = "write # / ? @ % in a user name or password as %23 %2F %3F %40 %25";

/// Parses `amqp://user:password@host:port/vhost?heartbeat=10&connection_name=shop`.
///
/// The user and password default to `guest` and the port to 5672, or to 5671 for `amqps://`. No
/// path, or `/` alone, is the virtual host `/`. An error never quotes the URL, since any part of
/// a malformed one may be the password.
impl FromStr for Endpoint {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        parse(text.trim()).map_err(|problem| Error::setting("url", problem))
    }
}

fn parse(text: &str) -> Result<Endpoint, String> {
    if !text.contains("://") {
        return Err("it must start with amqp://, as in amqp://localhost".into());
    }
    let url = Url::parse(text).map_err(|error| format!("{error}; {ESCAPES}"))?;
    let (tls, default_port) = match url.scheme() {
        "amqp" => (None, 5672),
        "amqps" if cfg!(feature = "tls") => (Some(Tls::default()), 5671),
        "amqps" => return Err(NOT_BUILT_IN.into()),
        _ => return Err("it must start with amqp:// or amqps://".into()),
    };
    // An unescaped / ? or # ends the authority early, and the user name is taken for the host.
    let after_host = url.path().contains('@') || url.query().is_some_and(|q| q.contains('@'));
    if after_host || url.fragment().is_some() {
        return Err(format!("it has an @ or a # after the host; {ESCAPES}"));
    }
    let host = url.host_str().filter(|host| !host.is_empty()).ok_or("it names no host")?;
    let vhost = match url.path().trim_start_matches('/') {
        "" => "/".into(),
        path if path.contains('/') => return Err("write / in a virtual host as %2F".into()),
        path => decode("virtual host", path)?,
    };
    check_name("virtual host", &vhost)?;
    let mut endpoint = Endpoint {
        host: host.into(),
        port: url.port().unwrap_or(default_port),
        vhost,
        username: match url.username() {
            "" => "guest".into(),
            name => decode("user name", name)?,
        },
        password: decode("password", url.password().unwrap_or("guest"))?.into(),
        lifetime: None,
        credential_source: None,
        external_login: false,
        tls,
        connect_timeout: Duration::from_secs(5),
        heartbeat: 10,
        connection_name: "leveret".into(),
    };
    for (key, value) in url.query_pairs() {
        match &*key {
            "heartbeat" => {
                // Below 2, one client floods the broker and neither turns heartbeats off.
                let seconds = value.parse().ok().filter(|seconds| *seconds >= 2);
                endpoint.heartbeat = seconds.ok_or("heartbeat must be from 2 to 65535 seconds")?;
            }
            "connection_name" => endpoint.connection_name = value.into(),
            _ => return Err("the only options after ? are heartbeat and connection_name".into()),
        }
    }
    Ok(endpoint)
}

fn decode(what: &str, text: &str) -> Result<String, String> {
    let decoded = percent_decode_str(text).decode_utf8();
    decoded.map(Into::into).map_err(|_| format!("the {what} is not UTF-8 once decoded; {ESCAPES}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fills_in_defaults() {
        for url in ["amqp://localhost", "amqp://localhost/", " amqp://localhost:5672/%2f\n"] {
            let endpoint = Endpoint::from_str(url).unwrap();
            assert_eq!(endpoint.to_string(), r#"localhost:5672 (user "guest", vhost "/")"#);
            assert_eq!((endpoint.password(), endpoint.heartbeat), ("guest", 10));
        }
    }

    #[test]
    fn amqps_is_tls_or_names_the_feature() {
        match parse("amqps://localhost") {
            Ok(endpoint) => assert!(endpoint.tls.is_some() && endpoint.port == 5671),
            Err(problem) => assert!(!cfg!(feature = "tls") && problem.contains("feature `tls`")),
        }
    }

    #[test]
    fn decodes_every_part() {
        let endpoint = parse("amqp://a%40b:%23$%40%2F%25@[::1]:1/x%2Fy?heartbeat=5").unwrap();
        assert_eq!(endpoint.to_string(), r#"[::1]:1 (user "a@b", vhost "x/y")"#);
        assert_eq!((endpoint.password(), endpoint.heartbeat), ("#$@/%", 5));
    }

    #[test]
    fn never_shows_the_password() {
        assert!(!format!("{:?}", parse("amqp://app:s3cret@host")).contains("s3cret"));
        for url in [
            "app:s3cret@host",
            "http://app:s3cret@host",
            "amqp://app:s3cret",
            "amqp://app:s3cret#x@host",
            "amqp://app:12#s3cret@host",
            "amqp://app:12/s3cret@host",
            "amqp://app:12?s3cret@host",
            "amqp://app:s3cret@host:port",
            "amqp://app:s3cret@host/a/b",
            "amqp://app:s3cret%ff@host",
            "amqp://app:s3cret@host?heartbeat=1",
            "amqp://host?password=s3cret",
            "amqp://",
        ] {
            let error = Endpoint::from_str(url).expect_err(url);
            assert!(error.to_string().contains("`url`"), "{error}");
            assert!(!format!("{error} {error:?}").contains("s3cret"), "{error}");
        }
    }
}
