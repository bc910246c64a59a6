//! Draws the main rows as bars, on a logarithmic scale.

use std::fmt::Write;

use crate::table::{Row, figure};
use crate::walkers::{ALL, OURS};

const LABELS_WIDTH: f64 = 110.0;
const PANEL_WIDTH: f64 = 200.0;
const BAR_PITCH: f64 = 22.0;
const TOP: f64 = 52.0;

/// An SVG document with a panel for each row.
pub fn draw(rows: &[&Row]) -> String {
    let width = LABELS_WIDTH + PANEL_WIDTH * rows.len() as f64;
    let height = TOP + BAR_PITCH * ALL.len() as f64 + 8.0;
    let mut svg = format!(
        "<svg xmlns='http://www.w3.org/2000/svg' viewBox='0 0 {width} {height}' \
         font-family='sans-serif' font-size='12'>\n<rect width='100%' height='100%' fill='white'/>\n\
         <text x='8' y='18' font-size='14'>Nanoseconds per frame (logarithmic; shorter is faster)</text>\n"
    );
    let mut add =
        |element: std::fmt::Arguments<'_>| writeln!(svg, "{element}").expect("a string grows");
    let top_of = |index: usize| TOP + BAR_PITCH * index as f64;
    for (index, walker) in ALL.iter().enumerate() {
        let (x, y) = (LABELS_WIDTH - 8.0, top_of(index) + 13.0);
        add(format_args!("<text x='{x}' y='{y}' text-anchor='end'>{}</text>", walker.name));
    }
    for (panel, row) in rows.iter().enumerate() {
        let x = LABELS_WIDTH + PANEL_WIDTH * panel as f64;
        add(format_args!("<text x='{x}' y='{}' font-weight='bold'>{}</text>", TOP - 8.0, row.name));
        for (index, &time) in row.times.iter().enumerate() {
            let length = time.map_or(0.0, |time| (time / 0.25).log10().max(0.05) * 36.0);
            let (y, fill) = (top_of(index), if index < OURS { "#c2410c" } else { "#94a3b8" });
            add(format_args!(
                "<rect x='{x}' y='{y}' width='{length:.1}' height='17' fill='{fill}'/>"
            ));
            add(format_args!(
                "<text x='{:.1}' y='{}'>{}</text>",
                x + length + 4.0,
                y + 13.0,
                figure(time)
            ));
        }
    }
    svg + "</svg>\n"
}
