use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

fn earns(answer: &str, reply: &str) -> bool {
    let (_, gold) = gold(answer).unwrap_or_else(|| panic!("{answer} is no number"));
    concluded(reply).is_some_and(|number| number.matches(&gold))
}

/// Each row is one value, its spellings divided by bars.
const SPELLINGS: [&str; 11] = [
    r"1000|1,000|1000.0|$1,000.00|1 000|1{,}000|1\,000|1,\!000|\$1,000|1'000|1e3|1E+3|10^3|1 \times 10^{3}|1.000,00|1000.|USD 1000|1 thousand|one thousand|１０００",
    "1234567|1,234,567|12,34,567|1.234.567|1\u{202f}234\u{a0}567",
    r"0.5|.5|1/2|2 / 4|\frac{1}{2}|\dfrac12|½|0,5|5e-1|2^{-1}|0.50",
    r"1.5|3/2|1 1/2|1\frac{1}{2}|1½",
    r"-0.25|−0.25|-.25|-1/4|-\frac{1}{4}|\frac{-1}{4}|\frac{1}{-4}|-$0.25|$-0.25",
    r"50|50%|50\%|50 percent|fifty|+50|050",
    r"18|18 eggs|18\text{ eggs}|\textbf{18}|**18**|18 \text{ cm}^2|18 m²|18^\circ|x = 18|Eighteen.|€18",
    "-21|minus twenty-one|negative twenty one|–21",
    "2506|two thousand, five hundred and six|twenty-five hundred six",
    "12345678901234567890123|12,345,678,901,234,567,890,123",
    "12345678901234567890124",
];

#[test]
fn spellings_match_exactly_when_their_values_do() {
    for (row, spellings) in SPELLINGS.iter().enumerate() {
        for spelling in spellings.split('|') {
            let replies = [
                format!("So it is {spelling}"),
                format!(r"2 steps: \boxed{{{spelling}}} in 3"),
                format!("2\n#### {spelling}"),
            ];
            for (other, answers) in SPELLINGS.iter().enumerate() {
                let answer = answers.split('|').next().unwrap();
                let is_percentage =
                    answer == "0.5" && (spelling.ends_with('%') || spelling.ends_with("percent"));
                for (answer, reply) in
                    replies.iter().map(|reply| (answer, reply.as_str())).chain([(spelling, answer)])
                {
                    assert_eq!(earns(answer, reply), row == other || is_percentage, "{reply} for {answer}");
                }
            }
        }
    }
}

#[test]
fn a_box_outranks_hashes_which_outrank_the_last_number() {
    for reply in [
        "\\boxed{1} no, \\boxed {7}\n#### 2\n3",
        "1\n#### 7\nChecked 2 times.",
        "#### Step 2\nThat makes 7",
        "#### 2. Add them\nThat makes 7",
        r"I will use \boxed{}: 7",
        r"\boxed{3 + 4 = 7}",
        "One more makes 7, not eight",
        "Not three but seven",
    ] {
        assert!(earns("7", reply), "{reply}");
    }
}

#[test]
fn dashes_and_points_of_prose_are_not_part_of_the_number() {
    for reply in ["3-5", "3–5", "8 - 5", "Total:\n- 5", "type-5", "Well...5"] {
        assert!(earns("5", reply), "{reply}");
    }
    assert!(earns("-5", r"\boxed{- 5}"));
}

#[test]
fn a_hedge_or_a_part_of_a_larger_number_earns_nothing() {
    let boxes = [r"\boxed{1 or 2}", r"\boxed{2, 3}", r"2 \boxed{none}", r"\boxed{\sqrt{2}}", r"\boxed{2\pi}"];
    for reply in boxes.into_iter().chain([
        "1/2",
        "3^2",
        "2 million",
        "2 then 1/0",
        "1.1.2",
        "two thirds",
        "two and a half",
        "2e999999999",
        "",
    ]) {
        assert!(!earns("2", reply), "{reply}");
    }
    assert!(!earns("1/3", "0.333"));
    assert!(!earns("50%", "0.5%"));
}

#[test]
fn an_answer_must_be_a_number_and_not_merely_hold_one() {
    for answer in ["Paris", "Route 66", "A4", "3 or 4", "2024-01-02", "no one", "4 + 4 is 8\n#### unknown"] {
        assert!(gold(answer).is_none(), "{answer}");
    }
    assert_eq!(gold("She has 2 * 600 = <<2*600=1200>>1200.\n#### 1,200").unwrap().0, "1,200");
}

fn grouped(value: u128, separator: &str) -> String {
    if value < 1000 {
        value.to_string()
    } else {
        format!("{}{separator}{:03}", grouped(value / 1000, separator), value % 1000)
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn an_integer_of_any_size_matches_itself_alone(
        (bits, shift) in (any::<u128>(), 1..128),
        sign in "-?",
        separator in r"|,| |\{,\}|\\,",
        ending in r"|\.|\.00| apples",
    ) {
        let value = bits >> shift;
        let reply = format!("After 3 steps we get {sign}{}{ending}", grouped(value, &separator));
        let [same, next] = [value, value + 1].map(|value| earns(&format!("{sign}{value}"), &reply));
        prop_assert!(same && !next, "{}", reply);
    }

    #[test]
    fn fractions_match_when_their_cross_products_do(a in 0..12, b in 1..12, c in 0..12, d in 1..12) {
        prop_assert_eq!(earns(&format!("{a}/{b}"), &format!(r"\boxed{{\frac{{{c}}}{{{d}}}}}")), a * d == b * c);
    }

    #[test]
    fn whatever_is_taken_as_an_answer_earns_its_own_reward(
        text in r"([0-9]{1,4}|[-.,/ ^e%={}½²é\n]|\\boxed\{|\\frac|####|nine |hundred |trillion ){0,8}",
    ) {
        let concluded = concluded(&text);
        if let Some((target, number)) = gold(&text) {
            prop_assert!(gold(target).is_some_and(|(_, again)| again.matches(&number)));
            prop_assert!(marked(&text).is_none() || concluded.is_some_and(|concluded| concluded.matches(&number)));
        }
    }
}
