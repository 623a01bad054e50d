//! The words of a stored status.

/// Defines an enum whose variants are written as their names. Any other word is kept in `Other`.
macro_rules! vocabulary {
    ($(#[$attribute:meta])* $name:ident { $($(#[$note:meta])* $word:ident,)* }) => {
        $(#[$attribute])*
        #[derive(Clone, Debug, PartialEq, Eq, strum::Display)]
        #[derive(serde::Deserialize, serde::Serialize)]
        pub enum $name {
            $($(#[$note])* $word,)*
            /// A word that another release has stored.
            #[serde(untagged)]
            #[strum(transparent)]
            Other(String),
        }
    };
}

pub(crate) use vocabulary;
