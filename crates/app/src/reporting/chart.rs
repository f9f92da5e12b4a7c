//! A run's metrics as SVG. The drawing is black: a page's CSS colours grid lines (`line`), curves
//! (`polyline`), points (`circle`) and labels (`text`).

use std::error::Error;

use plotters::prelude::*;
use serde::Serialize;

use crate::{AppError, Metrics};

const SIZE: (u32, u32) = (420, 170);

type Figure = fn(&Metrics) -> Option<f64>;

const FIGURES: [(&str, Figure); 10] = [
    ("Reward", |step| step.reward),
    ("Success", |step| step.success),
    ("Held-out success", |step| step.others.get("eval/success").copied()),
    ("Loss", |step| step.loss),
    ("Share ranked right", |step| step.accuracy),
    ("Entropy", |step| step.entropy),
    ("Gradient norm", |step| step.gradient_norm.map(f64::from)),
    ("KL from the start", |step| step.kl),
    ("Share cut off", |step| step.truncated),
    ("Seconds a step", |step| Some(step.seconds)),
];

#[derive(Serialize)]
pub struct Chart {
    pub(super) title: &'static str,
    latest: f64,
    pub(super) svg: String,
    #[serde(skip)]
    pub(super) points: Vec<(usize, f64)>,
}

/// One for each figure that the run has. The axis spans the plan, so a curve grows from the left.
pub fn charts(metrics: &[Metrics], planned_steps: usize) -> Result<Vec<Chart>, AppError> {
    let last_step = metrics.last().map_or(0, |last| last.step).max(planned_steps).max(1);
    let mut charts = Vec::new();
    for (title, figure) in FIGURES {
        let points = Vec::from_iter(metrics.iter().filter_map(|step| Some((step.step, figure(step)?))));
        let Some(&(_, latest)) = points.last() else { continue };
        let mut svg = String::new();
        draw(&points, last_step, &mut svg)
            .map_err(|error| AppError::Failed(format!("cannot draw the chart `{title}`: {error}")))?;
        charts.push(Chart { title, latest, svg, points });
    }
    Ok(charts)
}

fn draw(points: &[(usize, f64)], last_step: usize, svg: &mut String) -> Result<(), Box<dyn Error>> {
    let (low, high) = points.iter().fold((0.0, 0.0), |(low, high), &(_, y)| (y.min(low), y.max(high)));
    let high = if high - low < 1e-9 { 1.0 } else { high + 0.05 * (high - low) };
    let area = SVGBackend::with_string(svg, SIZE).into_drawing_area();
    let mut chart = ChartBuilder::on(&area)
        .margin(6)
        .x_label_area_size(18)
        .y_label_area_size(32)
        .build_cartesian_2d(0..last_step, low..high)?;
    let mut mesh = chart.configure_mesh();
    mesh.disable_x_mesh().light_line_style(TRANSPARENT).bold_line_style(BLACK);
    mesh.axis_style(TRANSPARENT).set_all_tick_mark_size(3).x_labels(8).y_labels(6).draw()?;
    // A step without the figure is a gap, never a zero and never a line drawn across it.
    for stretch in points.chunk_by(|a, b| b.0 == a.0 + 1) {
        match stretch {
            [alone] => chart.draw_series([Circle::new(*alone, 2, BLACK.filled())])?,
            _ => chart.draw_series(LineSeries::new(stretch.iter().copied(), BLACK))?,
        };
    }
    Ok(area.present()?)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn loss(values: &[Option<f64>]) -> Option<Chart> {
        let steps = (1..).zip(values).map(|(step, &loss)| Metrics { step, loss, ..Metrics::default() });
        charts(&Vec::from_iter(steps), 10).unwrap().into_iter().find(|chart| chart.title == "Loss")
    }

    #[test]
    fn a_step_without_the_figure_breaks_the_curve() {
        let Chart { svg, latest, .. } =
            loss(&[Some(1.0), Some(2.0), None, Some(3.0), None, Some(-1.0), Some(0.5), None]).unwrap();
        assert_eq!((svg.matches("<polyline").count(), svg.matches("<circle").count(), latest), (2, 1, 0.5));
    }

    #[test]
    fn a_figure_that_the_run_never_had_has_no_chart() {
        assert!(loss(&[None, None]).is_none());
        assert!(charts(&[], 0).unwrap().is_empty());
    }

    #[test]
    fn flat_tiny_and_huge_curves_are_drawn() {
        for value in [0.0, 1e-300, -1e-7, 3e38] {
            assert!(loss(&[Some(value); 2]).unwrap().svg.contains("<polyline"), "{value}");
        }
    }
}
