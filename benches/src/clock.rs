//! Times single walks, which may be shorter than a call to the system's clock.

use std::sync::LazyLock;
use std::time::{Duration, Instant};

/// The processor's counter, fenced so that no other instruction overlaps the reading.
#[inline(always)]
fn ticks() -> u64 {
    // SAFETY: These instructions only read the counter.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        let (low, high): (u64, u64);
        std::arch::asm!("lfence", "rdtsc", "lfence", out("rax") low, out("rdx") high);
        high << 32 | low
    }
    // SAFETY: Likewise.
    #[cfg(target_arch = "aarch64")]
    unsafe {
        let ticks: u64;
        std::arch::asm!("isb", "mrs {}, cntvct_el0", "isb", out(reg) ticks);
        ticks
    }
}

struct Calibration {
    nanoseconds_per_tick: f64,
    /// What timing nothing gives.
    overhead_ticks: f64,
}

static CALIBRATION: LazyLock<Calibration> = LazyLock::new(|| {
    let (start, first_tick) = (Instant::now(), ticks());
    let mut overhead_ticks = f64::MAX;
    while start.elapsed() < Duration::from_millis(50) {
        let mut watch = Stopwatch::default();
        (0..1000).for_each(|_| watch.time(|| ()));
        overhead_ticks = overhead_ticks.min(watch.ticks as f64 / 1000.0);
    }
    let nanoseconds_per_tick = start.elapsed().as_nanos() as f64 / (ticks() - first_tick) as f64;
    Calibration { nanoseconds_per_tick, overhead_ticks }
});

/// Adds up the time of many short calls.
#[derive(Clone, Copy, Default)]
pub struct Stopwatch {
    ticks: u64,
    laps: u64,
}

impl Stopwatch {
    /// Runs and times `work`.
    #[inline(always)]
    pub fn time<T>(&mut self, work: impl FnOnce() -> T) -> T {
        let start = ticks();
        let result = work();
        self.ticks += ticks() - start;
        self.laps += 1;
        result
    }

    /// Whether it has run for over 2 ms, which no walk takes unless another task had the processor.
    pub fn was_preempted(self) -> bool {
        self.nanoseconds() > 2e6
    }

    /// The total, without the clock's own cost.
    pub fn nanoseconds(self) -> f64 {
        (self.ticks as f64 - self.laps as f64 * CALIBRATION.overhead_ticks)
            * CALIBRATION.nanoseconds_per_tick
    }
}

/// The middle one of `samples`.
pub fn median(samples: impl IntoIterator<Item = f64>) -> f64 {
    let mut samples: Vec<f64> = samples.into_iter().collect();
    samples.sort_by(f64::total_cmp);
    samples[samples.len() / 2]
}

impl std::ops::Add for Stopwatch {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self { ticks: self.ticks + other.ticks, laps: self.laps + other.laps }
    }
}
