//! The least helpful order in which several queues may run their work.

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
    pub fence: vk::Fence,
}

impl Batch {
    fn must_follow(&self, earlier: &Self) -> bool {
        self.queue == earlier.queue || self.waits.iter().any(|s| earlier.signals.contains(s))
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

    fn batch(queue: u64, waits: u64, signals: u64) -> Batch {
        Batch {
            queue: Handle::from_raw(queue),
            waits: vec![Handle::from_raw(waits)],
            signals: vec![Handle::from_raw(signals)],
            ..Batch::default()
        }
    }

    #[test]
    fn only_a_shared_queue_or_a_semaphore_keeps_two_batches_in_order() {
        assert_eq!(newest_first(&[batch(1, 9, 1), batch(2, 9, 2)]), [1, 0]);
        assert_eq!(newest_first(&[batch(1, 9, 1), batch(1, 9, 2)]), [0, 1]);
        let chain = [batch(1, 9, 1), batch(2, 1, 2), batch(3, 9, 3)];
        assert_eq!(newest_first(&chain), [2, 0, 1]);
    }
}
