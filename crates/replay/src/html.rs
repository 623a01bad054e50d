//! The parts of a self-contained page with plots and no script, for `replay` and `report`.

use std::fmt::{self, Write};
use std::ops::Range;

const STYLE: &str = "\
    body{font:15px/1.5 system-ui,sans-serif;max-width:66em;margin:2em auto;padding:0 1em;\
    color:#222;background:#fff}\
    h1,h2,p,li{overflow-wrap:anywhere}h2{font-size:1.15em;margin:1.6em 0 .3em}\
    table{border-collapse:collapse;margin-bottom:1em}pre{background:#f2f2f2;padding:1em;overflow:auto}\
    th,td{padding:.2em .8em;text-align:right;border-bottom:1px solid #ddd}\
    th:first-child,td:first-child{text-align:left}\
    svg{width:100%;font-size:12px}path{fill:none;stroke-width:1.5;stroke-linecap:round}\
    dl{display:flex;flex-wrap:wrap;gap:1em}dl div{flex:1 1 10em;background:#f2f2f2;padding:.8em}\
    dd{margin:0}dd b{display:block;font-size:1.7em}";

/// The plotted area, in a picture of 920 by 240.
const LEFT: f64 = 50.0;
const WIDTH: f64 = 820.0;
const BOTTOM: f64 = 210.0;
const HEIGHT: f64 = 200.0;
pub const MARK_COLOUR: &str = "#b2182b";
const QUARTERS: [f64; 5] = [0.0, 0.25, 0.5, 0.75, 1.0];

pub struct Line {
    pub colour: &'static str,
    /// At even steps. A NaN leaves a gap.
    pub values: Vec<f64>,
}

/// The time from left to right.
pub struct Axis {
    labels: [String; 5],
    shaded: f64,
    marks: Vec<Range<f64>>,
}

impl Axis {
    /// `label` names a place from 0 to 1.
    pub fn new(label: impl Fn(f64) -> String) -> Self {
        Self { labels: QUARTERS.map(label), shaded: 0.0, marks: Vec::new() }
    }

    /// From the left, up to this place.
    pub fn shaded(self, shaded: f64) -> Self {
        Self { shaded, ..self }
    }

    /// Each gets a tick above the plot.
    pub fn marked(self, marks: Vec<Range<f64>>) -> Self {
        Self { marks, ..self }
    }
}

/// Fit for an element's text and for a quoted attribute.
pub fn escape(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;")
}

pub fn head(title: &str) -> String {
    format!(
        "<!doctype html>\n<html lang=en><meta charset=utf-8>\
         <meta name=viewport content=\"width=device-width\">\
         <meta http-equiv=Content-Security-Policy \
         content=\"default-src 'none'; style-src 'unsafe-inline'\">\
         <title>{}</title><style>{STYLE}</style>\n",
        escape(title)
    )
}

/// With its title as a heading. Values over `ceiling` are drawn at the top.
pub fn plot(
    page: &mut String,
    axis: &Axis,
    title: &str,
    lines: &[Line],
    ceiling: f64,
) -> fmt::Result {
    let values = lines.iter().flat_map(|line| &line.values);
    let highest = values.fold(0.0, |a: f64, b| a.max(*b)).min(ceiling).max(0.01);
    let power = 10_f64.powf((highest / 4.0).log10().floor());
    let top = 4.0 * (highest / 4.0 / power).ceil() * power;
    let title = escape(title);
    writeln!(
        page,
        "<h2>{title}</h2><svg viewBox=\"0 0 920 240\" role=img aria-label=\"{title}\">\
         <rect x={LEFT} y=10 width={:.0} height={HEIGHT} fill=\"#f2f2f2\" />",
        WIDTH * axis.shaded
    )?;
    for (quarter, label) in QUARTERS.into_iter().zip(&axis.labels) {
        let x = LEFT + WIDTH * quarter;
        let y = BOTTOM - HEIGHT * quarter;
        writeln!(
            page,
            "<line x1={LEFT} x2={} y1={y} y2={y} stroke=\"#ddd\" />\
             <text x=44 y={y} dy=4 text-anchor=end>{}</text>\
             <text x={x} y=230 text-anchor=middle>{label}</text>",
            LEFT + WIDTH,
            (top * quarter * 1e4).round() / 1e4,
        )?;
    }
    for Range { start, end } in &axis.marks {
        let x = LEFT + WIDTH * start;
        let width = (WIDTH * (end - start)).max(1.0);
        writeln!(page, "<rect x={x:.1} y=0 width={width:.1} height=7 fill=\"{MARK_COLOUR}\" />")?;
    }
    lines.iter().try_for_each(|line| draw(page, line, top))?;
    writeln!(page, "</svg>")
}

fn draw(page: &mut String, Line { colour, values }: &Line, top: f64) -> fmt::Result {
    write!(page, "<path stroke=\"{colour}\" d=\"")?;
    for (at, value) in values.iter().enumerate().filter(|(_, value)| !value.is_nan()) {
        let x = LEFT + WIDTH * (at as f64 + 0.5) / values.len() as f64;
        let y = BOTTOM - HEIGHT * (value / top).min(1.0);
        if at == 0 || values[at - 1].is_nan() {
            write!(page, "M{x:.1},{y:.1}")?;
        }
        write!(page, "L{x:.1},{y:.1}")?;
    }
    writeln!(page, "\" />")
}
