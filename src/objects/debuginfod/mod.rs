//! Files from debuginfod servers, by build ID.

mod cache;
mod download;
mod settings;

use std::collections::HashMap;
use std::hash::{Hash, Hasher};
use std::panic::AssertUnwindSafe;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{fmt, io};

use super::artifact::Artifact;
use super::file::ElfFile;
use super::sharing::ForkSafeMutex;
use crate::text::Text;
use cache::{Cache, Entry};
use download::{Fault, Server};
use settings::Settings;

/// For this long, a client does not repeat what has failed.
const PAUSE: Duration = Duration::from_secs(600);

/// A client of debuginfod servers, for [`SearchPaths::debuginfod`](super::SearchPaths::debuginfod).
/// It shares the cache of elfutils' client, and is cheap to clone. Not signal-safe.
///
/// ```no_run
/// use unwind_cursor::symbolize::{Debuginfod, SearchPaths, Symbolizer};
///
/// let mut search = SearchPaths::new();
/// if let Some(client) = Debuginfod::from_env()? {
///     search = search.debuginfod(client);
/// }
/// let symbolizer = Symbolizer::with_search_paths(search);
/// # Ok::<(), std::io::Error>(())
/// ```
#[derive(Clone)]
#[must_use]
pub struct Debuginfod {
    client: Arc<AssertUnwindSafe<Client>>,
    observer: Arc<AssertUnwindSafe<Box<Observer>>>,
}

type Observer = dyn Fn(DebuginfodEvent<'_>) + Send + Sync;

struct Client {
    servers: Vec<Server>,
    cache: Cache,
    settings: Settings,
    failures: ForkSafeMutex<HashMap<Failure, Instant>>,
}

#[derive(PartialEq, Eq, Hash)]
enum Failure {
    /// The server with this index.
    Server(usize),
    File(Vec<u8>, Artifact),
    Cache,
}

/// What a [`Debuginfod`] is doing. Not signal-safe.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum DebuginfodEvent<'a> {
    /// A request starts, or more of its answer has come.
    #[non_exhaustive]
    Progress {
        /// The file that is wanted, or whose debug file is.
        module: &'a Path,
        /// In bytes.
        received: u64,
        /// The size, if the server has told it.
        total: Option<u64>,
    },
    /// That request is over, however it went.
    Finished,
    /// A server or the cache is at fault, and the search goes on without it. That a server does
    /// not have a file is no fault.
    #[non_exhaustive]
    Failed {
        /// One line, without control characters or a URL's password.
        message: &'a str,
    },
}

impl Debuginfod {
    /// A client of the servers at `urls`, which keeps its files in the directory `cache`. It has the
    /// default limits. An error names a URL that is not valid.
    pub fn new(
        urls: impl IntoIterator<Item = impl AsRef<str>>,
        cache: impl Into<PathBuf>,
    ) -> io::Result<Self> {
        Self::with_settings(urls, cache.into(), Settings::default())
    }

    /// A client as `DEBUGINFOD_URLS` and the other variables of `debuginfod-client-config(7)`
    /// describe it, or `None` if they name no server. An error names a variable that is not valid.
    pub fn from_env() -> io::Result<Option<Self>> {
        let urls = settings::urls();
        if urls.is_empty() {
            return Ok(None);
        }
        Self::with_settings(urls, settings::cache_path()?, Settings::from_env()?)
            .map(Some)
            .map_err(|error| settings::invalid("DEBUGINFOD_URLS", error))
    }

    fn with_settings(
        urls: impl IntoIterator<Item = impl AsRef<str>>,
        cache: PathBuf,
        settings: Settings,
    ) -> io::Result<Self> {
        let servers = urls.into_iter().map(|url| Server::new(url.as_ref()));
        let client = Client {
            servers: servers.collect::<io::Result<_>>()?,
            cache: Cache::new(cache),
            settings,
            failures: ForkSafeMutex::new(HashMap::new()),
        };
        Ok(Self {
            client: Arc::new(AssertUnwindSafe(client)),
            observer: Arc::new(AssertUnwindSafe(Box::new(|_| ()))),
        })
    }

    /// Tells `observer` of progress and faults, on the thread that waits for the file. A client
    /// prints nothing itself.
    pub fn on_event(self, observer: impl Fn(DebuginfodEvent<'_>) + Send + Sync + 'static) -> Self {
        Self { observer: Arc::new(AssertUnwindSafe(Box::new(observer))), ..self }
    }

    /// The file from the cache or, if it `may_fetch`, from the first server that has it.
    pub(super) fn find(
        &self,
        module: &Path,
        build_id: &[u8],
        artifact: Artifact,
        may_fetch: bool,
    ) -> Option<ElfFile> {
        let entry = self.client.cache.entry(build_id, artifact)?;
        if let Some(file) = entry.open() {
            return Some(file);
        }
        let failure = Failure::File(build_id.into(), artifact);
        if !may_fetch || self.has_failed(&failure) || entry.is_known_miss() {
            return None;
        }
        let file = self.fetch(module, &entry);
        if file.is_none() {
            self.remember(failure);
        }
        file
    }

    fn fetch(&self, module: &Path, entry: &Entry<'_>) -> Option<ElfFile> {
        if self.has_failed(&Failure::Cache) {
            return None;
        }
        self.client.cache.clean_if_due();
        let (servers, mut misses) = (&self.client.servers, 0);
        for (index, server) in servers.iter().enumerate() {
            if self.has_failed(&Failure::Server(index)) {
                continue;
            }
            match self.ask(server, module, entry) {
                Ok(()) => return entry.open(),
                Err(Fault::Missing) => misses += 1,
                Err(Fault::Refused(cause) | Fault::Busy(cause)) => {
                    self.report(format!("{server}: {}: {cause}", entry.resource()));
                }
                Err(Fault::Broken(cause) | Fault::Hopeless(cause)) => {
                    self.report(format!("{server}: {cause}"));
                    self.remember(Failure::Server(index));
                }
                Err(Fault::Cache(error)) => {
                    let cache = self.client.cache.path().display();
                    self.report(format!("cannot write to the cache, {cache}: {error}"));
                    self.remember(Failure::Cache);
                    return None;
                }
            }
        }
        // Other clients believe this too, and a server that has failed may well have the file.
        if misses > 0 && misses == servers.len() {
            entry.note_miss();
        }
        None
    }

    /// Has one server put the file into the cache.
    fn ask(&self, server: &Server, module: &Path, entry: &Entry<'_>) -> Result<(), Fault> {
        let progress = |received, total| {
            (self.observer.0)(DebuginfodEvent::Progress { module, received, total })
        };
        let mut retries = 0..self.client.settings.retries;
        loop {
            progress(0, None);
            let outcome = server.download(entry, &self.client.settings, &progress);
            (self.observer.0)(DebuginfodEvent::Finished);
            let may_pass = matches!(outcome, Err(Fault::Busy(_) | Fault::Broken(_)));
            if !may_pass || retries.next().is_none() {
                return outcome;
            }
        }
    }

    /// `message` may hold a server's words.
    fn report(&self, message: String) {
        let message = &Text(message.as_bytes()).to_string();
        (self.observer.0)(DebuginfodEvent::Failed { message });
    }

    fn has_failed(&self, failure: &Failure) -> bool {
        let when = self.client.failures.with(|failures| failures.get(failure).copied());
        when.flatten().is_some_and(|when| when.elapsed() < PAUSE)
    }

    fn remember(&self, failure: Failure) {
        self.client.failures.with(|failures| {
            failures.retain(|_, when| when.elapsed() < PAUSE);
            failures.insert(failure, Instant::now());
        });
    }
}

/// A client equals only its clones.
impl PartialEq for Debuginfod {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.client, &other.client)
    }
}

impl Eq for Debuginfod {}

impl Hash for Debuginfod {
    fn hash<H: Hasher>(&self, state: &mut H) {
        Arc::as_ptr(&self.client).hash(state);
    }
}

impl fmt::Debug for Debuginfod {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let servers: Vec<String> = self.client.servers.iter().map(Server::to_string).collect();
        f.debug_struct("Debuginfod")
            .field("servers", &servers)
            .field("cache", &self.client.cache.path())
            .finish_non_exhaustive()
    }
}
