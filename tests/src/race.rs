//! Runs benchmarks' contenders in turn, many times over, so that noise falls on all alike.

use std::{env, time::Duration};

/// Does some work, and returns the time that one item of it took.
pub type Contender<'a> = (&'static str, Box<dyn FnMut() -> Duration + 'a>);

/// Whether the command line asks for this section. With no name given, it asks for all.
pub fn wanted(section: &str) -> bool {
    let mut names = env::args()
        .skip(1)
        .filter(|word| !word.starts_with('-'))
        .peekable();
    names.peek().is_none() || names.any(|name| section.contains(&name))
}

/// Each contender's time in each round.
#[derive(Debug)]
pub struct Results(Vec<(&'static str, Vec<f64>)>);

/// Runs one round to warm up and `rounds` more, each in a new order, and prints the medians.
pub fn race(title: &str, rounds: usize, mut contenders: Vec<Contender>) -> Results {
    let mut results: Vec<_> = contenders
        .iter()
        .map(|(name, _)| (*name, Vec::new()))
        .collect();
    let (mut order, mut rng) = (
        (0..contenders.len()).collect::<Vec<_>>(),
        fastrand::Rng::with_seed(0),
    );
    for round in 0..=rounds {
        rng.shuffle(&mut order);
        for &index in &order {
            let time = contenders[index].1();
            results[index]
                .1
                .extend((round > 0).then_some(time.as_secs_f64()));
        }
    }
    println!("\n{title}");
    for (name, times) in &results {
        println!(
            "  {name:<40} {:>10.2} µs",
            quartiles(times.clone())[1] * 1e6
        );
    }
    Results(results)
}

fn quartiles(mut values: Vec<f64>) -> [f64; 3] {
    values.sort_by(f64::total_cmp);
    [1, 2, 3].map(|quarter| values[values.len() * quarter / 4])
}

impl Results {
    /// Prints `a`'s time over `b`'s: the median of the rounds, and their middle half.
    pub fn ratio(&self, a: &str, b: &str) {
        let times = |wanted| &self.0.iter().find(|(name, _)| *name == wanted).unwrap().1;
        let [low, median, high] =
            quartiles(times(a).iter().zip(times(b)).map(|(a, b)| a / b).collect());
        println!("  => {median:.2} ({low:.2} to {high:.2})  {a} / {b}");
    }
}
