//! The files that a profile is written to.

use std::fs::{File, Permissions};
use std::io::{self, BufWriter, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use nix::unistd::{AccessFlags, access};
use tempfile::NamedTempFile;
use unwind_cursor::profile::Profile;

use crate::failure::{self, Failure, path_text};

#[derive(clap::Args)]
#[group(skip)]
#[command(next_help_heading = "Output")]
pub struct Arguments {
    /// A flame graph (.svg), folded stacks (.folded, .txt) or a file for pprof (.pb.gz, .pprof). Repeatable
    #[arg(short, long, value_name = "FILE", default_value = "profile.svg")]
    output: Vec<PathBuf>,
    /// The format, whatever the file's name. `-o -` is standard output
    #[arg(long)]
    format: Option<Format>,
    /// Show each thread by itself
    #[arg(long)]
    by_thread: bool,
    /// Leave out inlined calls
    #[arg(long)]
    no_inlined: bool,
    /// Leave out the frames that start a program or a thread, such as `_start`
    #[arg(long)]
    trim_runtime: bool,
    /// The flame graph's heading. By default, the command line
    #[arg(long, value_name = "TEXT")]
    title: Option<String>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Svg,
    Folded,
    Pprof,
}

/// Files that were found fit to write to.
pub struct Outputs {
    files: Vec<Output>,
    arguments: Arguments,
}

struct Output {
    /// As the user gave it.
    name: PathBuf,
    format: Format,
    place: Place,
}

enum Place {
    StandardOutput,
    /// A pipe or a device, which cannot be replaced.
    Stream,
    /// With any links followed.
    File(PathBuf),
}

impl Place {
    fn is_stream(&self) -> bool {
        !matches!(self, Self::File(_))
    }
}

#[derive(Default)]
pub struct Written {
    pub paths: Vec<PathBuf>,
    pub has_failed: bool,
}

impl Arguments {
    pub fn check(self) -> Result<Outputs, Failure> {
        let check = |name: &PathBuf| {
            let place = place_for(name).map_err(|cause| {
                Failure::about(name, format_args!("cannot write there: {cause}"))
            })?;
            let cure =
                "unknown format: end the name with .svg, .folded or .pb.gz, or give --format";
            let format = self.format.or_else(|| format_of(name));
            let format = format.ok_or_else(|| Failure::about(name, cure))?;
            Ok(Output { name: name.clone(), format, place })
        };
        let mut files = self.output.iter().map(check).collect::<Result<Vec<_>, Failure>>()?;
        files.sort_by_key(|output| output.place.is_stream());
        Ok(Outputs { files, arguments: self })
    }
}

fn format_of(name: &Path) -> Option<Format> {
    match name.extension()?.to_str()?.to_ascii_lowercase().as_str() {
        "svg" => Some(Format::Svg),
        "folded" | "collapsed" | "txt" => Some(Format::Folded),
        "gz" | "pprof" => Some(Format::Pprof),
        _ => None,
    }
}

fn place_for(name: &Path) -> io::Result<Place> {
    if name == Path::new("-") {
        return Ok(Place::StandardOutput);
    }
    match name.metadata() {
        Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error),
        _ if name.is_dir() || name.as_os_str().as_encoded_bytes().ends_with(b"/") => {
            return Err(io::ErrorKind::IsADirectory.into());
        }
        Err(_) => {}
        Ok(old) => {
            access(name, AccessFlags::W_OK)?;
            // `/dev/stdout` can lead to a file that holds the program's output.
            if !old.is_file()
                || matches!(name.parent().and_then(Path::to_str), Some("/dev" | "/dev/fd"))
            {
                return Ok(Place::Stream);
            }
        }
    }
    // A link may lead to a file that is yet to be.
    let follow = |link: &PathBuf| Some(link.parent()?.join(link.read_link().ok()?));
    let links = std::iter::successors(Some(std::path::absolute(name)?), follow);
    let path = links.last().unwrap_or_default();
    draft_for(&path).map(|_| Place::File(path))
}

/// A file that can take the place of `path` in one step, with its permissions.
fn draft_for(path: &Path) -> io::Result<NamedTempFile> {
    let directory = path.parent().unwrap_or(path);
    // Its error is plainer than tempfile's, which names the draft.
    access(directory, AccessFlags::W_OK)?;
    let mut builder = tempfile::Builder::new();
    let draft = builder
        .prefix(".unwind-")
        .permissions(Permissions::from_mode(0o666))
        .tempfile_in(directory)?;
    if let Ok(old) = path.metadata() {
        draft.as_file().set_permissions(old.permissions())?;
    }
    Ok(draft)
}

impl Outputs {
    /// Tells the user of each that fails. A stream can block for ever, so those come last, each after
    /// a call of `before_stream`.
    pub fn write(
        &self,
        profile: &Profile,
        default_title: &str,
        before_stream: impl Fn(),
    ) -> Written {
        let mut written = Written::default();
        for Output { name, format, place } in &self.files {
            if place.is_stream() {
                before_stream();
            }
            let write = |out: &mut dyn Write| self.write_as(*format, profile, default_title, out);
            match write_to(name, place, write) {
                Err(cause) if cause.kind() != io::ErrorKind::BrokenPipe => {
                    failure::report(format_args!("{}: cannot write it: {cause}", path_text(name)));
                    written.has_failed = true;
                    written.paths.extend(rescue(name, write).ok());
                }
                _ => written.paths.push(name.clone()),
            }
        }
        written
    }

    fn write_as(
        &self,
        format: Format,
        profile: &Profile,
        default_title: &str,
        out: &mut dyn Write,
    ) -> io::Result<()> {
        let Arguments { by_thread, no_inlined, trim_runtime, ref title, .. } = self.arguments;
        let view = profile.view().by_thread(by_thread).inlined_calls(!no_inlined);
        let view =
            view.runtime_frames(!trim_runtime).title(title.as_deref().unwrap_or(default_title));
        let mut out = BufWriter::new(out);
        match format {
            Format::Svg => view.write_flame_graph(&mut out),
            Format::Folded => view.write_folded(&mut out),
            Format::Pprof => profile.write_pprof(&mut out),
        }?;
        out.flush()
    }
}

fn write_to(
    name: &Path,
    place: &Place,
    write: impl Fn(&mut dyn Write) -> io::Result<()>,
) -> io::Result<()> {
    match place {
        Place::StandardOutput => write(&mut io::stdout().lock()),
        Place::Stream => write(&mut File::options().append(true).open(name)?),
        Place::File(path) => {
            let mut draft = draft_for(path)?;
            write(draft.as_file_mut())?;
            draft.as_file().sync_data()?;
            Ok(draft.persist(path).map(drop)?)
        }
    }
}

/// A run cannot always be repeated, so its profile goes to the directory for temporary files.
fn rescue(name: &Path, write: impl Fn(&mut dyn Write) -> io::Result<()>) -> io::Result<PathBuf> {
    let suffix = format!("-{}", name.file_name().unwrap_or_default().display());
    let mut file = tempfile::Builder::new().prefix("unwind-").suffix(&suffix).tempfile()?;
    write(file.as_file_mut())?;
    Ok(file.keep()?.1)
}
