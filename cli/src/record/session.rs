//! The loop that runs for as long as sampling does.

use std::time::{Duration, Instant};

use super::proc;
use super::recording::Recording;
use super::report::Progress;
use super::sampler::Sampler;
use super::signals::{Request, Signals};
use super::target::Target;

/// How often the target is looked at, and the progress drawn.
const INTERVAL: Duration = Duration::from_millis(50);

pub struct Session<'a> {
    target: Target,
    deadline: Option<Instant>,
    signals: &'a mut Signals,
}

impl<'a> Session<'a> {
    pub fn new(target: Target, duration: Option<Duration>, signals: &'a mut Signals) -> Self {
        let deadline = duration.and_then(|duration| Instant::now().checked_add(duration));
        Self { target, deadline, signals }
    }

    /// Samples until the target ends, the time is up, or the user has had enough.
    pub fn run(self, mut sampler: Box<dyn Sampler>, recording: &mut Recording) {
        let Target { process, is_child, .. } = self.target;
        let (start, mut progress) = (Instant::now(), Progress::new(is_child));
        let mut next_look = start;
        loop {
            let patience = sampler.advance(recording);
            let now = Instant::now();
            if now >= next_look {
                if proc::has_ended(process) {
                    break;
                }
                self.signals.follow_suspension(|| {
                    sampler.holds_suspended_target() || proc::is_suspended(process)
                });
                progress.show(now - start, recording.statistics());
                next_look = now + INTERVAL;
            }
            let left = self.deadline.map_or(INTERVAL, |it| it.saturating_duration_since(now));
            if left.is_zero() {
                break;
            }
            let patience = patience.min(left).min(next_look - now);
            match self.signals.wait(process, patience, &sampler.descriptors()) {
                Some(Request::Quit) => break,
                Some(Request::LookAtProgram) => next_look = now,
                None => {}
            }
        }
        recording.statistics().elapsed = start.elapsed();
        sampler.finish(recording);
    }
}
