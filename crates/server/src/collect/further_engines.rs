//! The engines on a pod's other ports. Each counts, unless it is a proxy's copy of one before it.

use gpuscale_core::parse::{Likeness, Page};

/// One port with an engine, and what its last page was beside those of the ports before it.
pub struct Port<P> {
    pub place: P,
    last: Page,
    /// For each of those, whether it has been shown to be another engine.
    differs: Vec<bool>,
}

/// In the order in which they are read.
pub struct Ports<P>(pub Vec<Port<P>>);

impl<P> Ports<P> {
    /// The pages were read in this order.
    pub fn new(found: impl IntoIterator<Item = (P, Page)>) -> Self {
        let port = |(position, (place, last))| Port { place, last, differs: vec![false; position] };
        Self(found.into_iter().enumerate().map(port).collect())
    }

    /// Takes a new page for each port, and gives the pod's. A copy is not read again.
    pub fn combine(&mut self, pages: Vec<Page>) -> Option<Page> {
        let mut copies = Vec::new();
        for later in 1..pages.len() {
            for earlier in 0..later {
                let own = [&self.0[later].last, &pages[later]];
                match Page::likeness(own, [&self.0[earlier].last, &pages[earlier]]) {
                    Likeness::Other => self.0[later].differs[earlier] = true,
                    Likeness::Same if !self.0[later].differs[earlier] => copies.push(later),
                    _ => {}
                }
            }
        }
        self.0.iter_mut().zip(pages).for_each(|(port, page)| port.last = page);
        copies.dedup();
        for copy in copies.into_iter().rev() {
            self.0.remove(copy);
            self.0[copy..].iter_mut().for_each(|port| _ = port.differs.remove(copy));
        }
        let (first, others) = self.0.split_first()?;
        let counted = others.iter().filter(|port| port.differs.iter().all(|it| *it));
        Some(counted.fold(first.last.clone(), |all, port| all.with_engine_of(&port.last)))
    }
}
