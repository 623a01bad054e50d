//! The nodes that a pod may be placed on, by their labels and taints.

use super::node::{Digest, Node, Taint};

/// As a label, for a pod that asks for nodes by their names.
pub const NODE_NAME: &str = "metadata.name";

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Placement {
    /// A node must meet all conditions of one of them. With none, any node does.
    pub terms: Vec<Vec<NodeCondition>>,
    pub tolerations: Vec<Toleration>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct NodeCondition {
    pub key: Digest,
    pub test: NodeTest,
}

#[derive(Clone, Debug, PartialEq)]
pub enum NodeTest {
    In(Vec<Digest>),
    NotIn(Vec<Digest>),
    Exists,
    DoesNotExist,
    Over(i64),
    Under(i64),
}

/// `None` stands for any.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Toleration {
    pub key: Option<Digest>,
    pub value: Option<Digest>,
    pub effect: Option<Digest>,
}

impl Placement {
    pub fn admits(&self, name: &str, node: &Node) -> bool {
        let is_met = |term: &Vec<NodeCondition>| term.iter().all(|it| it.holds(name, node));
        let is_tolerated = |taint: &Taint| self.tolerations.iter().any(|it| it.covers(taint));
        (self.terms.is_empty() || self.terms.iter().any(is_met))
            && node.taints.iter().all(is_tolerated)
    }
}

impl NodeCondition {
    fn holds(&self, name: &str, node: &Node) -> bool {
        let own_name = (self.key == Digest::of(NODE_NAME)).then(|| Digest::of(name));
        let value = own_name.or_else(|| node.label(self.key));
        let number = || node.numbers.iter().find(|(key, _)| *key == self.key).map(|(_, it)| *it);
        match &self.test {
            NodeTest::In(values) => value.is_some_and(|it| values.contains(&it)),
            NodeTest::NotIn(values) => value.is_none_or(|it| !values.contains(&it)),
            NodeTest::Exists => value.is_some(),
            NodeTest::DoesNotExist => value.is_none(),
            NodeTest::Over(bound) => number().is_some_and(|it| it > *bound),
            NodeTest::Under(bound) => number().is_some_and(|it| it < *bound),
        }
    }
}

impl Toleration {
    fn covers(&self, taint: &Taint) -> bool {
        [(self.key, taint.key), (self.value, taint.value), (self.effect, taint.effect)]
            .iter()
            .all(|(own, of_taint)| own.is_none_or(|own| own == *of_taint))
    }
}
