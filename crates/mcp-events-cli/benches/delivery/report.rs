//! The table, printed a row at a time.

pub(crate) enum Target {
    AtLeast(f64),
    AtMost(f64),
    None,
}

/// Two rates from one round.
#[derive(Clone, Copy)]
pub(crate) struct Pair {
    pub(crate) rate: f64,
    pub(crate) baseline: f64,
}

impl Pair {
    /// The round whose pair has the median ratio.
    pub(crate) fn median_round<R: Copy>(mut rounds: Vec<R>, pair: impl Fn(R) -> Self) -> R {
        rounds.sort_by(|&one, &other| pair(one).percent().total_cmp(&pair(other).percent()));
        rounds[rounds.len() / 2]
    }

    /// The one whose ratio is the median.
    pub(crate) fn median(pairs: Vec<Self>) -> Self {
        Self::median_round(pairs, |pair| pair)
    }

    pub(crate) fn percent(self) -> f64 {
        100.0 * self.rate / self.baseline
    }
}

pub(crate) struct Report {
    missed: usize,
}

impl Report {
    pub(crate) fn begin() -> Self {
        println!("| Work | Measured | Target | Met |\n|---|---|---|---|");
        Self { missed: 0 }
    }

    pub(crate) fn row(&mut self, work: &str, figure: f64, unit: &str, target: Target) {
        let (wanted, met) = match target {
            Target::AtLeast(least) => (format!("≥ {}{unit}", short(least)), Some(figure >= least)),
            Target::AtMost(most) => (format!("≤ {}{unit}", short(most)), Some(figure <= most)),
            Target::None => (String::new(), None),
        };
        self.missed += usize::from(met == Some(false));
        println!(
            "| {work} | {}{unit} | {wanted} | {} |",
            short(figure),
            met.map_or("", |met| if met { "yes" } else { "NO" })
        );
    }

    pub(crate) fn rate(&mut self, work: &str, rate: f64) {
        self.row(work, rate, "/s", Target::None);
    }

    pub(crate) fn share(&mut self, work: &str, pair: Pair, least: f64) {
        self.row(
            &format!("{work} ({:.0}/s)", pair.baseline),
            pair.percent(),
            "%",
            Target::AtLeast(least),
        );
    }

    pub(crate) fn skipped(&self, work: &str, why: &str) {
        println!("| {work} | skipped: {why} | | |");
    }

    pub(crate) fn finish(self) {
        println!("\n{} targets missed.", self.missed);
    }
}

fn short(figure: f64) -> String {
    let decimals = if figure >= 100.0 || figure.fract() == 0.0 {
        0
    } else if figure >= 10.0 {
        1
    } else {
        2
    };
    format!("{figure:.decimals$}")
}
