//! Weighted stacks with their names, ready to be written.

mod folded;
mod messages;
mod placement;
mod pprof;
mod resolve;

use std::collections::{BTreeMap, HashMap};
use std::fmt;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

pub use folded::resolve_folded;
use placement::Placement;
pub use resolve::resolve_pprof;

use super::Statistics;
use crate::Module;
use crate::objects::BinaryKey;
use crate::symbolize::{Binary, SourceFrame, Symbolizer};

/// Stacks, each with a weight such as time or bytes. Not signal-safe.
pub struct Profile {
    quantity: String,
    unit: String,
    /// The weight that one sample should have.
    period: u64,
    statistics: Option<Statistics>,
    /// With each one's count and weight.
    stacks: BTreeMap<Stack, (u64, u64)>,
    locations: Vec<Location>,
    by_key: HashMap<LocationKey, usize>,
    mappings: Vec<(Placement, Binary)>,
    by_module: HashMap<(Module, BinaryKey), usize>,
    /// The lock only lets threads share a profile: adding needs it whole.
    symbolizer: Mutex<Symbolizer>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Stack {
    /// Innermost first.
    pub locations: Vec<usize>,
    pub thread: Option<(u32, String)>,
}

struct Location {
    address: u64,
    mapping: Option<usize>,
    /// Innermost first, each with the name to show. Never empty.
    calls: Vec<(String, SourceFrame)>,
}

#[derive(PartialEq, Eq, Hash)]
enum LocationKey {
    Code(u64, Option<usize>),
    Label(String),
}

/// A stack to [add](Profile::add) to a profile. Signal-safe.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Entry<'a> {
    ips: &'a [usize],
    weight: u64,
    count: u64,
    is_interrupted: bool,
    thread: Option<(u32, &'a str)>,
}

impl<'a> Entry<'a> {
    /// One event of this weight, at addresses of this process as [`trace`](crate::trace) gives them.
    pub fn new(ips: &'a [usize], weight: u64) -> Self {
        Self { ips, weight, count: 1, is_interrupted: false, thread: None }
    }

    /// The weight is that of this many events together.
    pub fn count(self, count: u64) -> Self {
        Self { count, ..self }
    }

    /// The first address is not a return address: the trace began at a signal's context.
    pub fn interrupted(self) -> Self {
        Self { is_interrupted: true, ..self }
    }

    /// Labels it with a thread.
    pub fn thread(self, id: u32, name: &'a str) -> Self {
        Self { thread: Some((id, name)), ..self }
    }
}

impl Profile {
    /// An empty profile of `quantity`, in `unit`s: say `"alloc_space"` in `"bytes"`.
    #[must_use]
    pub fn new(quantity: &str, unit: &str) -> Self {
        let (stacks, locations, by_key, mappings, by_module, symbolizer) = Default::default();
        let (quantity, unit) = (quantity.into(), unit.into());
        Self {
            quantity,
            unit,
            period: 1,
            statistics: None,
            stacks,
            locations,
            by_key,
            mappings,
            by_module,
            symbolizer,
        }
    }

    pub(super) fn of_time(quantity: &str, period: Duration) -> Self {
        Self { period: period.as_nanos() as u64, ..Self::new(quantity, "nanoseconds") }
    }

    /// Also lets go of the debug information, which is far larger than the profile.
    pub(super) fn with_statistics(self, statistics: Statistics) -> Self {
        Self { statistics: Some(statistics), symbolizer: Mutex::default(), ..self }
    }

    /// Adds a stack, and looks its names up: its code must still be loaded.
    pub fn add(&mut self, entry: Entry<'_>) {
        let locate = |(depth, &ip): (usize, &usize)| {
            let address = (ip as u64).wrapping_sub(u64::from(depth > 0 || !entry.is_interrupted));
            match Module::containing(address).and_then(|module| Ok((Binary::of(&module)?, module)))
            {
                Ok((binary, module)) => self.locate_in(address, &module, &binary),
                Err(_) => self.locate_generated(address),
            }
        };
        let locations = entry.ips.iter().enumerate().map(locate).collect();
        let thread = entry.thread.map(|(id, name)| (id, name.into()));
        self.count(Stack { locations, thread }, entry.count, entry.weight);
    }

    /// The sum of all weights. A profiler's are in nanoseconds.
    pub fn total(&self) -> u64 {
        self.stacks.values().fold(0, |total, &(_, weight)| total.saturating_add(weight))
    }

    /// How sampling went, if a [`Profiler`](super::Profiler) made this.
    pub fn statistics(&self) -> Option<Statistics> {
        self.statistics
    }

    pub(super) fn count(&mut self, mut stack: Stack, count: u64, weight: u64) {
        if stack.locations.is_empty() {
            stack.locations.push(self.label("(no stack)"));
        }
        let tally = self.stacks.entry(stack).or_default();
        *tally = (tally.0.saturating_add(count), tally.1.saturating_add(weight));
    }

    pub(super) fn count_label(&mut self, label: &str, count: u64, weight: u64) {
        let locations = vec![self.label(label)];
        self.count(Stack { locations, thread: None }, count, weight);
    }

    /// A location that is not code.
    pub(super) fn label(&mut self, label: &str) -> usize {
        self.locate(LocationKey::Label(label.into()), |_| {
            Location::new(0, None, Vec::new(), label.into())
        })
    }

    pub(super) fn locate_generated(&mut self, address: u64) -> usize {
        self.locate(LocationKey::Code(address, None), |symbolizer| {
            // A file that is there now was not then.
            let calls = if Module::containing(address).is_ok() {
                Vec::new()
            } else {
                symbolizer.resolve(address)
            };
            Location::new(address, None, calls, format!("{address:#x}"))
        })
    }

    pub(super) fn locate_in(&mut self, address: u64, module: &Module, binary: &Binary) -> usize {
        let mapping =
            Some(*self.by_module.entry((module.clone(), binary.key())).or_insert_with(|| {
                self.mappings.push((Placement::of(module, binary), binary.clone()));
                self.mappings.len() - 1
            }));
        self.locate(LocationKey::Code(address, mapping), |symbolizer| {
            let in_file = module.relative_address(address);
            let calls = symbolizer.resolve_in(binary, in_file).unwrap_or_default();
            Location::new(address, mapping, calls, stand_in(binary, in_file))
        })
    }

    fn locate(
        &mut self,
        key: LocationKey,
        look_up: impl FnOnce(&mut Symbolizer) -> Location,
    ) -> usize {
        *self.by_key.entry(key).or_insert_with(|| {
            self.locations
                .push(look_up(self.symbolizer.get_mut().unwrap_or_else(PoisonError::into_inner)));
            self.locations.len() - 1
        })
    }
}

impl Location {
    fn new(
        address: u64,
        mapping: Option<usize>,
        mut calls: Vec<SourceFrame>,
        fallback: String,
    ) -> Self {
        calls.resize(calls.len().max(1), SourceFrame::default());
        let named = |call: SourceFrame| {
            (
                call.function().filter(|name| !name.is_empty()).unwrap_or_else(|| fallback.clone()),
                call,
            )
        };
        Self { address, mapping, calls: calls.into_iter().map(named).collect() }
    }
}

/// Whether this is the `file+0xADDRESS` that stands in for a function's name, or no name at all.
fn is_unnamed(name: &[u8]) -> bool {
    let digits = name.iter().rev().take_while(|byte| byte.is_ascii_hexdigit()).count();
    name.is_empty() || name[..name.len() - digits].ends_with(b"+0x")
}

/// The calls at an address of a file, as a location has them, if its function is known.
fn named(
    symbolizer: &mut Symbolizer,
    binary: &Binary,
    address: u64,
) -> Option<Vec<(String, SourceFrame)>> {
    // A name such as `[vdso]` is not a file's.
    let is_file = !binary.path().as_os_str().as_encoded_bytes().starts_with(b"[");
    let calls = match symbolizer.resolve_in(binary, address) {
        Ok(calls) => calls,
        Err(error) => {
            if is_file {
                symbolizer.warn(error);
            }
            return None;
        }
    };
    calls.last()?.symbol.as_ref()?;
    Some(Location::new(address, None, calls, stand_in(binary, address)).calls)
}

fn stand_in(binary: &Binary, address: u64) -> String {
    let file = crate::text::Text::path(binary.path().file_name().unwrap_or_default().as_ref());
    format!("{file}+{address:#x}")
}

impl fmt::Debug for Profile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut profile = f.debug_struct("Profile");
        profile.field(&self.quantity, &self.total()).field("statistics", &self.statistics);
        profile.finish_non_exhaustive()
    }
}
