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
