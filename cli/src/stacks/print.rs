//! Stacks as text or JSON.

use std::collections::HashMap;
use std::io::{self, Write};
use std::time::Duration;

use serde_json::{Map, Value, json};

use super::Options;
use super::names::Names;
use super::walk::{Frame, Stack};
use crate::addresses::call_json;
use crate::failure::{Outcome, path_text, text};
use crate::lines::{self, Output};

pub fn all(
    stacks: &[Stack],
    mut names: Names<'_>,
    options: &Options,
    stood_still: Option<Duration>,
) -> Outcome {
    let (groups, mut out) = (groups(stacks, options.group), lines::output());
    if options.json {
        let groups: Vec<Value> = groups.iter().map(|group| group_json(group, &mut names)).collect();
        let seconds = stood_still.map(|time| time.as_secs_f64());
        writeln!(
            out,
            "{}",
            json!({ "version": 1, "stood_still_seconds": seconds, "stacks": groups })
        )?;
    } else {
        groups.iter().try_for_each(|group| print_group(group, &mut names, &mut out))?;
    }
    out.flush()?;
    // Freeing the debug information would only take time.
    std::mem::forget(names);
    Ok(())
}

fn groups(stacks: &[Stack], joins_equals: bool) -> Vec<Vec<&Stack>> {
    let (mut groups, mut places) = (Vec::<Vec<&Stack>>::new(), HashMap::new());
    for stack in stacks {
        let new = groups.len();
        match if joins_equals {
            *places.entry((&stack.frames, &stack.cut_short)).or_insert(new)
        } else {
            new
        } {
            place if place == new => groups.push(vec![stack]),
            place => groups[place].push(stack),
        }
    }
    groups
}

fn print_group(group: &[&Stack], names: &mut Names<'_>, out: &mut Output) -> io::Result<()> {
    for stack in group {
        write!(out, "Thread {}", stack.thread)?;
        stack.name.iter().try_for_each(|name| write!(out, " \"{}\"", text(name)))?;
        stack
            .signal
            .iter()
            .try_for_each(|&signal| write!(out, " (got {})", signal_name(signal)))?;
        writeln!(out)?;
    }
    for (number, frame) in group[0].frames.iter().enumerate() {
        let place = names.at(frame.site);
        let (own, inlined) =
            place.shown.split_last().map_or(("??", &[][..]), |(own, inlined)| (own, inlined));
        inlined.iter().try_for_each(|call| writeln!(out, "   (inlined) {call}"))?;
        write!(out, "#{number} {:#018x} {own}", frame.site.ip)?;
        if let Some(module) = &place.module {
            write!(
                out,
                " [{}+{:#x}]",
                path_text(module.path()),
                module.relative_address(frame.site.ip)
            )?;
        }
        let marks = [
            (frame.site.is_interrupted(), "interrupted"),
            (frame.is_guessed, "guessed"),
            (frame.site.is_signal_frame, "signal frame"),
        ];
        marks
            .iter()
            .filter(|(applies, _)| *applies)
            .try_for_each(|(_, mark)| write!(out, " ({mark})"))?;
        for row in frame.registers.chunks(4) {
            write!(out, "\n  ")?;
            row.iter()
                .try_for_each(|(register, value)| write!(out, "{register:>5} {value:#018x}"))?;
        }
        writeln!(out)?;
    }
    group[0]
        .cut_short
        .iter()
        .try_for_each(|cause| writeln!(out, "   ... the walk stops here: {cause}"))?;
    writeln!(out)
}

fn signal_name(signal: i32) -> String {
    signal_hook::low_level::signal_name(signal).map_or(format!("signal {signal}"), Into::into)
}

fn group_json(group: &[&Stack], names: &mut Names<'_>) -> Value {
    let threads = group
        .iter()
        .map(|stack| json!({ "id": stack.thread, "name": stack.name, "signal": stack.signal }));
    let frames = group[0].frames.iter().map(|frame| frame_json(frame, names));
    json!({ "threads": Value::from_iter(threads), "frames": Value::from_iter(frames), "cut_short": group[0].cut_short })
}

fn frame_json(frame: &Frame, names: &mut Names<'_>) -> Value {
    let (place, hex) = (names.at(frame.site), |number: u64| format!("{number:#x}"));
    let registers =
        frame.registers.iter().map(|&(register, value)| (register.to_string(), hex(value).into()));
    json!({
        "address": hex(frame.site.ip),
        "module": place.module.as_ref().map(|module| module.path().to_string_lossy()),
        "module_address": place.module.as_ref().map(|module| hex(module.relative_address(frame.site.ip))),
        "calls": Value::from_iter(place.calls.iter().map(call_json)),
        "interrupted": frame.site.is_interrupted(),
        "guessed": frame.is_guessed,
        "signal_frame": frame.site.is_signal_frame,
        "registers": Map::from_iter(registers),
    })
}
