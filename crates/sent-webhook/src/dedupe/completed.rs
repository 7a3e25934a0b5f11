use std::{collections::VecDeque, hash::BuildHasher};

use hashbrown::{DefaultHashBuilder, HashTable};

use super::{Key, Keys};

/// Nanoseconds since the store was made.
pub(super) type Tick = u64;

/// An entry's place in the sequence of all entries. It wraps.
type Serial = u32;

/// Completed keys, oldest first, in bounded memory.
pub(super) struct Completed {
    queue: Queue,
    /// The newest entry for each key: by event key, and by signed key. The tables hold only serial
    /// numbers, so each key is in memory once. Those of entries that have left the queue match nothing,
    /// and stay until a table is full.
    indexes: [HashTable<Serial>; 2],
    hasher: DefaultHashBuilder,
    capacity: usize,
}

#[derive(Default)]
struct Queue {
    entries: VecDeque<Entry>,
    first_serial: Serial,
}

struct Entry {
    keys: [Key; 2],
    expires: Tick,
}

impl Queue {
    fn position(&self, serial: Serial) -> usize {
        serial.wrapping_sub(self.first_serial) as usize
    }

    /// `None` once the entry has left the queue.
    fn key(&self, serial: Serial, side: usize) -> Option<Key> {
        Some(self.entries.get(self.position(serial))?.keys[side])
    }
}

impl Completed {
    pub(super) fn new(capacity: usize) -> Self {
        Self {
            queue: Queue::default(),
            indexes: Default::default(),
            hasher: DefaultHashBuilder::default(),
            capacity: capacity.clamp(1, Serial::MAX as usize / 8),
        }
    }

    /// The position of the entry that has `key` on this side, unless it has expired.
    fn find(&self, side: usize, key: Key, now: Tick) -> Option<usize> {
        let has_key = |&serial: &Serial| self.queue.key(serial, side) == Some(key);
        let position = self
            .queue
            .position(*self.indexes[side].find(self.hasher.hash_one(key), has_key)?);
        (now < self.queue.entries[position].expires).then_some(position)
    }

    pub(super) fn contains(&self, keys: Keys, now: Tick) -> bool {
        (0..2).any(|side| self.find(side, keys.both()[side], now).is_some())
    }

    pub(super) fn insert(&mut self, keys: Keys, now: Tick, expires: Tick) {
        // Two at most, which outpaces inserts and never holds the lock for long.
        for _ in 0..2 {
            let entries = &self.queue.entries;
            if entries.len() == self.capacity
                || entries.front().is_some_and(|entry| entry.expires <= now)
            {
                self.queue.entries.pop_front();
                self.queue.first_serial = self.queue.first_serial.wrapping_add(1);
            }
        }
        let entries = &mut self.queue.entries;
        // Doubles, as `VecDeque` would, but never past the capacity.
        let must_grow = entries.len() == entries.capacity();
        if must_grow {
            entries.reserve_exact(entries.len().max(1).min(self.capacity - entries.len()));
        }
        entries.push_back(Entry {
            keys: keys.both(),
            expires,
        });
        if must_grow
            || self
                .indexes
                .iter()
                .any(|index| index.len() == index.capacity())
        {
            self.rebuild_indexes();
        } else {
            self.index(self.queue.entries.len() - 1);
        }
    }

    fn index(&mut self, position: usize) {
        let Self {
            queue,
            indexes,
            hasher,
            ..
        } = self;
        let serial = queue.first_serial.wrapping_add(position as Serial);
        for (side, (index, key)) in indexes
            .iter_mut()
            .zip(queue.entries[position].keys)
            .enumerate()
        {
            let hash_of =
                |&other: &Serial| queue.key(other, side).map_or(0, |key| hasher.hash_one(key));
            index
                .entry(
                    hasher.hash_one(key),
                    |&other| queue.key(other, side) == Some(key),
                    hash_of,
                )
                .insert(serial);
        }
    }

    /// With room for twice the queue, this is rare, and a full store never allocates.
    fn rebuild_indexes(&mut self) {
        let room = 2 * self.queue.entries.capacity();
        for index in &mut self.indexes {
            index.clear();
            index.reserve(room, |_| 0);
        }
        for position in 0..self.queue.entries.len() {
            self.index(position);
        }
    }

    /// The entries stay in the queue, as expired, until their turn to go.
    pub(super) fn forget(&mut self, key: Key, now: Tick) -> bool {
        let Some(found) = self.find(0, key, now).or_else(|| self.find(1, key, now)) else {
            return false;
        };
        for (side, key) in self.queue.entries[found].keys.into_iter().enumerate() {
            if let Some(position) = self.find(side, key, now) {
                self.queue.entries[position].expires = 0;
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
        completed.queue.first_serial = u32::MAX - 4;
        for n in 0..10 {
            completed.insert(keys(n), 0, 1);
        }
        let kept: Vec<_> = (0..10)
            .filter(|&n| completed.contains(keys(n), 0))
            .collect();
        assert_eq!(kept, [7, 8, 9]);
    }

    #[test]
    fn the_queue_stops_at_its_capacity() {
        let mut completed = Completed::new(100);
        for n in 0..150 {
            completed.insert(keys(n), 0, 1);
        }
        assert_eq!(completed.queue.entries.capacity(), 100);
        assert!(!completed.contains(keys(49), 0) && completed.contains(keys(50), 0));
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
        assert_eq!(completed.queue.entries.len(), 2);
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
