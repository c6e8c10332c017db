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

/// What a loss of points does to a figure.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Aggregation {
    /// Sums, counts and their multiples shrink by about the share of the points.
    Sum,
    /// A maximum can only fall, and by any amount.
    Maximum,
    /// An average, a minimum and the like can change in any way.
    Other,
    None,
}

impl Aggregation {
    /// Of an expression or a query. It goes by the text, and a doubt means `Other`.
    pub fn of(text: &str) -> Self {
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
        // A name in back quotes may have any sign in it.
        let signs = String::from_iter(text.split('`').step_by(2));
        if others.iter().any(reads_rows) {
            Self::Other
        } else if adding.is_empty() {
            Self::None
        } else if signs.contains('-') || !signs.split('/').skip(1).all(is_number) {
            Self::Other
        } else if adding.iter().any(|name| name.starts_with("MAX")) {
            Self::Maximum
        } else {
            Self::Sum
        }
    }

    /// An alias or a subquery can hide a column's functions, which are then among those of `all`.
    pub fn of_column(column: &str, all: &str) -> Self {
        match Self::of(column) {
            Self::None => Self::of(all),
            known => known,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_sums_counts_and_maxima_never_grow_by_a_loss() {
        for (text, expected) in [
            ("sum(root.a.`d-1`.s)", Aggregation::Sum),
            ("round(SUM (s) * 0.1 / 1000)", Aggregation::Sum),
            (
                "INSERT INTO t (a) SELECT date_bin(1mo, time), count(*) FROM r",
                Aggregation::Sum,
            ),
            ("max_value(s) * 4", Aggregation::Maximum),
            ("sum(a) / count(a)", Aggregation::Other),
            ("max_value(s) - min_value(s)", Aggregation::Other),
            ("sum(s), avg(s)", Aggregation::Other),
            ("max(s), min(s)", Aggregation::Other),
            ("s * 2", Aggregation::None),
        ] {
            assert_eq!(Aggregation::of(text), expected, "{text}");
        }
    }
}
