//! How often a model returns its owner's marker, and how many attempts that rate requires.

/// The results so far of the controls on one model path.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Recall {
    pub hit_count: u32,
    pub miss_count: u32,
    /// The attempts before the first miss, including those sent before their write had settled.
    initial_hit_count: u32,
    has_missed: bool,
}

/// The number of controls needed for a first estimate.
const MIN_SAMPLES: u32 = 8;

/// The maximum probability of missing a leak that is as readable as the owner's own marker.
const MAX_MISS_PROBABILITY: f64 = 0.01;

const MAX_REPEATS: u32 = 60;

impl Recall {
    /// Unless `is_settled`, a miss may be write lag, so the sample does not count. The exception is
    /// a path whose first `MIN_SAMPLES` controls all hit, since it has no significant lag.
    pub fn add_sample(&mut self, is_hit: bool, is_settled: bool) {
        self.hit_count += u32::from(is_settled && is_hit);
        self.miss_count += u32::from(is_settled && !is_hit);
        self.has_missed |= !is_hit;
        self.initial_hit_count += u32::from(!self.has_missed);
        if !self.has_missed && self.initial_hit_count >= MIN_SAMPLES {
            self.hit_count = self.initial_hit_count;
        }
    }

    /// The number of controls that a first estimate still needs, if none of them misses.
    pub fn count_missing_samples(self) -> u32 {
        MIN_SAMPLES.saturating_sub(match self.has_missed {
            true => self.hit_count + self.miss_count,
            false => self.initial_hit_count,
        })
    }

    /// The number of attempts that detects a leak. The recall is uncertain, so the probability that
    /// all attempts miss is averaged over its posterior (Jeffreys prior).
    pub fn get_repeat_count(self) -> u32 {
        let (mut miss_probability, mut attempt_count) = (1.0, 0);
        // If the recall is too low for this limit, the controls fail too.
        while miss_probability >= MAX_MISS_PROBABILITY && attempt_count < MAX_REPEATS {
            let total_miss_count = f64::from(self.miss_count + attempt_count);
            miss_probability *=
                (total_miss_count + 0.5) / (total_miss_count + f64::from(self.hit_count) + 1.0);
            attempt_count += 1;
        }
        attempt_count
    }

    /// The attempt limit of a control: 8, or up to 12 if the model has both hit and missed, so that
    /// chance alone does not fail a run. It stays low because each attempt may store its prompt.
    pub fn get_max_control_attempts(self) -> u32 {
        let miss_rate = f64::from(self.miss_count) / f64::from(self.hit_count + self.miss_count);
        match self.hit_count {
            0 => 8,
            _ => ((1e-6_f64.ln() / miss_rate.ln()).ceil() as u32).clamp(8, 12),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Recall;

    fn create_recall(hit_count: u32, miss_count: u32) -> Recall {
        Recall {
            hit_count,
            miss_count,
            ..Recall::default()
        }
    }

    #[test]
    fn repeats_until_miss_probability_is_below_one_percent() {
        for (hit_count, miss_count) in [(8, 0), (8, 2), (10, 10), (70, 30), (8, 24)] {
            let repeat_count = create_recall(hit_count, miss_count).get_repeat_count();
            let miss_rate = f64::from(miss_count) / f64::from(hit_count + miss_count);
            assert!(
                miss_rate.powi(repeat_count as i32) < 0.01,
                "{hit_count} hits, {miss_count} misses"
            );
        }
        assert_eq!(create_recall(8, 0).get_repeat_count(), 2);
    }

    #[test]
    fn allows_eight_control_attempts_unless_model_both_hits_and_misses() {
        let max_attempts = [
            create_recall(0, 30),
            create_recall(9, 0),
            create_recall(9, 9),
        ]
        .map(Recall::get_max_control_attempts);
        assert_eq!(max_attempts, [8, 8, 12]);
    }

    #[test]
    fn counts_unsettled_samples_only_if_initial_samples_all_hit() {
        // `h` is a hit and `m` a miss. Lower case means that the write had not settled.
        let get_counts = |samples: &str| {
            let mut recall = Recall::default();
            for character in samples.chars() {
                recall.add_sample(
                    character.eq_ignore_ascii_case(&'h'),
                    character.is_uppercase(),
                );
            }
            (
                recall.hit_count,
                recall.miss_count,
                recall.count_missing_samples(),
            )
        };
        assert_eq!(get_counts("hhhhh"), (0, 0, 3));
        assert_eq!(get_counts("hhhhhHHH"), (8, 0, 0));
        assert_eq!(get_counts("hhhhhHHHmhM"), (8, 1, 0));
        assert_eq!(get_counts("hhhhhHHM"), (2, 1, 5));
        assert_eq!(get_counts("mhhhhhhhhH"), (1, 0, 7));
    }
}
