use std::{collections::VecDeque, hash::BuildHasher};

use hashbrown::{DefaultHashBuilder, HashTable};

use super::{Key, Keys};

/// Nanoseconds since the store was made.
pub(super) type Tick = u64;

/// Completed keys, oldest first, in bounded memory.
///
/// Each pair is held once, in a queue. The tables hold only four-byte serial numbers into it.
pub(super) struct Completed {
    queue: Queue,
    /// By event key, and by signed key.
    tables: [HashTable<u32>; 2],
    hasher: DefaultHashBuilder,
    capacity: usize,
}

#[derive(Default)]
struct Queue {
    entries: VecDeque<Entry>,
    first_serial: u32,
}

struct Entry {
    keys: [Key; 2],
    expires: Tick,
}

impl Queue {
    /// A serial leaves its table when its entry leaves the queue, so this is always in range.
    fn get(&self, serial: u32) -> &Entry {
        &self.entries[serial.wrapping_sub(self.first_serial) as usize]
    }
}

impl Completed {
    pub(super) fn new(capacity: usize) -> Self {
        Self {
            queue: Queue::default(),
            tables: Default::default(),
            hasher: DefaultHashBuilder::default(),
            capacity: capacity.clamp(1, u32::MAX as usize),
        }
    }

    pub(super) fn contains(&self, keys: Keys, now: Tick) -> bool {
        let live = |side, key| {
            self.find(side, key)
                .is_some_and(|entry| now < entry.expires)
        };
        live(0, keys.event()) || live(1, keys.signed())
    }

    fn find(&self, side: usize, key: Key) -> Option<&Entry> {
        let holds = |&serial: &u32| self.queue.get(serial).keys[side] == key;
        let serial = self.tables[side].find(self.hasher.hash_one(key), holds)?;
        Some(self.queue.get(*serial))
    }

    pub(super) fn insert(&mut self, keys: Keys, now: Tick, expires: Tick) {
        // Two at most, which outpaces inserts and never holds the lock for long.
        for _ in 0..2 {
            let entries = &self.queue.entries;
            let expired = entries.front().is_some_and(|entry| entry.expires <= now);
            if expired || entries.len() == self.capacity {
                self.drop_oldest();
            }
        }

        let Self { queue, hasher, .. } = self;
        let len = queue.entries.len();
        if len == queue.entries.capacity() {
            queue
                .entries
                .reserve_exact(len.max(1).min(self.capacity - len));
        }
        let keys = keys.both();
        queue.entries.push_back(Entry { keys, expires });
        let serial = queue.first_serial.wrapping_add(len as u32);

        for (side, table) in self.tables.iter_mut().enumerate() {
            let key_of = |serial: &u32| queue.get(*serial).keys[side];
            let hash_of = |serial: &u32| hasher.hash_one(key_of(serial));
            // A table that is at most half full clears its tombstones in place. Making that room
            // on the way up is what keeps memory flat afterwards.
            if len + 1 == self.capacity && queue.first_serial == 0 {
                table.reserve(2 * (self.capacity + 1) - table.len(), hash_of);
            }
            let holds = |serial: &u32| key_of(serial) == keys[side];
            table.entry(hash_of(&serial), holds, hash_of).insert(serial);
        }
    }

    fn drop_oldest(&mut self) {
        let serial = self.queue.first_serial;
        let Some(oldest) = self.queue.entries.pop_front() else {
            return;
        };
        self.queue.first_serial = serial.wrapping_add(1);
        for (table, key) in self.tables.iter_mut().zip(oldest.keys) {
            // By serial: if the key was completed again, the table points at the later entry.
            if let Ok(found) = table.find_entry(self.hasher.hash_one(key), |&s| s == serial) {
                found.remove();
            }
        }
    }

    /// The entry stays in the queue, unreachable, until its turn to go.
    pub(super) fn forget(&mut self, key: Key, now: Tick) -> bool {
        let found = self.find(0, key).or_else(|| self.find(1, key));
        let Some(&Entry { keys, .. }) = found.filter(|entry| now < entry.expires) else {
            return false;
        };
        for (side, table) in self.tables.iter_mut().enumerate() {
            let holds = |&serial: &u32| self.queue.get(serial).keys[side] == keys[side];
            if let Ok(found) = table.find_entry(self.hasher.hash_one(keys[side]), holds) {
                found.remove();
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
        let kept = Vec::from_iter((0..10).filter(|&n| completed.contains(keys(n), 0)));
        assert_eq!(kept, [7, 8, 9]);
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
        assert_eq!(completed.tables.each_ref().map(HashTable::len), [2, 2]);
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
