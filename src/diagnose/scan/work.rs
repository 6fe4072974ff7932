//! Whether a program's work goes on: a counter rises, or a request is served.

use super::line::leading_number;

const COUNTERS: [&str; 4] = ["step", "iter", "epoch", "batch"];
/// A progress bar with one of these in its title shows start-up, which goes on beside a failed rank.
const START_UP: [&str; 9] =
    ["load", "fetch", "generating", "map", "captur", "tokeniz", "convert", "scanning", "resolving"];
/// A server answers these even when its engine is dead.
const PROBES: [&str; 4] = ["/health", "/metrics", "/v1/models", "/ping"];
/// A counter is near the start of its line.
const SEARCHED_BYTES: usize = 400;

#[derive(Default)]
pub(super) struct WorkMeter {
    /// The last value of each of [`COUNTERS`], and of a progress bar.
    values: [Option<f64>; COUNTERS.len() + 1],
    /// How many lines have shown that work went on.
    pub steps: u64,
    pub has_seen_work: bool,
}

impl WorkMeter {
    /// Returns whether the line is about work.
    pub fn read(&mut self, text: &str) -> bool {
        if text.contains("200 OK") && !PROBES.iter().any(|path| text.contains(path)) {
            self.steps += 1;
            self.has_seen_work = true;
            return true;
        }
        let start = &text.as_bytes()[..text.len().min(SEARCHED_BYTES)];
        let lower = String::from_utf8_lossy(start).to_ascii_lowercase();
        let named = COUNTERS.iter().map(|word| counter(&lower, word));
        let mut has_counter = false;
        let mut has_risen = false;
        for (last, value) in self.values.iter_mut().zip(named.chain([bar_position(&lower)])) {
            let Some(value) = value else { continue };
            has_counter = true;
            has_risen |= last.replace(value).is_some_and(|last| value > last);
        }
        self.steps += u64::from(has_risen);
        self.has_seen_work |= has_counter;
        has_counter
    }
}

/// The number in `step 5`, `iteration 5/100`, `Epoch:[ 1/10]` or `'epoch': 0.25`.
fn counter(text: &str, word: &str) -> Option<f64> {
    text.match_indices(word).find_map(|(start, _)| {
        // `log_steps = 5` is a setting, and `global_step=5` is not.
        let before = &text[..start];
        let is_in_word =
            before.ends_with(|last: char| last.is_alphanumeric() || "_-".contains(last));
        if is_in_word && !before.ends_with("global_") {
            return None;
        }
        let rest = &text[start + word.len()..];
        let rest = rest.strip_prefix("ation").unwrap_or(rest);
        let rest = rest.trim_start_matches([' ', ':', '=', '[', '#', '\'', '"']);
        let end = rest.find(|next: char| !next.is_ascii_digit() && next != '.');
        rest[..end.unwrap_or(rest.len())].trim_end_matches('.').parse().ok()
    })
}

/// The 16 in tqdm's `42%|███  | 16/38 [00:14<00:19]`.
fn bar_position(text: &str) -> Option<f64> {
    let (title, rest) = text.split_once("%|")?;
    if START_UP.iter().any(|word| title.contains(word)) {
        return None;
    }
    let (position, _) = leading_number(rest.split_once("| ")?.1)?;
    Some(position.into())
}
