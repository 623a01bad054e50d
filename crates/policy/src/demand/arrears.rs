//! The work that too few pods have left undone, for a metric that cannot show a queue.
//!
//! Seven GPUs at 60 make 420. When four are lost, the rest read 300, however much waits for them. Once
//! the four are back, all read 100 until that has been made up for, and 700 is no rise (safety rule 2).

use gpuscale_fleet::rates::Average;
use gpuscale_fleet::tuning;

#[derive(Default)]
pub struct Arrears {
    usual: Average,
    /// The total that is missing, times its seconds.
    owed: f64,
}

impl Arrears {
    /// Gives the usual total while anything is owed. Up to `within_target`, the pods have room.
    pub fn note(&mut self, total: f64, within_target: f64, seconds: f64) -> Option<f64> {
        let tuning = tuning();
        let usual = self.usual.value();
        let repaid = if total < usual.min(within_target) {
            // Pods with room have nothing to make up for.
            usual * tuning.recent / tuning.settling
        } else if total > usual {
            // However little room the target leaves, a true rise must not wait for long.
            (total - usual).max(usual / 2.0)
        } else {
            total - usual
        };
        let owed = self.owed - repaid * seconds;
        // Clients do not wait for ever.
        self.owed = owed.min(usual * tuning.recent).max(0.0);
        if self.owed == 0.0 {
            self.usual.add(total, seconds, tuning.study);
        }
        (self.owed > 0.0).then_some(usual)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Seven GPUs at `target`, of which four are lost. Gives the seconds for which 700 is then no rise.
    fn patience(target: f64, outage: u32) -> usize {
        let mut arrears = Arrears::default();
        let mut note = |total: f64, pods: f64| arrears.note(total, pods * target, 1.0);
        assert!((0..300).all(|_| note(7.0 * target, 7.0).is_none()));
        assert!((0..outage).all(|_| note(300.0, 3.0) == Some(7.0 * target)));
        (0..3600).take_while(|_| note(700.0, 7.0).is_some()).count()
    }

    #[test]
    fn a_total_is_no_rise_until_the_work_has_been_made_up_for() {
        assert_eq!(patience(60.0, 120), 120 * (420 - 300) / (700 - 420));
    }

    #[test]
    fn a_rise_counts_within_four_minutes_however_high_the_target() {
        assert_eq!(patience(90.0, 3000), 239);
    }
}
