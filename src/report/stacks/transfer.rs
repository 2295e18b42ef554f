//! Moves samples, with their stacks, to the function that attribution charged them to.
//!
//! Skid crosses calls and returns, so a function's attributed total differs from its sampled total. A function with an
//! excess gives up the samples that are closest after a function with a deficit: its caller, its callee, or an earlier
//! callee of its caller.

use rustc_hash::FxHashMap;

use crate::attribution::{Cause, Profile};
use crate::recording::{CodeAddress, ExecutionMode, StackId, StackNode, StackTable};

/// The maximum distance in bytes between a sample and the call or return that it crosses.
const MAX_DISTANCE: u64 = 512;
/// The distance assumed for a jump back to the start of a loop, and for a second call.
const JUMP_DISTANCE: u64 = 64;
/// How many calls before a sample are candidates.
const MAX_PRECEDING_CALLS: usize = 3;

/// The cost at one address under one stack.
#[derive(Clone, Copy)]
pub struct StackSample {
    /// An index into `Profile::functions`. A larger value is a function with no attributed cost.
    pub function: u32,
    /// Orders the samples of `function`.
    pub address: u64,
    pub stack: StackId,
    /// The proportions in which attribution divided the samples among the causes.
    pub cause_weights: [u8; Cause::COUNT],
    pub count: f64,
}

/// Numbers the functions of a recording, starting with those of the profile.
struct FunctionIndex<'p> {
    profile: &'p Profile<'p>,
    /// Keyed by library name and start address.
    indexes: FxHashMap<(&'p str, Option<u64>), u32>,
    cache: FxHashMap<CodeAddress, u32>,
    starts: Vec<u64>,
    /// The sampled count minus the attributed count.
    balances: Vec<f64>,
}

impl<'p> FunctionIndex<'p> {
    fn new(profile: &'p Profile<'p>) -> Self {
        let keys = profile.functions.iter().map(|entry| (&*entry.library.name, entry.function.map(|code| code.start)));
        FunctionIndex {
            profile,
            starts: keys.clone().map(|(_, start)| start.unwrap_or(0)).collect(),
            indexes: keys.zip(0..).collect(),
            cache: FxHashMap::default(),
            balances: profile.functions.iter().map(|entry| -(entry.total as f64)).collect(),
        }
    }

    fn find_function(&mut self, address: CodeAddress) -> u32 {
        *self.cache.entry(address).or_insert_with(|| {
            let library = &self.profile.recording.libraries[address.library as usize];
            let start = library.find_function_index(address.address).map(|index| library.functions[index].start);
            *self.indexes.entry((&library.name, start)).or_insert_with(|| {
                self.starts.push(start.unwrap_or(0));
                self.balances.push(0.0);
                self.starts.len() as u32 - 1
            })
        })
    }

    fn has_deficit(&self, function: u32) -> bool {
        self.balances[function as usize] <= -1.0
    }
}

/// A possible move of the sample at index `sample` to the function `target`.
struct Transfer {
    distance: u64,
    sample: u32,
    target: u32,
    /// The call by which `target` was entered, from `stack`. If `None`, `target` is the sample's caller.
    call: Option<CodeAddress>,
    stack: StackId,
}

/// The samples of `profile`, each in the function that it was attributed to, and the stack nodes that they need after
/// those of the recording.
pub fn collect_samples(profile: &Profile) -> (Vec<StackSample>, Vec<StackNode>) {
    let stacks = &profile.recording.sample_table.stacks;
    let mut functions = FunctionIndex::new(profile);
    let (mut samples, mut previous_key) = (Vec::<StackSample>::new(), None);
    for (key, count) in profile.recording.iter_rows().filter(|(key, count)| key.is_cost() && *count > 0) {
        let previous = previous_key.replace((key.address, key.mode, key.stack));
        let stack = key.stack.unwrap_or(StackId::TRUNCATED);
        if let Some((_, _, previous_stack)) =
            previous.filter(|&(address, mode, _)| (address, mode) == (key.address, key.mode))
        {
            if previous_stack != key.stack {
                samples.push(StackSample { stack, count: 0.0, ..samples[samples.len() - 1] });
            }
        } else {
            let cause_weights = match key.mode {
                ExecutionMode::User => profile.find_sampled_causes(key.address).0.map(|weight| weight as u8),
                _ => Cause::ALL.map(|cause| u8::from(cause == Cause::Kernel)),
            };
            let function = functions.find_function(key.address);
            samples.push(StackSample { function, address: key.address.address, stack, cause_weights, count: 0.0 });
        }
        if let Some(sample) = samples.last_mut() {
            sample.count += count as f64;
            functions.balances[sample.function as usize] += count as f64;
        }
    }
    let transfers = list_transfers(&samples, stacks, &mut functions);
    let new_nodes = apply_transfers(transfers, &mut samples, stacks, &mut functions.balances);
    (samples, new_nodes)
}

fn list_transfers(samples: &[StackSample], stacks: &StackTable, functions: &mut FunctionIndex) -> Vec<Transfer> {
    // The calls to functions with a deficit, as (caller, address, callee).
    let mut calls = rustc_hash::FxHashSet::default();
    for sample in samples {
        if functions.has_deficit(sample.function)
            && let Some(node) = stacks.get_node(sample.stack)
        {
            calls.insert((functions.find_function(node.address), node.address, sample.function));
        }
    }
    let mut calls: Vec<(u32, CodeAddress, u32)> = calls.into_iter().collect();
    calls.sort_unstable();

    let mut transfers = Vec::new();
    for (sample, index) in samples.iter().zip(0..) {
        if functions.balances[sample.function as usize] < 1.0 || sample.cause_weights[Cause::Kernel as usize] > 0 {
            continue;
        }
        let mut add_transfer = |distance, target, call, stack| {
            transfers.extend((distance <= MAX_DISTANCE).then_some(Transfer {
                distance,
                sample: index,
                target,
                call,
                stack,
            }))
        };
        for (distance, call, callee) in find_preceding_calls(&calls, sample.function, sample.address) {
            add_transfer(distance, callee, Some(call), sample.stack);
        }
        let Some(node) = stacks.get_node(sample.stack) else { continue };
        let offset = sample.address.saturating_sub(functions.starts[sample.function as usize]).min(2 * MAX_DISTANCE);
        let caller = functions.find_function(node.address);
        if functions.has_deficit(caller) {
            add_transfer(offset, caller, None, node.parent);
        }
        for (distance, call, callee) in find_preceding_calls(&calls, caller, node.address.address) {
            add_transfer(distance.saturating_add(offset + JUMP_DISTANCE), callee, Some(call), node.parent);
        }
    }
    transfers
}

/// The last `calls` of `function` up to `address`, and then the next ones, which precede it in a loop. Each is returned
/// as (distance, address, callee).
fn find_preceding_calls(
    calls: &[(u32, CodeAddress, u32)],
    function: u32,
    address: u64,
) -> impl Iterator<Item = (u64, CodeAddress, u32)> {
    let split = calls.partition_point(|&(caller, call, _)| (caller, call.address) <= (function, address));
    let is_local = move |call: &&(u32, CodeAddress, u32)| call.0 == function;
    let (earlier, later) =
        (calls[..split].iter().rev().take_while(is_local), calls[split..].iter().take_while(is_local));
    earlier.chain(later).take(MAX_PRECEDING_CALLS).map(move |&(_, call, callee)| {
        let jump_distance = if call.address > address { JUMP_DISTANCE } else { 0 };
        (call.address.abs_diff(address).saturating_add(jump_distance), call, callee)
    })
}

/// Applies the shortest `transfers` first, until the `balances` of their functions reach 0. The stacks of one address
/// lose equal fractions. Returns the new stack nodes.
fn apply_transfers(
    mut transfers: Vec<Transfer>,
    samples: &mut Vec<StackSample>,
    stacks: &StackTable,
    balances: &mut [f64],
) -> Vec<StackNode> {
    let mut new_nodes = Vec::new();
    let get_group = |samples: &[StackSample], transfer: &Transfer| {
        let sample = &samples[transfer.sample as usize];
        (transfer.distance, sample.function, sample.address, transfer.target, transfer.call)
    };
    transfers.sort_unstable_by_key(|transfer| (get_group(samples, transfer), transfer.sample));
    let groups: Vec<_> = transfers.chunk_by(|a, b| get_group(samples, a) == get_group(samples, b)).collect();
    for group in groups {
        let (source, target) = (samples[group[0].sample as usize].function as usize, group[0].target as usize);
        let available: f64 = group.iter().map(|transfer| samples[transfer.sample as usize].count).sum();
        let amount = available.min(balances[source]).min(-balances[target]);
        if amount < 1.0 {
            continue;
        }
        balances[source] -= amount;
        balances[target] += amount;
        for transfer in group {
            let sample = &mut samples[transfer.sample as usize];
            let count = sample.count * (amount / available);
            sample.count -= count;
            // In a callee, the sample follows the last instruction. In the caller, it follows the call.
            let call = stacks.get_node(sample.stack).filter(|_| transfer.call.is_none());
            let address = call.map_or(u64::MAX, |node| node.address.address);
            let stack = transfer.call.map_or(transfer.stack, |address| {
                new_nodes.push(StackNode { parent: transfer.stack, address });
                StackId::from_node_index(stacks.nodes.len() + new_nodes.len() - 1)
            });
            let moved = StackSample { function: transfer.target, address, stack, count, ..*sample };
            samples.push(moved);
        }
    }
    new_nodes
}
