//! What one GPU costs for an hour.

use std::str::FromStr;

#[derive(Clone, Debug, PartialEq)]
pub struct Price {
    /// Words of a model's name. With none it is for any other GPU.
    pub model: String,
    pub amount: f64,
}

#[derive(Clone, Debug, Default)]
pub struct Prices(pub Vec<Price>);

impl FromStr for Price {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (model, amount) = text.rsplit_once('=').unwrap_or(("", text));
        let has_model = !text.contains('=') || words(model).next().is_some();
        let amount = amount.trim().parse().ok().filter(|it| (0.0..=1e9).contains(it) && has_model);
        let amount =
            amount.ok_or("expected a number such as 2.50, with no currency, or H100=2.50")?;
        Ok(Self { model: model.trim().into(), amount })
    }
}

impl Price {
    /// By whole words, so that `L4` is no `L40S`.
    pub fn is_for(&self, model: &str) -> bool {
        words(&self.model).all(|wanted| words(model).any(|word| word.eq_ignore_ascii_case(wanted)))
    }
}

impl Prices {
    pub fn are_given(&self) -> bool {
        !self.0.is_empty()
    }

    /// The one that names most of it, and of those the last.
    pub fn of(&self, model: Option<&str>) -> Option<f64> {
        let fitting = self.0.iter().filter(|price| price.is_for(model.unwrap_or_default()));
        fitting.max_by_key(|price| words(&price.model).count()).map(|price| price.amount)
    }
}

fn words(name: &str) -> impl Iterator<Item = &str> {
    name.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_gpu_has_the_price_that_names_most_of_its_model() {
        let given = ["a100 80gb=3", "A100=2", "L4=0.5", "1"];
        let prices = Prices(given.iter().flat_map(|it| it.parse()).collect());
        let models = ["NVIDIA A100-SXM4-80GB", "NVIDIA A100-PCIE-40GB", "nvidia l4", "NVIDIA L40S"];
        assert_eq!(models.map(|it| prices.of(Some(it))), [3.0, 2.0, 0.5, 1.0].map(Some));
        assert_eq!(Prices(prices.0[..3].into()).of(None), None);
    }
}
