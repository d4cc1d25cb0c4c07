//! The least helpful order in which several queues may run their work.

use std::collections::HashMap;

use ash::vk;

/// One batch of a `vkQueueSubmit`, copied so that it can be held back.
#[derive(Default)]
pub struct Batch {
    pub queue: vk::Queue,
    pub waits: Vec<vk::Semaphore>,
    pub wait_values: Vec<u64>,
    pub wait_stages: Vec<vk::PipelineStageFlags>,
    pub commands: Vec<vk::CommandBuffer>,
    pub signals: Vec<vk::Semaphore>,
    pub signal_values: Vec<u64>,
    /// What each of `signals` reaches without this batch. [`Timelines::submit`] fills it in.
    pub values_before: Vec<u64>,
    pub fence: vk::Fence,
}

impl Batch {
    fn must_follow(&self, earlier: &Self) -> bool {
        let needs = |(signal, before)| {
            let mut waits = self.waits.iter().zip(&self.wait_values);
            waits.any(|(wait, value)| wait == signal && value > before)
        };
        let mut signals = earlier.signals.iter().zip(&earlier.values_before);
        self.queue == earlier.queue || signals.any(needs)
    }
}

/// The highest value that each timeline semaphore has, or will get from work already submitted.
#[derive(Default)]
pub struct Timelines(HashMap<vk::Semaphore, u64>);

impl Timelines {
    /// Gives the value before.
    pub fn signal(&mut self, semaphore: vk::Semaphore, value: u64) -> u64 {
        let highest = self.0.entry(semaphore).or_default();
        std::mem::replace(highest, value.max(*highest))
    }

    pub fn forget(&mut self, semaphore: vk::Semaphore) {
        self.0.remove(&semaphore);
    }

    /// Vulkan allows a wait before its signal, but that holds up all later work of the queue.
    pub fn submit(&mut self, batch: &mut Batch) -> Result<(), String> {
        for (semaphore, &value) in batch.waits.iter().zip(&batch.wait_values) {
            let highest = self.0.get(semaphore).copied().unwrap_or(0);
            if value > highest {
                return Err(format!(
                    "a queue waits for the value {value} of a semaphore whose submitted signals \
                     end at {highest}"
                ));
            }
        }
        let signals = batch.signals.iter().zip(&batch.signal_values);
        batch.values_before = Vec::from_iter(signals.map(|(&s, &value)| self.signal(s, value)));
        Ok(())
    }
}

/// Positions in `held`, newest first as far as queue order and semaphores allow.
pub fn newest_first(held: &[Batch]) -> Vec<usize> {
    let mut waiting: Vec<usize> = (0..held.len()).collect();
    let mut order = Vec::new();
    while let Some(next) = (0..waiting.len()).rfind(|&at| {
        let mut earlier = waiting[..at].iter().rev();
        !earlier.any(|&other| held[waiting[at]].must_follow(&held[other]))
    }) {
        order.push(waiting.remove(next));
    }
    order
}

#[cfg(test)]
mod tests {
    use ash::vk::Handle;

    use super::*;

    /// Each queue signals a semaphore of its own number. A wait is a semaphore and a value.
    fn batch(queue: u64, signal: u64, waits: &[(u64, u64)]) -> Batch {
        Batch {
            queue: Handle::from_raw(queue),
            waits: waits.iter().map(|wait| Handle::from_raw(wait.0)).collect(),
            wait_values: waits.iter().map(|wait| wait.1).collect(),
            signals: vec![Handle::from_raw(queue)],
            signal_values: vec![signal],
            ..Batch::default()
        }
    }

    fn order<const N: usize>(mut held: [Batch; N]) -> Result<Vec<usize>, String> {
        let mut timelines = Timelines::default();
        held.iter_mut()
            .try_for_each(|batch| timelines.submit(batch))?;
        Ok(newest_first(&held))
    }

    #[test]
    fn only_a_shared_queue_or_a_semaphore_keeps_two_batches_in_order() {
        assert_eq!(order([batch(1, 1, &[]), batch(2, 1, &[])]).unwrap(), [1, 0]);
        assert_eq!(order([batch(1, 1, &[]), batch(1, 2, &[])]).unwrap(), [0, 1]);
        let chain = [batch(1, 1, &[]), batch(2, 1, &[(1, 1)]), batch(3, 1, &[])];
        assert_eq!(order(chain).unwrap(), [2, 0, 1]);
    }

    #[test]
    fn a_wait_follows_the_first_signal_that_reaches_its_value_and_no_later_one() {
        let waiting_for = |value| {
            let [first, second] = [2, 5].map(|signal| batch(1, signal, &[]));
            order([first, second, batch(2, 1, &[(1, value)])]).unwrap()
        };
        assert_eq!(waiting_for(0), [2, 0, 1]);
        assert_eq!(waiting_for(2), [0, 2, 1]);
        assert_eq!(waiting_for(3), [0, 1, 2]);
        assert_eq!(waiting_for(5), [0, 1, 2]);
    }

    #[test]
    fn a_wait_before_its_signal_is_refused() {
        let early = order([batch(1, 1, &[]), batch(2, 1, &[(1, 2)]), batch(1, 2, &[])]);
        assert!(early.unwrap_err().contains("the value 2"));
        assert!(order([batch(1, 1, &[(1, 1)])]).is_err());
    }

    #[test]
    fn a_semaphore_that_takes_an_old_handle_starts_anew() {
        let mut timelines = Timelines::default();
        timelines.signal(Handle::from_raw(1), 7);
        timelines.submit(&mut batch(2, 1, &[(1, 7)])).unwrap();
        timelines.forget(Handle::from_raw(1));
        assert!(timelines.submit(&mut batch(2, 2, &[(1, 7)])).is_err());
    }
}
