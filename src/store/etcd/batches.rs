//! Splits work into transactions that an etcd with default limits takes.

/// etcd's `--max-txn-ops` is 128, for a transaction and one nested in it together.
const OPERATIONS_MAX: usize = 120;

/// Small enough that no transaction holds up a renewal of the lease.
const BYTES_TARGET: usize = 256 * 1024;

/// The most that one item may have. etcd's `--max-request-bytes` is 1,572,864.
pub(super) const ITEM_BYTES_MAX: usize = 1_500_000;

/// What one item adds to a transaction.
#[derive(Clone, Copy, Default)]
pub(super) struct Cost {
    pub operations: usize,
    pub bytes: usize,
}

impl Cost {
    /// Adds `next`. Returns whether that begins a new transaction, whose cost this then is.
    pub fn overflows_with(&mut self, next: Self) -> bool {
        let sum = Self {
            operations: self.operations + next.operations,
            bytes: self.bytes + next.bytes,
        };
        let is_over = sum.operations > OPERATIONS_MAX || sum.bytes > BYTES_TARGET;
        let overflows = is_over && self.operations > 0;
        *self = if overflows { next } else { sum };
        overflows
    }
}

/// Cuts `items` into runs, in order. An item that is large has a transaction to itself.
pub(super) fn split<T>(items: &[T], cost: impl Fn(&T) -> Cost) -> Vec<&[T]> {
    let (mut batches, mut start, mut sum) = (Vec::new(), 0, Cost::default());
    for (at, item) in items.iter().enumerate() {
        if sum.overflows_with(cost(item)) {
            batches.push(&items[start..at]);
            start = at;
        }
    }
    if start < items.len() {
        batches.push(&items[start..]);
    }
    batches
}

#[cfg(test)]
mod tests {
    use super::*;

    fn lengths(sizes: &[usize], operations: usize) -> Vec<usize> {
        let batches = split(sizes, |&bytes| Cost { operations, bytes });
        batches.iter().map(|batch| batch.len()).collect()
    }

    #[test]
    fn batches_are_full_but_within_both_limits() {
        assert_eq!(lengths(&[], 1), [0; 0]);
        assert_eq!(lengths(&[1; 121], 1), [120, 1]);
        assert_eq!(lengths(&[1; 80], 3), [40, 40]);
        assert_eq!(
            lengths(&[ITEM_BYTES_MAX, 1, 1, ITEM_BYTES_MAX], 1),
            [1, 2, 1]
        );
    }
}
