//! A run's curve, in block characters.

use clotho_app::Metrics;

const HEIGHT: usize = 5;
const WIDTH: usize = 60;
const EIGHTHS: [char; 9] = [' ', '▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];

/// The reward, or on fixed data the loss.
pub fn curve(steps: &[Metrics]) -> String {
    if steps.iter().any(|step| step.epoch.is_some()) {
        draw("loss", &Vec::from_iter(steps.iter().map(|step| step.loss)))
    } else {
        draw("reward", &Vec::from_iter(steps.iter().map(|step| step.reward)))
    }
}

/// A column for each step, or for each few in a long run. The scale covers at least 0 to 1.
fn draw(name: &str, values: &[Option<f64>]) -> String {
    let mean = |steps: &[Option<f64>]| {
        let count = steps.iter().flatten().count();
        (count > 0).then(|| steps.iter().flatten().sum::<f64>() / count as f64)
    };
    let columns = Vec::from_iter(values.chunks(values.len().div_ceil(WIDTH).max(1)).map(mean));
    let (low, high) =
        columns.iter().flatten().fold((0.0, 1.0), |(low, high), &value| (value.min(low), value.max(high)));
    let eighths = |value: f64| ((value - low) / (high - low) * (8 * HEIGHT) as f64).round() as usize;
    let line = |row: usize| {
        let label = match row {
            0 => format!("{low:.2}"),
            _ if row == HEIGHT - 1 => format!("{high:.2}"),
            _ if row == HEIGHT / 2 => name.to_owned(),
            _ => String::new(),
        };
        let cells =
            columns.iter().map(|column| EIGHTHS[column.map_or(0, eighths).saturating_sub(8 * row).min(8)]);
        format!("{label:>6} │{}\n", String::from_iter(cells).trim_end())
    };
    (0..HEIGHT).rev().map(line).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_column_is_as_tall_as_its_reward_and_a_missing_one_is_blank() {
        let drawn = draw("reward", &[Some(0.1), None, Some(0.5), Some(1.0)]);
        assert_eq!(drawn, "  1.00 │   █\n       │   █\nreward │  ▄█\n       │  ██\n  0.00 │▄ ██\n");
    }

    #[test]
    fn a_long_run_fits_the_width() {
        assert!(
            draw("loss", &[Some(1.0); 2500])
                .lines()
                .all(|line| (WIDTH..=WIDTH + 8).contains(&line.chars().count()))
        );
    }
}
