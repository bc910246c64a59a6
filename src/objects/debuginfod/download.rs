//! One request to one server, which may be slow, endless or wrong.

use std::fmt;
use std::fs::File;
use std::io::{self, Read, Write};
use std::path::Path;
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use object::read::elf::{FileHeader, ProgramHeader, SectionHeader};
use object::{LittleEndian as Le, ReadCache};
use ureq::http::{StatusCode, Uri};
use ureq::tls::{Certificate, RootCerts, TlsConfig};
use ureq::{Agent, Proxy};

use super::cache::{Draft, Entry};
use super::settings::{self, Settings};
use crate::elf::Header;
use crate::objects::sharing::get_or_build;
use crate::text::Text;

/// This much must come within each time-out.
const MIN_PROGRESS: u64 = 100 << 10;
/// Unless the user sets a limit, a file may be this large,
const MAX_SIZE: u64 = 16 << 30;
/// and go on for this long after all that its headers describe.
const MAX_TRAILER: u64 = 16 << 20;

pub(super) struct Server {
    /// With a scheme, and without a final slash.
    url: String,
    agent: OnceLock<Agent>,
}

/// Why a download gave no file, by what is to be done about it.
pub(super) enum Fault {
    /// The server says that it does not have the file.
    Missing,
    /// Ask another server for this file.
    Refused(String),
    /// Likewise, after some retries.
    Busy(String),
    /// Leave this server alone.
    Hopeless(String),
    /// Likewise, after some retries.
    Broken(String),
    Cache(io::Error),
}

impl From<ureq::Error> for Fault {
    fn from(error: ureq::Error) -> Self {
        match error {
            ureq::Error::StatusCode(404) => Self::Missing,
            ureq::Error::StatusCode(code) => {
                let reason = StatusCode::from_u16(code).ok().and_then(|it| it.canonical_reason());
                let cause = format!("HTTP status {code} ({})", reason.unwrap_or("unknown"));
                if code >= 500 { Self::Busy(cause) } else { Self::Refused(cause) }
            }
            ureq::Error::Timeout(ureq::Timeout::Global) => {
                Self::Refused("it takes longer than DEBUGINFOD_MAXTIME".into())
            }
            ureq::Error::Timeout(_) => too_slow(),
            ureq::Error::Io(error) => Self::Broken(error.to_string()),
            error => Self::Hopeless(error.to_string()),
        }
    }
}

fn too_slow() -> Fault {
    Fault::Hopeless("timed out: it sent less than 100 KiB within DEBUGINFOD_TIMEOUT".into())
}

impl Server {
    pub fn new(url: &str) -> io::Result<Self> {
        let (scheme, rest) = url.split_once("://").unwrap_or(("http", url));
        let scheme = scheme.to_ascii_lowercase();
        let url = format!("{scheme}://{}", rest.trim_end_matches('/'));
        let server = Self { url, agent: OnceLock::new() };
        let has_host = || server.url.parse().is_ok_and(|url: Uri| url.host().is_some());
        match &*scheme {
            "file" => Ok(server),
            "http" | "https" if has_host() => Ok(server),
            _ => Err(settings::invalid(
                Text(server.to_string().as_bytes()),
                "not an http, https or file URL",
            )),
        }
    }

    /// Puts the file into the cache if all of it comes, and it is the right one.
    pub fn download(
        &self,
        entry: &Entry<'_>,
        settings: &Settings,
        progress: &dyn Fn(u64, Option<u64>),
    ) -> Result<(), Fault> {
        let (mut body, total) = self.request(&entry.resource(), settings)?;
        let mut draft = entry.draft().map_err(Fault::Cache)?;
        receive(&mut body, total, &mut draft, settings, progress)?;
        entry.check(&draft.path).map_err(Fault::Refused)?;
        entry.keep(draft).map_err(Fault::Cache)
    }

    /// The answer's body, and the size that it is said to have.
    fn request(
        &self,
        resource: &str,
        settings: &Settings,
    ) -> Result<(Box<dyn Read>, Option<u64>), Fault> {
        let url = format!("{}/{resource}", self.url);
        if let Some(path) = url.strip_prefix("file://") {
            return match File::open(path) {
                Ok(file) => Ok((Box::new(file), None)),
                Err(error) if error.kind() == io::ErrorKind::NotFound => Err(Fault::Missing),
                Err(error) => Err(Fault::Refused(error.to_string())),
            };
        }
        let mut request = get_or_build(&self.agent, || self.new_agent(settings)).get(url);
        for (name, value) in &settings.headers {
            request = request.header(name, value);
        }
        if let Some(size) = settings.max_size {
            request = request.header("X-DEBUGINFOD-MAXSIZE", size);
        }
        let body = request.call()?.into_body();
        let total = body.content_length();
        Ok((Box::new(body.into_reader()), total))
    }

    fn new_agent(&self, settings: &Settings) -> Agent {
        let roots = rustls_native_certs::load_native_certs().certs;
        let roots = roots.iter().map(|root| Certificate::from_der(root).to_owned());
        // The provider that rustls prefers, AWS-LC, is a much larger build.
        #[allow(deprecated)]
        let provider = rustls::crypto::ring::default_provider();
        let tls = TlsConfig::builder()
            .root_certs(RootCerts::from(roots))
            .unversioned_rustls_crypto_provider(Arc::new(provider));
        let is_https = self.url.starts_with("https:");
        // ureq would use one scheme's proxy for the other too, which curl does not.
        let has_proxy =
            [if is_https { "https_proxy" } else { "http_proxy" }, "all_proxy"].iter().any(|name| {
                settings::variable(name).or(settings::variable(&name.to_uppercase())).is_some()
            });
        Agent::config_builder()
            .user_agent(concat!("unwind-cursor/", env!("CARGO_PKG_VERSION")))
            .tls_config(tls.build())
            .https_only(is_https)
            .proxy(Proxy::try_from_env().filter(|_| has_proxy))
            // The host program may close descriptors that it does not know, or fork.
            .max_idle_connections(0)
            .timeout_resolve(settings.timeout)
            .timeout_connect(settings.timeout)
            .timeout_send_request(settings.timeout)
            .timeout_recv_response(settings.timeout)
            .timeout_per_read(settings.timeout)
            .timeout_global(settings.max_time)
            .build()
            .new_agent()
    }
}

/// Without the user and the password.
impl fmt::Display for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.url.split_once("://").zip(self.url.rsplit_once('@')) {
            Some(((scheme, _), (_, rest))) if scheme != "file" => write!(f, "{scheme}://{rest}"),
            _ => f.write_str(&self.url),
        }
    }
}

fn receive(
    body: &mut dyn Read,
    total: Option<u64>,
    draft: &mut Draft,
    settings: &Settings,
    progress: &dyn Fn(u64, Option<u64>),
) -> Result<(), Fault> {
    let max_size = settings.max_size.unwrap_or(MAX_SIZE);
    let (mut buffer, mut received) = (vec![0; 64 << 10], 0);
    let (mut lap_start, mut lap_goal) = (Instant::now(), MIN_PROGRESS);
    let mut plausible_size = settings.max_size.unwrap_or(MAX_TRAILER);
    loop {
        if received.max(total.unwrap_or(0)) > max_size {
            let cause = format!("it is larger than {max_size} bytes (DEBUGINFOD_MAXSIZE)");
            return Err(Fault::Refused(cause));
        }
        if received > plausible_size {
            let size = described_size(&draft.path);
            let size = size.ok_or_else(|| Fault::Refused("not an ELF file".into()))?;
            plausible_size = size.saturating_add(MAX_TRAILER);
            if received > plausible_size {
                return Err(Fault::Refused("it goes on past the end of its ELF file".into()));
            }
        }
        let count = match body.read(&mut buffer) {
            Ok(0) => return Ok(()),
            Ok(count) => count,
            Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
            Err(error) => return Err(ureq::Error::from(error).into()),
        };
        draft.file.write_all(&buffer[..count]).map_err(Fault::Cache)?;
        received += count as u64;
        progress(received, total);
        if received >= lap_goal {
            (lap_start, lap_goal) = (Instant::now(), received + MIN_PROGRESS);
        } else if settings.timeout.is_some_and(|timeout| lap_start.elapsed() > timeout) {
            return Err(too_slow());
        }
    }
}

/// Where an ELF file ends, by those of its headers that have come so far.
fn described_size(path: &Path) -> Option<u64> {
    let file = &ReadCache::new(File::open(path).ok()?);
    let header = Header::parse(file).ok()?;
    let sections = header.section_headers(Le, file).unwrap_or_default();
    let segments = header.program_headers(Le, file).unwrap_or_default();
    let parts = sections.iter().filter_map(|section| section.file_range(Le));
    let parts = parts.chain(segments.iter().map(|segment| segment.file_range(Le)));
    let ends = parts.map(|(offset, len)| offset.saturating_add(len));
    ends.chain([header.e_shoff(Le), header.e_phoff(Le)]).max()
}
