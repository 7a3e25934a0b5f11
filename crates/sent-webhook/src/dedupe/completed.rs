use std::{collections::VecDeque, hash::BuildHasher, iter};

use hashbrown::DefaultHashBuilder;

use super::{Key, Keys};

/// Nanoseconds since the store was made.
pub(super) type Tick = u64;

/// An entry's place in the sequence of all entries. It wraps.
type Serial = u32;

/// Completed keys, oldest first, in bounded memory.
///
/// Each pair is held once, in a queue, and linked to the previous entry whose key has the same
/// hash. A chain ends where it points outside the queue, so dropping the oldest entry touches no
/// table. Against a hash table with deletions, that saves most of the cache misses.
pub(super) struct Completed {
    entries: VecDeque<Entry>,
    first_serial: Serial,
    /// The newest entry of each chain: by event key, and by signed key. The length is a power of two.
    heads: [Vec<Serial>; 2],
    hasher: DefaultHashBuilder,
    capacity: usize,
}

struct Entry {
    keys: [Key; 2],
    previous: [Serial; 2],
    expires: Tick,
}

impl Completed {
    pub(super) fn new(capacity: usize) -> Self {
        Self {
            entries: VecDeque::new(),
            first_serial: 0,
            heads: [vec![0], vec![0]],
            hasher: DefaultHashBuilder::default(),
            capacity: capacity.clamp(1, Serial::MAX as usize),
        }
    }

    fn slot(&self, key: Key) -> usize {
        self.hasher.hash_one(key) as usize & (self.heads[0].len() - 1)
    }

    fn head(&self, side: usize, key: Key) -> Serial {
        self.heads[side][self.slot(key)]
    }

    /// The index of a live entry that has `key` on this side.
    fn find(&self, side: usize, key: Key, now: Tick) -> Option<usize> {
        self.follow(self.head(side, key), side, key, now)
    }

    fn follow(&self, head: Serial, side: usize, key: Key, now: Tick) -> Option<usize> {
        // Each link must lead backwards, so that one which has wrapped cannot make a loop.
        let before = |serial: Serial, limit| {
            Some(serial.wrapping_sub(self.first_serial) as usize).filter(|&index| index < limit)
        };
        let newest = before(head, self.entries.len());
        iter::successors(newest, |&index| {
            before(self.entries[index].previous[side], index)
        })
        .find(|&index| {
            let entry = &self.entries[index];
            entry.keys[side] == key && now < entry.expires
        })
    }

    pub(super) fn contains(&self, keys: Keys, now: Tick) -> bool {
        // Both heads first, so that their cache misses overlap.
        let keys = keys.both();
        let heads = [self.head(0, keys[0]), self.head(1, keys[1])];
        (0..2).any(|side| self.follow(heads[side], side, keys[side], now).is_some())
    }

    pub(super) fn insert(&mut self, keys: Keys, now: Tick, expires: Tick) {
        // Two at most, which outpaces inserts and never holds the lock for long.
        for _ in 0..2 {
            let expired = self
                .entries
                .front()
                .is_some_and(|entry| entry.expires <= now);
            if expired || self.entries.len() == self.capacity {
                self.entries.pop_front();
                self.first_serial = self.first_serial.wrapping_add(1);
            }
        }
        if self.entries.len() == self.entries.capacity() {
            self.grow();
        }
        self.entries.push_back(Entry {
            keys: keys.both(),
            previous: [0; 2],
            expires,
        });
        self.link(self.entries.len() - 1);
    }

    fn link(&mut self, index: usize) {
        let serial = self.first_serial.wrapping_add(index as Serial);
        for side in 0..2 {
            let slot = self.slot(self.entries[index].keys[side]);
            self.entries[index].previous[side] =
                std::mem::replace(&mut self.heads[side][slot], serial);
        }
    }

    /// Doubles, as `VecDeque` would, but never past the capacity.
    #[cold]
    fn grow(&mut self) {
        let len = self.entries.len();
        self.entries
            .reserve_exact(len.max(1).min(self.capacity - len));
        let slots = (3 * self.entries.capacity()).next_power_of_two();
        for heads in &mut self.heads {
            *heads = vec![self.first_serial.wrapping_sub(1); slots];
        }
        (0..len).for_each(|index| self.link(index));
    }

    /// The entries stay in the queue, as expired, until their turn to go.
    pub(super) fn forget(&mut self, key: Key, now: Tick) -> bool {
        let Some(found) = self.find(0, key, now).or_else(|| self.find(1, key, now)) else {
            return false;
        };
        for (side, key) in self.entries[found].keys.into_iter().enumerate() {
            while let Some(index) = self.find(side, key, now) {
                self.entries[index].expires = 0;
            }
        }
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn keys(n: u8) -> Keys {
        Keys::new(Key::from_bytes([n; 16]), Key::from_bytes([n + 100; 16]))
    }

    #[test]
    fn serial_numbers_wrap() {
        let mut completed = Completed::new(3);
        completed.first_serial = u32::MAX - 4;
        for n in 0..10 {
            completed.insert(keys(n), 0, 1);
        }
        let kept = Vec::from_iter((0..10).filter(|&n| completed.contains(keys(n), 0)));
        assert_eq!(kept, [7, 8, 9]);
    }

    #[test]
    fn the_queue_stops_at_its_capacity_and_its_chains_stay_short() {
        let mut completed = Completed::new(100);
        (0..150).for_each(|n| completed.insert(keys(n), 0, 1));
        assert_eq!(completed.entries.capacity(), 100);
        assert_eq!(completed.heads.each_ref().map(Vec::len), [512; 2]);
    }

    #[test]
    fn keys_end_at_their_expiry_and_then_leave_the_queue() {
        let mut completed = Completed::new(10);
        for n in 0..4 {
            completed.insert(keys(n), 0, 5);
        }
        assert!(completed.contains(keys(0), 4));
        assert!(!completed.contains(keys(0), 5));
        assert!(!completed.forget(keys(0).event(), 5));
        completed.insert(keys(4), 5, 9);
        completed.insert(keys(5), 5, 9);
        assert_eq!(completed.entries.len(), 2);
    }

    #[test]
    fn a_key_completed_again_outlives_its_first_entry() {
        let mut completed = Completed::new(3);
        for n in [0, 1, 0, 2] {
            completed.insert(keys(n), 0, 1);
        }
        assert!(completed.contains(keys(0), 0));
    }
}
