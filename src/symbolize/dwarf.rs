//! A file's DWARF, with the split parts that a query turns out to need.

use std::borrow::Cow;
use std::cell::{OnceCell, RefCell};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use addr2line::{Context, Location, LookupContinuation, LookupResult, SplitDwarfLoad};
use elsa::FrozenVec;
use gimli::{DwarfPackage, DwarfSections, Reader as _, SectionId};

use super::SourceFrame;
use super::discarded::{CodeStart, Reader, is_linked_by_gold};
use super::discriminators::Discriminators;
use super::units::Units;
use crate::objects::search::{first_good, path_of, with_suffix};
use crate::objects::{ElfFile, FileError, FileErrorKind, Names, SearchPaths};

type Sections<'a> = gimli::Dwarf<Reader<'a>>;

/// Owns the bytes that gimli borrows, and can take more while it does.
struct Store {
    /// The executable or library, beside which split parts may be.
    binary: PathBuf,
    main: ElfFile,
    code: CodeStart,
    is_linked_by_gold: bool,
    others: FrozenVec<Box<ElfFile>>,
    inflated: FrozenVec<Vec<u8>>,
    /// The files that are read in place. Each costs every look-up a system call.
    lenders: RefCell<Vec<ElfFile>>,
}

struct Parsed<'a> {
    units: Units<'a>,
    package: OnceCell<Option<DwarfPackage<Reader<'a>>>>,
    discriminators: RefCell<Discriminators>,
}

self_cell::self_cell!(
    pub(super) struct Dwarf {
        owner: Store,
        #[not_covariant]
        dependent: Parsed,
    }
);

impl Dwarf {
    pub fn load(
        binary: &Path,
        main: ElfFile,
        search: &SearchPaths,
        notes: &mut Vec<FileError>,
    ) -> Result<Self, FileError> {
        let (others, inflated, lenders) = Default::default();
        let (code, is_linked_by_gold) = (CodeStart::of(&main), is_linked_by_gold(&main));
        Self::try_new(
            Store {
                binary: binary.into(),
                main,
                code,
                is_linked_by_gold,
                others,
                inflated,
                lenders,
            },
            |store| {
                let load = |file| DwarfSections::load(|id| store.section(file, id, false));
                let supplement = search.supplement(&store.main, notes);
                let supplement = supplement
                    .map(|file| load(store.others.push_get(Box::new(file))))
                    .transpose()?;
                Ok(Parsed {
                    units: Units::new(load(&store.main)?, supplement, code),
                    package: OnceCell::new(),
                    discriminators: RefCell::default(),
                })
            },
        )
    }

    /// Innermost first.
    pub fn frames(
        &self,
        address: u64,
        names: &Names,
        search: &SearchPaths,
        notes: &mut Vec<FileError>,
    ) -> Result<Vec<SourceFrame>, FileError> {
        self.with_dependent(|store, parsed| {
            store.check_intact()?;
            let mut query = |context| parsed.query(store, context, address, names, search, notes);
            match parsed.units.narrow(address).map(&mut query) {
                Some(Ok(frames)) if !frames.is_empty() => Ok(frames),
                _ => parsed
                    .units
                    .whole()
                    .and_then(query)
                    .map_err(|cause| store.main.damage("DWARF", cause)),
            }
        })
    }

    pub fn discriminator(
        &self,
        address: u64,
        search: &SearchPaths,
        notes: &mut Vec<FileError>,
    ) -> Option<u64> {
        self.with_dependent(|store, parsed| {
            store.check_intact().ok()?;
            let lowered = store.code.lowered(address);
            let mut unit_in = |context| {
                parsed.complete(
                    store,
                    Context::find_dwarf_and_unit(context, lowered),
                    search,
                    notes,
                )
            };
            let narrow = parsed.units.narrow(address).and_then(&mut unit_in);
            let unit = narrow.or_else(|| unit_in(parsed.units.whole().ok()?))?;
            parsed.discriminators.borrow_mut().find(|| parsed.units.dwarf(), unit, lowered)
        })
    }
}

impl<'a> Parsed<'a> {
    /// Gives a look-up the split units that it asks for.
    fn complete<L: LookupContinuation<Buf = Reader<'a>>>(
        &self,
        store: &'a Store,
        mut lookup: LookupResult<L>,
        search: &SearchPaths,
        notes: &mut Vec<FileError>,
    ) -> L::Output {
        loop {
            lookup = match lookup {
                LookupResult::Output(found) => return found,
                LookupResult::Load { load, continuation } => {
                    let package = self.package.get_or_init(|| store.package(search, notes));
                    let unit = store.split_unit(&load, package.as_ref(), search, notes);
                    continuation.resume(unit.map(Arc::new))
                }
            };
        }
    }

    fn query(
        &self,
        store: &'a Store,
        context: &Context<Reader<'a>>,
        address: u64,
        names: &Names,
        search: &SearchPaths,
        notes: &mut Vec<FileError>,
    ) -> gimli::Result<Vec<SourceFrame>> {
        let lowered = store.code.lowered(address);
        let mut found = self.complete(store, context.find_frames(lowered), search, notes)?;
        let (mut frames, mut outermost) = (Vec::new(), None);
        while let Some(frame) = found.next()? {
            let symbol =
                frame.function.map(|function| function.name.inner().to_string_lossy().into());
            frames.push(SourceFrame { symbol, ..frame_at(frame.location, search) });
            outermost = frame.dw_die_offset;
        }
        if store.is_linked_by_gold
            && let (Some(function), Some(symbol)) = (outermost, names.find(address))
            && let Some(unit) =
                self.complete(store, context.find_dwarf_and_unit(lowered), search, notes)
            && let Some(start) = unit.entry(function)?.attr_value(gimli::DW_AT_low_pc)
            && unit.attr_address(start)? != Some(store.code.lowered(symbol.start))
        {
            // The function was discarded. The lines are still right, since each run of them begins
            // where its section does.
            let place = context.find_location(lowered)?;
            return Ok(place.map(|place| frame_at(Some(place), search)).into_iter().collect());
        }
        Ok(frames)
    }
}

fn frame_at(place: Option<Location<'_>>, search: &SearchPaths) -> SourceFrame {
    let place = place.as_ref();
    SourceFrame {
        symbol: None,
        offset: None,
        file: place.and_then(|place| place.file).map(|file| search.source(file.as_ref())),
        line: place.and_then(|place| place.line),
        column: place.and_then(|place| place.column).filter(|&column| column != 0),
        is_inlined: true,
    }
}

impl Store {
    fn check_intact(&self) -> Result<(), FileError> {
        self.lenders.borrow().iter().try_for_each(ElfFile::check_intact)
    }

    fn note_lender(&self, file: &ElfFile) {
        let mut lenders = self.lenders.borrow_mut();
        // The sections of a file are loaded together.
        if lenders.last().is_none_or(|last| last.object_address() != file.object_address()) {
            lenders.push(file.clone());
        }
    }

    fn section<'a>(
        &'a self,
        file: &'a ElfFile,
        id: SectionId,
        is_split: bool,
    ) -> Result<Reader<'a>, FileError> {
        use SectionId::*;
        // These describe variables, macros and types, and are not worth inflating. A package's
        // index points into them, though.
        let is_unused = !is_split
            && matches!(
                id,
                DebugLoc | DebugLocLists | DebugMacinfo | DebugMacro | DebugNames | DebugTypes
            );
        let name = if is_split { id.dwo_name() } else { Some(id.name()) };
        let Some(name) = name.filter(|_| !is_unused) else { return Ok(self.code.reader(id, &[])) };
        let mut data = file.section(name)?.data;
        file.relocate(name, &mut data);
        let bytes = match data {
            Cow::Borrowed([]) => &[][..],
            Cow::Borrowed(bytes) => {
                self.note_lender(file);
                bytes
            }
            Cow::Owned(bytes) => self.inflated.push_get(bytes),
        };
        Ok(self.code.reader(id, bytes))
    }

    fn package(
        &self,
        search: &SearchPaths,
        notes: &mut Vec<FileError>,
    ) -> Option<DwarfPackage<Reader<'_>>> {
        let beside = [&self.binary, &self.main.path].map(|path| with_suffix(path, ".dwp"));
        let candidates = beside.into_iter().chain(search.namesakes(&self.binary, ".dwp"));
        let file = self.others.push_get(Box::new(first_good(candidates, notes, |_| Ok(true))?));
        let loaded = gimli::DwarfPackageSections::load(|id| {
            self.section(file, id, true).map_err(Either::File)
        });
        let empty = self.code.reader(SectionId::DebugInfo, &[]);
        let package = loaded.and_then(|sections| Ok(sections.borrow(Reader::clone, empty)?));
        package.map_err(|error| notes.push(error.about(file))).ok()
    }

    /// From the package, or else from a `.dwo` file. A unit's ID is a hash of its contents.
    fn split_unit<'a>(
        &'a self,
        wanted: &SplitDwarfLoad<Reader<'a>>,
        package: Option<&DwarfPackage<Reader<'a>>>,
        search: &SearchPaths,
        notes: &mut Vec<FileError>,
    ) -> Option<Sections<'a>> {
        if let Some(Ok(Some(unit))) = package.map(|all| all.find_cu(wanted.dwo_id, &wanted.parent))
        {
            return Some(unit);
        }
        let directory = wanted
            .comp_dir
            .as_ref()
            .map_or(Path::new(""), |directory| path_of(directory.inner().slice()));
        let path = directory.join(path_of(wanted.path.as_ref()?.inner().slice()));
        let beside = self.binary.with_file_name(path.file_name()?);
        let places = [search.source(&path), search.in_sysroot(&path), beside];
        for candidate in places.into_iter().chain(search.namesakes(&path, "")) {
            let Some(file) = first_good([candidate], notes, |_| Ok(true)) else { continue };
            let file = self.others.push_get(Box::new(file));
            match self.unit_in(file, wanted) {
                Ok(unit) => return Some(unit),
                Err(error) => notes.push(error.about(file)),
            }
        }
        let cause = "no such split DWARF file of this build, and no package holds it";
        notes.push(FileError::new(&path, FileErrorKind::NotFound, cause));
        None
    }

    fn unit_in<'a>(
        &'a self,
        file: &'a ElfFile,
        wanted: &SplitDwarfLoad<Reader<'a>>,
    ) -> Result<Sections<'a>, Either> {
        let mut sections =
            Sections::load(|id| self.section(file, id, true)).map_err(Either::File)?;
        sections.make_dwo(&wanted.parent);
        let mut units = sections.units();
        while let Some(header) = units.next()? {
            let start = header.debug_info_offset().map_or(0, |offset| offset.0);
            if sections.unit(header)?.dwo_id == Some(wanted.dwo_id) {
                // addr2line takes the first unit, and clang puts those of types ahead of it.
                let mut rest = gimli::Section::reader(&sections.debug_info).clone();
                rest.skip(start)?;
                sections.debug_info = rest.into();
                return Ok(sections);
            }
        }
        Err(Either::File(file.is_another("its unit has another ID")))
    }
}

/// gimli's loaders want an error type that can hold their own.
enum Either {
    File(FileError),
    Dwarf(gimli::Error),
}

impl From<gimli::Error> for Either {
    fn from(error: gimli::Error) -> Self {
        Self::Dwarf(error)
    }
}

impl Either {
    fn about(self, file: &ElfFile) -> FileError {
        match self {
            Self::File(error) => error,
            Self::Dwarf(cause) => file.damage("DWARF", cause),
        }
    }
}
