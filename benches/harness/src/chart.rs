//! Concurrency and backlog over time, leveret beside Spring.

use std::path::Path;

use anyhow::Result;
use plotters::coord::Shift;
use plotters::prelude::*;

use crate::contender::Contender;
use crate::measure::{Outcome, Point, Summary, Trace};

/// Colours that stay apart for colour-blind readers.
const LINES: [(Contender, RGBColor); 3] = [
    (Contender::LeveretLapin, RGBColor(0, 114, 178)),
    (Contender::SpringDefault, RGBColor(213, 94, 0)),
    (Contender::SpringEager, RGBColor(120, 120, 120)),
];
const FONT: &str = "sans-serif";

struct Line<'a> {
    label: String,
    colour: RGBColor,
    trace: &'a Trace,
}

pub(crate) fn draw(outcome: &Outcome, path: &Path) -> Result<()> {
    let scenario = &outcome.scenario;
    let lines: Vec<_> = LINES
        .iter()
        .filter_map(|&(contender, colour)| Some(line(outcome.of(contender)?, colour)))
        .collect();

    let canvas = SVGBackend::new(path, (820, 520)).into_drawing_area();
    canvas.fill(&WHITE)?;
    let (min, max) = scenario.range.clone().into_inner();
    let title = format!("{}; concurrency {min}-{max}", scenario.about);
    let (top, bottom) = canvas.titled(&title, (FONT, 20))?.split_vertically(240);
    panel(&top, "concurrency", &lines, |_, point| point.concurrency as f64)?
        .configure_series_labels()
        .position(SeriesLabelPosition::UpperRight)
        .label_font((FONT, 16))
        .background_style(WHITE.mix(0.85))
        .draw()?;
    panel(&bottom, "backlog", &lines, |trace, point| trace.backlog(scenario, point) as f64)?;
    Ok(canvas.present()?)
}

/// The run of median length.
fn line(summary: &Summary, colour: RGBColor) -> Line<'_> {
    let mut traces: Vec<_> = summary.traces.iter().collect();
    traces.sort_by_key(|trace| trace.last().at);
    let trace = traces[traces.len() / 2];
    let ending = if trace.finished { "done in" } else { "cut off at" };
    let seconds = trace.last().at.as_secs_f64();
    Line { label: format!("{}: {ending} {seconds:.1} s", summary.contender.name()), colour, trace }
}

type Axis = plotters::coord::types::RangedCoordf64;

fn panel<'a, 'b: 'a>(
    area: &'a DrawingArea<SVGBackend<'b>, Shift>,
    name: &str,
    lines: &[Line<'_>],
    value: impl Fn(&Trace, Point) -> f64,
) -> Result<ChartContext<'a, SVGBackend<'b>, Cartesian2d<Axis, Axis>>> {
    let series = |Line { trace, .. }: &Line<'_>| -> Vec<(f64, f64)> {
        trace.points.iter().map(|&point| (point.at.as_secs_f64(), value(trace, point))).collect()
    };
    let points = lines.iter().flat_map(series);
    let (width, height) = points.fold((0.1, 1.0), |(w, h), (x, y)| (x.max(w), y.max(h)));

    let mut chart = ChartBuilder::on(area)
        .margin(12)
        .x_label_area_size(36)
        .y_label_area_size(72)
        .build_cartesian_2d(0.0..width, 0.0..height * 1.05)?;
    chart
        .configure_mesh()
        .max_light_lines(0)
        .bold_line_style(BLACK.mix(0.08))
        .label_style((FONT, 15))
        .x_desc("seconds")
        .y_desc(name)
        .y_labels(5)
        .y_label_formatter(&|value| format!("{value:.0}"))
        .draw()?;
    for line in lines {
        let style = line.colour.stroke_width(2);
        chart
            .draw_series(LineSeries::new(series(line), style))?
            .label(&line.label)
            .legend(move |(x, y)| PathElement::new([(x, y), (x + 20, y)], style));
    }
    Ok(chart)
}
