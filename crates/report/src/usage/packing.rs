//! The nodes that would have been empty, had the pods been packed on as few as can hold them.

use std::collections::BTreeMap;

/// Of the sum of many small parts of a minute.
const ROUNDING: f32 = 0.001;

/// Pods could move between the nodes that have the same.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Kind {
    pub cluster: Option<String>,
    pub model: Option<String>,
}

/// Of one piece of the history.
#[derive(Default)]
pub struct Packing {
    nodes: BTreeMap<(Kind, String), Node>,
}

struct Node {
    gpus: u32,
    /// For each minute, those that are known to be free.
    free: Vec<f32>,
}

/// GPU-hours, and their cost.
#[derive(Clone, Copy, Debug, Default)]
pub struct Packable {
    pub hours: f64,
    pub cost: f64,
}

fn add_to(sums: &mut [f32], parts: &[f32]) {
    sums.iter_mut().zip(parts).for_each(|(sum, part)| *sum += part);
}

impl Packing {
    pub fn add_gpu(&mut self, kind: Kind, node: String, free: &[f32]) {
        let empty = || Node { gpus: 0, free: vec![0.0; free.len()] };
        let node = self.nodes.entry((kind, node)).or_insert_with(empty);
        node.gpus += 1;
        add_to(&mut node.free, free);
    }

    /// `None` if no series has named its node. A price that is not known is NaN.
    pub fn packable(&self, price: impl Fn(&Kind) -> f64) -> Option<Packable> {
        let mut by_size: BTreeMap<(&Kind, u32), Vec<f32>> = BTreeMap::new();
        for ((kind, _), Node { gpus, free }) in &self.nodes {
            add_to(by_size.entry((kind, *gpus)).or_insert_with(|| vec![0.0; free.len()]), free);
        }
        let mut sum = Packable::default();
        for ((kind, size), free) in &by_size {
            let nodes = free.iter().map(|free| (free / *size as f32 + ROUNDING).floor());
            let hours = nodes.map(f64::from).sum::<f64>() * f64::from(*size) / 60.0;
            sum.hours += hours;
            sum.cost += if hours > 0.0 { hours * price(kind) } else { 0.0 };
        }
        (!by_size.is_empty()).then_some(sum)
    }
}
