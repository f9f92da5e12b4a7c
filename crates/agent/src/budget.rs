//! Keeps tool results from filling the context.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// In characters.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default)]
pub struct Budgets {
    pub default_result_size_chars: usize,
    /// By the tool's name.
    pub tool_result_overrides: Option<BTreeMap<String, usize>>,
    /// For all the results of a turn.
    pub turn_budget_chars: usize,
    /// What is shown of a result that is over budget.
    pub preview_size_chars: usize,
}

impl Default for Budgets {
    fn default() -> Self {
        Self {
            default_result_size_chars: 100_000,
            tool_result_overrides: None,
            turn_budget_chars: 200_000,
            preview_size_chars: 1_500,
        }
    }
}

impl Budgets {
    /// Shortens each `(tool, result)` that is over its own budget, and then the longest, until the turn
    /// fits. `keep` may save the whole of the `nth` result, and say where.
    pub(crate) fn apply(&self, results: &mut [(&str, String)], keep: impl Fn(usize, &str) -> Option<String>) {
        let mut sizes = Vec::from_iter(results.iter().map(|(_, result)| result.chars().count()).enumerate());
        let mut total: usize = sizes.iter().map(|(_, size)| size).sum();
        sizes.sort_by_key(|&(nth, size)| (size <= self.limit(results[nth].0), std::cmp::Reverse(size)));
        for (nth, size) in sizes {
            let (tool, result) = &mut results[nth];
            let shown = self.preview_size_chars.min(self.limit(tool));
            if size > shown && (size > self.limit(tool) || total > self.turn_budget_chars) {
                let start = String::from_iter(result.chars().take(shown));
                let place =
                    keep(nth, result).map(|path| format!(" All of it is in {path}.")).unwrap_or_default();
                *result = format!("{start}\n[These are the first {shown} of {size} characters.{place}]");
                total = total - size + result.chars().count();
            }
        }
    }

    fn limit(&self, tool: &str) -> usize {
        let own = self.tool_result_overrides.as_ref().and_then(|limits| limits.get(tool));
        own.copied().unwrap_or(self.default_result_size_chars)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shortened(sizes: &[(&'static str, usize)]) -> Vec<bool> {
        let budgets = Budgets {
            default_result_size_chars: 500,
            tool_result_overrides: Some([("terse".to_owned(), 20)].into()),
            turn_budget_chars: 1000,
            preview_size_chars: 30,
        };
        let mut results = Vec::from_iter(sizes.iter().map(|&(tool, size)| (tool, "é".repeat(size))));
        budgets.apply(&mut results, |nth, _| Some(format!("{nth}.txt")));
        assert!(results.iter().map(|(_, result)| result.chars().count()).sum::<usize>() <= 1000);
        results
            .iter()
            .enumerate()
            .map(|(nth, (_, result))| result.ends_with(&format!("in {nth}.txt.]")))
            .collect()
    }

    #[test]
    fn a_result_is_held_to_its_tools_budget_in_characters() {
        assert_eq!(
            shortened(&[("any", 500), ("any", 501), ("terse", 21), ("terse", 20)]),
            [false, true, true, false]
        );
    }

    #[test]
    fn a_turn_over_budget_gives_up_its_longest_results_first() {
        assert_eq!(shortened(&[("any", 400), ("any", 450), ("any", 300)]), [false, true, false]);
    }
}
