//! The environment variables of `debuginfod-client-config(7)`.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fmt, io};

use ureq::http::{HeaderName, HeaderValue};

use crate::text::Text;

pub(super) struct Settings {
    /// For an answer to start, and for each 100 KiB of it.
    pub timeout: Option<Duration>,
    /// For a whole download.
    pub max_time: Option<Duration>,
    pub max_size: Option<u64>,
    pub retries: u64,
    pub headers: Vec<(HeaderName, HeaderValue)>,
}

impl Default for Settings {
    fn default() -> Self {
        let timeout = Some(Duration::from_secs(90));
        Self { timeout, max_time: None, max_size: None, retries: 2, headers: Vec::new() }
    }
}

impl Settings {
    pub fn from_env() -> io::Result<Self> {
        let default = Self::default();
        let limit = |number: u64| (number > 0).then_some(number);
        // More would overflow a deadline.
        let seconds = |number| limit(number).map(|n| Duration::from_secs(n.min(u32::MAX.into())));
        Ok(Self {
            timeout: number("DEBUGINFOD_TIMEOUT")?.map_or(default.timeout, seconds),
            max_time: number("DEBUGINFOD_MAXTIME")?.and_then(seconds),
            max_size: number("DEBUGINFOD_MAXSIZE")?.and_then(limit),
            retries: number("DEBUGINFOD_RETRY_LIMIT")?.unwrap_or(default.retries),
            headers: headers()?,
        })
    }
}

pub(super) fn urls() -> Vec<String> {
    let words = variable("DEBUGINFOD_URLS").unwrap_or_default();
    let mut urls = Vec::new();
    // Words such as `ima:enforcing` tell elfutils what to do about signatures.
    for word in words.to_string_lossy().split_whitespace().filter(|word| !word.starts_with("ima:"))
    {
        if !urls.iter().any(|url| url == word) {
            urls.push(word.to_owned());
        }
    }
    urls
}

pub(super) fn cache_path() -> io::Result<PathBuf> {
    let path = |name| variable(name).map(PathBuf::from);
    let home = path("HOME");
    let former = home.as_ref().map(|home| home.join(".debuginfod_client_cache"));
    let caches = path("XDG_CACHE_HOME").or(home.map(|home| home.join(".cache")));
    path("DEBUGINFOD_CACHE_PATH")
        .or(former.filter(|former| former.exists()))
        .or(caches.map(|caches| caches.join("debuginfod_client")))
        .ok_or_else(|| invalid("DEBUGINFOD_CACHE_PATH", "it must be set where HOME is not"))
}

fn headers() -> io::Result<Vec<(HeaderName, HeaderValue)>> {
    const NAME: &str = "DEBUGINFOD_HEADERS_FILE";
    let Some(path) = variable(NAME) else { return Ok(Vec::new()) };
    let fault = |cause: &dyn fmt::Display| {
        invalid(NAME, format_args!("{}: {cause}", Text::path(Path::new(&path))))
    };
    let header = |line: &str| {
        let (name, value) = line.split_once(':')?;
        Some((name.trim().parse().ok()?, value.trim().parse().ok()?))
    };
    let text = std::fs::read_to_string(&path).map_err(|error| fault(&error))?;
    let lines = text.lines().zip(1..).filter(|(line, _)| !line.trim().is_empty());
    // The line itself may hold a secret.
    lines
        .map(|(line, at)| header(line).ok_or_else(|| fault(&format!("line {at} is not a header"))))
        .collect()
}

/// A negative number counts as zero.
fn number(name: &str) -> io::Result<Option<u64>> {
    let Some(text) = variable(name) else { return Ok(None) };
    match text.to_string_lossy().trim().parse::<i64>() {
        Ok(number) => Ok(Some(number.try_into().unwrap_or(0))),
        Err(_) => {
            let text = Text(text.as_encoded_bytes());
            Err(invalid(name, format_args!("`{text}` is not a whole number")))
        }
    }
}

pub(super) fn variable(name: &str) -> Option<OsString> {
    std::env::var_os(name).filter(|value| !value.is_empty())
}

pub(super) fn invalid(subject: impl fmt::Display, cause: impl fmt::Display) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidInput, format!("{subject}: {cause}"))
}
