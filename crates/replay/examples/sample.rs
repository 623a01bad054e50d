//! Generates the sample trace: `cargo run -p gpuscale-replay --example sample | gzip -9n >
//! examples/trace.csv.gz`.

fn main() {
    let (mut random, mut time) = (fastrand::Rng::with_seed(1), 0.0_f64);
    let mut exponential = || -(1.0 - random.f64()).ln();
    println!("timestamp,duration");
    while time < 8.0 * 3600.0 {
        // A morning's rise, and a short rush in the sixth hour.
        let rush = (-((time - 5.5 * 3600.0) / 600.0).powi(2)).exp();
        time += exponential() / (0.3 + 1.7 * (time / 3600.0 * 0.35).sin().powi(2) + 1.5 * rush);
        println!("{time:.1},{:.0}", 2.0 + 14.0 * (exponential() + exponential()));
    }
}
