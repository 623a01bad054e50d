//! The requests of a trailing span of time, and the late ones among them. Times are seconds.

use std::collections::VecDeque;

use gpuscale_policy::Count;

pub struct Window {
    bin_length: f64,
    bin_count: i64,
    /// By number, oldest first.
    bins: VecDeque<(i64, Count)>,
}

impl Window {
    pub fn new(length: f64, bin_count: i64) -> Self {
        Self { bin_length: length / bin_count as f64, bin_count, bins: VecDeque::new() }
    }

    /// Takes over a total that another leader had at that time. When its requests came is not
    /// known, so they leave the window evenly.
    pub fn restore(&mut self, time: f64, total: Count) {
        let bins = self.bin_count as f64;
        let part = Count { judged: total.judged / bins, late: total.late / bins };
        let last = self.number(time);
        self.bins = (last + 1 - self.bin_count..=last).map(|number| (number, part)).collect();
    }

    pub fn add(&mut self, now: f64, count: Count) {
        let number = self.number(now);
        while self.bins.pop_front_if(|(old, _)| *old + self.bin_count <= number).is_some() {}
        match self.bins.back_mut() {
            Some((last, bin)) if *last == number => bin.add(count),
            _ => self.bins.push_back((number, count)),
        }
    }

    pub fn total(&self) -> Count {
        let mut total = Count::default();
        self.bins.iter().for_each(|(_, bin)| total.add(*bin));
        total
    }

    fn number(&self, time: f64) -> i64 {
        (time / self.bin_length).floor() as i64
    }
}
