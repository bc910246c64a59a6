//! Stacks as text or JSON.

use std::collections::HashMap;
use std::io::{self, Write};
use std::time::Duration;

use serde_json::{Map, Value, json};
use unwind_cursor::Frame;

use super::Options;
use super::names::Names;
use super::walk::{Stack, Values};
use crate::addresses::call_json;
use crate::failure::{Outcome, text};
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
            crate::json::text(
                &json!({ "version": 1, "stood_still_seconds": seconds, "stacks": groups })
            )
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
        let mut place = groups.len();
        if joins_equals {
            // Each thread has its own stack pointers.
            let frames = stack
                .frames
                .iter()
                .map(|(frame, _)| (frame.ip, frame.lookup_address(), frame.is_guessed));
            place = *places.entry((Vec::from_iter(frames), &stack.cut_short)).or_insert(place);
        }
        match groups.get_mut(place) {
            Some(group) => group.push(stack),
            None => groups.push(vec![stack]),
        }
    }
    groups
}

fn print_group(group: &[&Stack], names: &mut Names<'_>, out: &mut Output) -> io::Result<()> {
    for stack in group {
        write!(out, "Thread {}", stack.thread)?;
        if let Some(name) = &stack.name {
            write!(out, " \"{}\"", text(name))?;
        }
        if let Some(signal) = stack.signal {
            write!(out, " (got {})", signal_name(signal))?;
        }
        writeln!(out)?;
    }
    for (number, (frame, registers)) in group[0].frames.iter().enumerate() {
        let named = names.at(frame);
        let (own, inlined) =
            named.shown.split_last().map_or(("??", &[][..]), |(own, inlined)| (own, inlined));
        inlined.iter().try_for_each(|call| writeln!(out, "   (inlined) {call}"))?;
        let mut line = frame.line(number).name(&own);
        if let Some(module) = &named.module {
            line = line.module(module.path(), module.relative_address(frame.ip));
        }
        write!(out, "{line}")?;
        for row in registers.chunks(4) {
            write!(out, "\n  ")?;
            row.iter()
                .try_for_each(|(register, value)| write!(out, "{register:>5} {value:#018x}"))?;
        }
        writeln!(out)?;
    }
    if let Some(cause) = &group[0].cut_short {
        writeln!(out, "   ... the walk stops here: {cause}")?;
    }
    // After the frames, since scripts expect those right under the heading.
    for cause in group.iter().filter_map(|stack| stack.cause.as_ref()) {
        writeln!(out, "Cause: {cause}")?;
    }
    writeln!(out)
}

fn signal_name(signal: i32) -> String {
    signal_hook::low_level::signal_name(signal).map_or(format!("signal {signal}"), Into::into)
}

fn group_json(group: &[&Stack], names: &mut Names<'_>) -> Value {
    let threads = group
        .iter()
        .map(|stack| json!({ "id": stack.thread, "name": stack.name, "signal": stack.signal, "cause": stack.cause }));
    let frames = group[0].frames.iter().map(|frame| frame_json(frame, names));
    json!({ "threads": Value::from_iter(threads), "frames": Value::from_iter(frames), "cut_short": group[0].cut_short })
}

fn frame_json((frame, registers): &(Frame, Values), names: &mut Names<'_>) -> Value {
    let (named, hex) = (names.at(frame), |number: u64| format!("{number:#x}"));
    let registers =
        registers.iter().map(|&(register, value)| (register.to_string(), hex(value).into()));
    json!({
        "address": hex(frame.ip),
        "module": named.module.as_ref().map(|module| module.path().to_string_lossy()),
        "module_address": named.module.as_ref().map(|module| hex(module.relative_address(frame.ip))),
        "calls": Value::from_iter(named.calls.iter().map(call_json)),
        "interrupted": frame.ip_is_exact && !frame.is_signal_frame,
        "guessed": frame.is_guessed,
        "signal_frame": frame.is_signal_frame,
        "registers": Map::from_iter(registers),
    })
}
