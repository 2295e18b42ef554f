//! A set-associative cache with LRU replacement. It models data caches, the instruction cache and TLBs.

const MAX_WAYS: u64 = 32;
const MAX_SETS: u64 = 1 << 16;

#[derive(Clone, Copy, PartialEq)]
pub enum Lookup {
    Hit,
    /// `is_crowded`: the block's set takes at least three times its share of the fills.
    Miss {
        is_crowded: bool,
    },
}

pub struct Cache {
    /// The tag and the fill time of each entry, by set, most recently used first. Tag 0 is invalid.
    entries: Vec<[u32; 2]>,
    ways: usize,
    /// A power of two.
    pub set_count: u64,
    /// The number of fills so far, which serves as the cache's clock.
    pub fill_count: u32,
}

impl Cache {
    pub fn new(block_count: u64, ways: u64) -> Cache {
        let set_count = 1 << (block_count / ways.clamp(1, MAX_WAYS)).clamp(1, MAX_SETS).ilog2();
        let ways = (block_count / set_count).clamp(1, MAX_WAYS);
        Cache { entries: vec![[0; 2]; (set_count * ways) as usize], ways: ways as usize, set_count, fill_count: 0 }
    }

    /// Whether a block that was filled at `fill_time` would still be present if any block could use any entry.
    pub fn would_retain(&self, fill_time: u32) -> bool {
        (self.fill_count.wrapping_sub(fill_time) as usize) < self.entries.len()
    }

    /// Makes `block` the most recently used of its set.
    #[inline]
    pub fn access_block(&mut self, block: u64) -> Lookup {
        let (quotient, capacity) = (block >> self.set_count.trailing_zeros(), self.entries.len());
        let tag = (quotient ^ quotient >> 31) as u32 | 1 << 31;
        let set = &mut self.entries[(block & (self.set_count - 1)) as usize * self.ways..][..self.ways];
        let mut displaced = [tag, self.fill_count.wrapping_add(1)];
        for way in 0..set.len() {
            displaced = std::mem::replace(&mut set[way], displaced);
            if displaced[0] == tag {
                set[0] = displaced;
                return Lookup::Hit;
            }
        }
        self.fill_count = self.fill_count.wrapping_add(1);
        let [victim_tag, victim_time] = displaced;
        let victim_age = self.fill_count.wrapping_sub(victim_time) as usize;
        Lookup::Miss { is_crowded: victim_tag != 0 && victim_age <= capacity / 3 }
    }
}

/// A bijective hash that mixes all bits of `value` into the low ones.
#[inline]
pub fn mix_bits(value: u64) -> u64 {
    let mixed = (value ^ value >> 32).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    let mixed = (mixed ^ mixed >> 29).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    mixed ^ mixed >> 32
}
