//! From a curve of requests over time to requests.

use gpuscale_core::text::excerpt;

use super::cells;
use super::columns::Curve;
use super::error::TraceError;
use super::{REQUEST_LIMIT, Row};

/// Of the steps between a panel's rows, this part is the usual one.
const MOST_STEPS: f64 = 0.8;

/// One for each row.
#[derive(Default)]
pub(super) struct Points {
    heights: Vec<f64>,
    first_bad: Option<String>,
}

impl Points {
    pub fn add(&mut self, text: &str, curve: &Curve) {
        let is_whole = !curve.is_rate && cells::has_thousands(text);
        let height = if is_whole { cells::count(text) } else { cells::number(text) };
        match height.filter(|height| *height >= 0.0) {
            Some(height) => self.heights.push(height),
            None => self.first_bad = self.first_bad.take().or_else(|| Some(excerpt(text))),
        }
    }

    /// Each row lasts for as long as rows usually do, so a gap has no requests.
    pub fn requests(&self, rows: &[Row], curve: &Curve) -> Result<Vec<Row>, TraceError> {
        if curve.has_rivals {
            return Err(TraceError::SeveralCurves);
        }
        if let Some(text) = &self.first_bad {
            return Err(TraceError::BadHeight(text.clone()));
        }
        let steps = sorted_steps(rows);
        if steps.first().is_none_or(|step| *step <= 0.0) || self.heights.len() != rows.len() {
            return Err(TraceError::UnevenCurve(curve.column.name.clone()));
        }
        let usual_step = steps[steps.len() / 2];
        let counted_over = if curve.is_rate { 1.0 } else { curve.window.unwrap_or(usual_step) };
        let factor = usual_step / counted_over;
        let total = self.heights.iter().sum::<f64>() * factor;
        if total > REQUEST_LIMIT as f64 || total.is_nan() {
            return Err(TraceError::CurveTooLarge(total));
        }
        let mut points = Vec::from_iter(rows.iter().zip(&self.heights));
        points.sort_by(|a, b| a.0.time.total_cmp(&b.0.time));
        let mut random = fastrand::Rng::with_seed(1);
        let mut requests = Vec::new();
        requests.try_reserve_exact(total as usize + 1).map_err(|_| TraceError::NoMemory)?;
        let mut due = 0.0;
        for (row, height) in points {
            due += height * factor;
            while (requests.len() as f64) < due.round() {
                requests.push(Row { time: row.time + random.f64() * usual_step, ..*row });
            }
        }
        Ok(requests)
    }
}

/// Whether the rows come at the steps of a panel. A busy log in whole seconds does too, but it
/// repeats its times.
pub(super) fn is_regular(rows: &[Row]) -> bool {
    let mut steps = sorted_steps(rows);
    let repeats = steps.first() == Some(&0.0);
    steps.retain(|step| *step > 0.0);
    let Some(usual) = steps.get(steps.len() / 2) else { return false };
    let alike = steps.iter().filter(|step| (*step - usual).abs() <= usual / 100.0).count();
    alike as f64 >= steps.len() as f64 * MOST_STEPS && (*usual > 1.0 || !repeats)
}

fn sorted_steps(rows: &[Row]) -> Vec<f64> {
    let mut times = Vec::from_iter(rows.iter().map(|row| row.time));
    times.sort_by(f64::total_cmp);
    let mut steps = Vec::from_iter(times.windows(2).map(|pair| pair[1] - pair[0]));
    steps.sort_by(f64::total_cmp);
    steps
}
