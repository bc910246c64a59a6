//! Builds the C and C++ fixtures from source, and loads them.

use std::ffi::{CStr, CString, c_void};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use crate::process::{emulator, succeed};

/// The root of the repository.
pub fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().nth(2).unwrap()
}

/// Where built fixtures are kept: in the target directory, for each architecture.
pub fn directory() -> PathBuf {
    static DIRECTORY: std::sync::OnceLock<PathBuf> = std::sync::OnceLock::new();
    let create = || {
        let directory =
            std::env::current_exe().unwrap().ancestors().nth(3).unwrap().join("fixtures/built");
        std::fs::create_dir_all(&directory).unwrap();
        directory
    };
    DIRECTORY.get_or_init(create).clone()
}

/// A path that nothing else uses, and that is removed when this is dropped.
pub struct Scratch(pub PathBuf);

impl Scratch {
    /// A new path.
    pub fn unused() -> Self {
        static COUNT: AtomicUsize = AtomicUsize::new(0);
        Self(directory().join(format!(
            "scratch-{}-{}",
            std::process::id(),
            COUNT.fetch_add(1, Relaxed)
        )))
    }

    /// A new, empty directory.
    pub fn directory() -> Self {
        let scratch = Self::unused();
        std::fs::create_dir(&scratch.0).unwrap();
        scratch
    }

    /// Runs a shell script in this directory, and returns its output. `$CXX`, `$OBJCOPY` and `$NM`
    /// are for the architecture under test, and `$FIXTURES` is where the sources are.
    #[track_caller]
    pub fn run(&self, script: &str) -> String {
        let tools = [("CXX", "g++"), ("OBJCOPY", "objcopy"), ("NM", "nm")];
        let tools = tools.map(|(variable, name)| (variable, tool(name).get_program().to_owned()));
        let mut shell = Command::new("sh");
        shell.args(["-euc", script]).current_dir(&self.0).envs(tools);
        succeed(shell.env("FIXTURES", root().join("tests/fixtures")))
    }

    /// An executable copy of `file`, changed by `edit`.
    pub fn edited_copy(file: &Path, edit: impl FnOnce(&mut Vec<u8>)) -> Self {
        let (draft, copy) = (Self::unused(), Self::unused());
        let mut bytes = std::fs::read(file).unwrap();
        edit(&mut bytes);
        std::fs::write(&draft.0, bytes).unwrap();
        // A file cannot be run while a child that another test has just forked holds it open for
        // writing, so another process must be the one to write it.
        succeed(Command::new("install").arg(&draft.0).arg(&copy.0));
        copy
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        std::fs::remove_file(&self.0).or_else(|_| std::fs::remove_dir_all(&self.0)).ok();
    }
}

/// A compiler or one of the binutils, for the architecture under test.
pub fn tool(name: &str) -> Command {
    let triple = format!("{}-linux-gnu", std::env::consts::ARCH);
    match emulator() {
        None => Command::new(name),
        Some(_) if name.starts_with("clang") => {
            let mut clang = Command::new(name);
            clang.arg(format!("--target={triple}"));
            clang
        }
        Some(_) => Command::new(format!("{triple}-{name}")),
    }
}

/// Compiles a file of `tests/fixtures`. `command_line` is the compiler and its flags, and `inputs`
/// are further files to link.
pub fn build(source: &str, command_line: &str, inputs: &[&Path]) -> PathBuf {
    let source = root().join("tests/fixtures").join(source);
    let mut hasher = DefaultHasher::new();
    let written = |path: &Path| path.metadata().unwrap().modified().unwrap();
    (command_line, written(&source), inputs.iter().map(|input| written(input)).collect::<Vec<_>>())
        .hash(&mut hasher);
    let output = directory().join(format!(
        "{}-{:016x}",
        source.file_stem().unwrap().display(),
        hasher.finish()
    ));
    if !output.exists() {
        let (mut words, draft) = (command_line.split_whitespace(), Scratch::unused());
        let mut compiler = tool(words.next().unwrap());
        succeed(
            compiler
                .args(["-Wall", "-Werror"])
                .args(words)
                .arg(source)
                .args(inputs)
                .arg("-o")
                .arg(&draft.0),
        );
        // Unlike a rename, this leaves alone a copy that another test has built and loaded meanwhile.
        std::fs::hard_link(&draft.0, &output).ok();
    }
    output
}

/// Compiles a fixture into a shared library.
pub fn build_library(source: &str, command_line: &str) -> PathBuf {
    build(source, &format!("{command_line} -shared -fPIC"), &[])
}

/// A library that is loaded until this is dropped.
pub struct Library(*mut c_void);

impl Library {
    /// Builds and loads a fixture.
    pub fn build(source: &str, command_line: &str) -> Self {
        Self::open(&build_library(source, command_line))
    }

    /// Loads a library, with lazy binding.
    pub fn open(path: &Path) -> Self {
        // SAFETY: The name is a C string, and the fixtures' constructors are harmless.
        Self::open_by(path, |name| unsafe { libc::dlopen(name.as_ptr(), libc::RTLD_LAZY) })
    }

    /// Loads a library into a list of its own.
    #[cfg(target_env = "gnu")]
    pub fn open_in_new_namespace(path: &Path) -> Self {
        // SAFETY: As for `open`.
        Self::open_by(path, |name| unsafe {
            libc::dlmopen(libc::LM_ID_NEWLM, name.as_ptr(), libc::RTLD_LAZY)
        })
    }

    /// Fails the test.
    #[cfg(target_env = "musl")]
    pub fn open_in_new_namespace(_: &Path) -> Self {
        panic!("musl has no dlmopen");
    }

    fn open_by(path: &Path, open: impl FnOnce(&CStr) -> *mut c_void) -> Self {
        let handle = open(&CString::new(path.as_os_str().as_bytes()).unwrap());
        assert!(!handle.is_null(), "cannot load {}", path.display());
        Self(handle)
    }

    /// The address of a symbol.
    pub fn address(&self, symbol: &str) -> u64 {
        let name = CString::new(symbol).unwrap();
        // SAFETY: The handle is open.
        let address = unsafe { libc::dlsym(self.0, name.as_ptr()) } as u64;
        assert_ne!(address, 0, "no symbol {symbol}");
        address
    }

    /// One of the functions of `work.c`.
    pub fn work(&self, name: &str) -> extern "C" fn(usize) {
        // SAFETY: They all have this signature.
        unsafe { std::mem::transmute::<u64, extern "C" fn(usize)>(self.address(name)) }
    }
}

impl Drop for Library {
    fn drop(&mut self) {
        // SAFETY: The handle is open, and tests have returned from the library's code.
        assert_eq!(unsafe { libc::dlclose(self.0) }, 0);
    }
}

/// Anonymous memory that is unmapped when this is dropped.
pub struct Mapping {
    /// Its first address.
    pub start: u64,
    /// The address after its last.
    pub end: u64,
}

impl Mapping {
    /// Readable, writable and executable memory.
    pub fn new(len: usize) -> Self {
        let protection = libc::PROT_READ | libc::PROT_WRITE | libc::PROT_EXEC;
        // SAFETY: A new mapping disturbs nothing.
        let start = unsafe {
            libc::mmap(
                std::ptr::null_mut(),
                len,
                protection,
                libc::MAP_PRIVATE | libc::MAP_ANONYMOUS,
                -1,
                0,
            )
        };
        assert_ne!(start, libc::MAP_FAILED);
        Self { start: start as u64, end: start as u64 + len as u64 }
    }

    /// The lower and the upper half.
    pub fn halves(self) -> (Self, Self) {
        let (start, middle, end) = (self.start, self.start.midpoint(self.end), self.end);
        std::mem::forget(self);
        (Self { start, end: middle }, Self { start: middle, end })
    }

    /// Changes the protection of all of it.
    pub fn protect(&self, protection: i32) {
        let (start, len) = (self.start as *mut c_void, (self.end - self.start) as usize);
        // SAFETY: The mapping is ours.
        assert_eq!(unsafe { libc::mprotect(start, len, protection) }, 0);
    }

    /// Copies `bytes` to `address`.
    pub fn write(&self, address: u64, bytes: &[u8]) {
        assert!(self.start <= address && address + bytes.len() as u64 <= self.end);
        // SAFETY: They fit, and nothing borrows the mapping.
        unsafe { std::ptr::copy(bytes.as_ptr(), address as *mut u8, bytes.len()) };
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: The mapping is ours.
        unsafe { libc::munmap(self.start as *mut c_void, (self.end - self.start) as usize) };
    }
}

/// The number of the one line of a fixture that ends with the comment `marker`.
pub fn line_of(source: &str, marker: &str) -> usize {
    let text = std::fs::read_to_string(root().join("tests/fixtures").join(source)).unwrap();
    1 + text
        .lines()
        .position(|line| line.ends_with(&format!("// {marker}")))
        .expect("a line has it")
}
