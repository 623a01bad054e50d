//! HPAs as people write them, under the real HPA controller.

mod advice;
mod own_metrics;
mod published;
