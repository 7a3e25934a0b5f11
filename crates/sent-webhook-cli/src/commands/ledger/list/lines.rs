use std::{
    fmt::{self, Write},
    ops::RangeInclusive,
};

/// More would only bury the cause.
const MAX_SHOWN: usize = 200;

/// Rising line numbers, shown as `lines 2-5, 9`.
#[derive(Default)]
pub(crate) struct Lines(Vec<RangeInclusive<u64>>);

impl Lines {
    pub(super) fn add(&mut self, line: u64) {
        match self.0.last_mut() {
            Some(last) if *last.end() + 1 == line => *last = *last.start()..=line,
            _ => self.0.push(line..=line),
        }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl fmt::Display for Lines {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let is_one = matches!(&self.0[..], [only] if only.start() == only.end());
        f.write_str(if is_one { "line" } else { "lines" })?;
        for (index, range) in self.0.iter().take(MAX_SHOWN).enumerate() {
            if index > 0 {
                f.write_char(',')?;
            }
            write!(f, " {}", range.start())?;
            if range.end() > range.start() {
                write!(f, "-{}", range.end())?;
            }
        }
        if self.0.len() > MAX_SHOWN {
            f.write_str(" and more")?;
        }
        Ok(())
    }
}
