//! The built-in functions whose results the shim can reason about.

const SCALAR: &str = "ABS ACOS ASIN ATAN CAST CEIL CONCAT CONST COS COSH DEGREES E ENDSWITH EXP \
    FLOOR IN_RANGE LENGTH LN LOCATE LOG10 LOWER NOW ON_OFF PI RADIANS REPLACE ROUND SIGN SIN SINH \
    SQRT STARTSWITH STRCMP STRING_CONTAINS STRING_MATCHES SUBSTRING TAN TANH TRIM UPPER";

const AGGREGATE: &str = "AVG CORR COUNT COUNT_IF COUNT_TIME COVAR_POP COVAR_SAMP EXTREME \
    FIRST_VALUE KURTOSIS LAST_VALUE MAX_BY MAX_TIME MAX_VALUE MIN_BY MIN_TIME MIN_VALUE MODE \
    REGR_INTERCEPT REGR_SLOPE SKEWNESS STDDEV STDDEV_POP STDDEV_SAMP SUM TIME_DURATION VARIANCE \
    VAR_POP VAR_SAMP";

const OVER_ROWS: &str = "BOTTOM_K CHANGE_POINTS DERIVATIVE DIFF DIFFERENCE NON_NEGATIVE_DERIVATIVE \
    NON_NEGATIVE_DIFFERENCE TIME_DIFFERENCE TOP_K";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Function {
    /// Its result at one time depends only on its arguments at that time.
    Scalar,
    Aggregate,
    /// It needs other rows, as DIFF does.
    OverRows,
    /// It may.
    Other,
}

impl Function {
    pub fn named(name: &str) -> Self {
        let is_among = |names: &str| names.split(' ').any(|n| n.eq_ignore_ascii_case(name));
        if is_among(AGGREGATE) {
            Self::Aggregate
        } else if is_among(SCALAR) {
            Self::Scalar
        } else if is_among(OVER_ROWS) {
            Self::OverRows
        } else {
            Self::Other
        }
    }
}

/// Whether an expression or a query only has sums, counts and maxima, and multiples of those. It
/// goes by the text, so that a doubt means no.
pub fn adds_up(text: &str) -> bool {
    const ADDING: [&str; 4] = ["SUM", "COUNT", "MAX", "MAX_VALUE"];
    const OF_TABLES: [&str; 7] = ["MIN", "FIRST", "LAST", "FIRST_BY", "LAST_BY", "LAG", "LEAD"];
    let text = text.to_ascii_uppercase();
    let before_brackets = text.split('(').rev().skip(1);
    let is_letter = |one: char| one.is_alphanumeric() || one == '_';
    let names =
        before_brackets.filter_map(|part| part.trim_end().rsplit(|one| !is_letter(one)).next());
    let (adding, others): (Vec<_>, Vec<_>) = names.partition(|name| ADDING.contains(name));
    let reads_rows = |name: &&str| {
        OF_TABLES.contains(name)
            || matches!(
                Function::named(name),
                Function::Aggregate | Function::OverRows
            )
    };
    let is_number = |rest: &str| {
        rest.trim_start()
            .starts_with(|one: char| one.is_ascii_digit())
    };
    !adding.is_empty()
        && !others.iter().any(reads_rows)
        && !text.contains('-')
        && text.split('/').skip(1).all(is_number)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_sums_counts_and_maxima_add_up() {
        for (text, expected) in [
            ("sum(root.a.d.s)", true),
            ("round(SUM (s) * 0.1 / 1000)", true),
            (
                "INSERT INTO t (a) SELECT date_bin(1mo, time), count(*) FROM r",
                true,
            ),
            ("sum(a) / count(a)", false),
            ("max_value(s) - min_value(s)", false),
            ("sum(s), avg(s)", false),
            ("max(s), min(s)", false),
            ("s * 2", false),
        ] {
            assert_eq!(adds_up(text), expected, "{text}");
        }
    }
}
