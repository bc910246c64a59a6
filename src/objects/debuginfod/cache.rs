//! The cache that elfutils' client keeps: `BUILD_ID/debuginfo` and `BUILD_ID/executable`. An empty
//! file records a miss. Files at the top hold numbers of seconds.

use std::fs::{self, DirBuilder, File, OpenOptions};
use std::hash::{BuildHasher, RandomState};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use crate::objects::artifact::Artifact;
use crate::objects::file::ElfFile;

pub(super) struct Cache(PathBuf);

/// The place of one file.
pub(super) struct Entry<'a> {
    cache: &'a Cache,
    build_id: &'a [u8],
    artifact: Artifact,
}

/// A file on its way into the cache. It is removed unless it is kept.
pub(super) struct Draft {
    pub path: PathBuf,
    pub file: File,
}

fn name_of(artifact: Artifact) -> &'static str {
    match artifact {
        Artifact::Executable => "executable",
        Artifact::DebugInfo => "debuginfo",
    }
}

fn age(time: io::Result<SystemTime>) -> Duration {
    time.ok().and_then(|time| time.elapsed().ok()).unwrap_or_default()
}

impl Cache {
    pub fn new(path: PathBuf) -> Self {
        Self(path)
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    /// `None` for a build ID that is longer than any server's, as one from a log may be.
    pub fn entry<'a>(&'a self, build_id: &'a [u8], artifact: Artifact) -> Option<Entry<'a>> {
        (1..=64).contains(&build_id.len()).then_some(Entry { cache: self, build_id, artifact })
    }

    fn seconds(&self, control_file: &str, default: u64) -> Duration {
        let text = fs::read_to_string(self.0.join(control_file)).unwrap_or_default();
        Duration::from_secs(text.trim().parse().unwrap_or(default))
    }

    /// Removes what has long been unused. The time of the interval's file is that of the last round.
    pub fn clean_if_due(&self) {
        const INTERVAL: &str = "cache_clean_interval_s";
        let (path, interval) = (self.0.join(INTERVAL), self.seconds(INTERVAL, 86_400));
        let Ok(status) = path.metadata() else {
            let file = create_directory(&self.0).and_then(|()| File::create_new(path));
            _ = file.and_then(|mut file| write!(file, "{}", interval.as_secs()));
            return;
        };
        if age(status.modified()) < interval
            || File::open(path).and_then(|file| file.set_modified(SystemTime::now())).is_err()
        {
            return;
        }
        let max_age = self.seconds("max_unused_age_s", 604_800);
        let children = |directory: &Path| fs::read_dir(directory).into_iter().flatten().flatten();
        // The user may have named a directory that holds other things too.
        for build in children(&self.0).filter(|entry| {
            entry.file_type().is_ok_and(|kind| kind.is_dir())
                && hex::decode(entry.file_name().as_encoded_bytes()).is_ok()
        }) {
            for file in children(&build.path()) {
                let is_ours = [Artifact::Executable, Artifact::DebugInfo]
                    .iter()
                    .any(|&artifact| file.path().file_stem() == Some(name_of(artifact).as_ref()));
                if is_ours && file.metadata().is_ok_and(|file| age(file.accessed()) >= max_age) {
                    _ = fs::remove_file(file.path());
                }
            }
            // This fails unless it is empty.
            _ = fs::remove_dir(build.path());
        }
    }
}

/// What someone debugs is private.
fn create_directory(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)
}

impl Entry<'_> {
    /// Its path on a server.
    pub fn resource(&self) -> String {
        format!("buildid/{}/{}", hex::encode(self.build_id), name_of(self.artifact))
    }

    fn directory(&self) -> PathBuf {
        self.cache.0.join(hex::encode(self.build_id))
    }

    fn path(&self) -> PathBuf {
        self.directory().join(name_of(self.artifact))
    }

    /// Other clients keep whatever they are sent, so this checks the file again.
    pub fn open(&self) -> Option<ElfFile> {
        self.check(&self.path()).ok()
    }

    /// The file at `path`, or why it is not the one that belongs here.
    pub fn check(&self, path: &Path) -> Result<ElfFile, String> {
        let file =
            ElfFile::open(path).and_then(|file| file.check_build_id(self.build_id).and(Ok(file)));
        let file = file.map_err(|error| error.cause().to_owned())?;
        match self.artifact {
            artifact if artifact.is_in(&file) => Ok(file),
            Artifact::Executable => Err("it has no code".into()),
            Artifact::DebugInfo => Err("it has no debug information".into()),
        }
    }

    pub fn is_known_miss(&self) -> bool {
        self.path().metadata().is_ok_and(|file| {
            file.len() == 0 && age(file.modified()) < self.cache.seconds("cache_miss_s", 600)
        })
    }

    /// A miss that cannot be recorded only costs another request.
    pub fn note_miss(&self) {
        // A client of other servers may just have put the file there.
        if self.open().is_none() {
            _ = self.draft().and_then(|draft| self.keep(draft));
        }
    }

    pub fn draft(&self) -> io::Result<Draft> {
        create_directory(&self.directory())?;
        let path = self.path().with_extension(format!("{:016x}", RandomState::new().hash_one(0)));
        let file = OpenOptions::new().write(true).create_new(true).mode(0o600).open(&path)?;
        Ok(Draft { path, file })
    }

    /// Other clients see all of the file or none of it.
    pub fn keep(&self, draft: Draft) -> io::Result<()> {
        fs::rename(&draft.path, self.path())
    }
}

impl Drop for Draft {
    fn drop(&mut self) {
        _ = fs::remove_file(&self.path);
    }
}
