//! The least helpful order for a run: the commands between two barriers. Hardware overlaps them,
//! but lavapipe would run them in order and so forgive a missing barrier.

use ash::vk;

/// Commands that are held back from the driver.
pub struct Run<T> {
    work: Vec<T>,
    queries: Vec<T>,
}

impl<T> Default for Run<T> {
    fn default() -> Self {
        Self {
            work: Vec::new(),
            queries: Vec::new(),
        }
    }
}

impl<T> Run<T> {
    pub fn add_work(&mut self, command: T) {
        self.work.push(command);
    }

    /// A timestamp waits for the work before it and holds up none after it, so it is no barrier.
    /// It is given back if it can go to the driver at once.
    pub fn add_query(&mut self, command: T) -> Option<T> {
        if self.work.is_empty() {
            return Some(command);
        }
        self.queries.push(command);
        None
    }

    /// Ends the run: its work from last to first, and then its queries.
    pub fn drain(&mut self) -> impl Iterator<Item = T> {
        self.work.drain(..).rev().chain(self.queries.drain(..))
    }
}

/// One `vkCmdPushConstants`.
#[derive(Clone)]
pub struct Push {
    pub layout: vk::PipelineLayout,
    pub stages: vk::ShaderStageFlags,
    pub offset: u32,
    pub bytes: Vec<u8>,
}

/// What a dispatch takes from the commands before it, and so must carry when it moves.
#[derive(Clone, Default)]
pub struct Bindings {
    pub pipeline: vk::Pipeline,
    /// In order. A push that a later one wholly replaces is left out.
    pub pushes: Vec<Push>,
}

impl Bindings {
    pub fn push(&mut self, new: Push) {
        let end = |push: &Push| push.offset as usize + push.bytes.len();
        (self.pushes).retain(|old| old.offset < new.offset || end(old) > end(&new));
        self.pushes.push(new);
    }

    /// The word of the push constants at `offset`.
    pub fn word(&self, offset: u32) -> Option<u32> {
        self.pushes.iter().rev().find_map(|push| {
            let bytes = push
                .bytes
                .get(offset.checked_sub(push.offset)? as usize..)?;
            bytes.first_chunk().copied().map(u32::from_ne_bytes)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn work_is_reversed_and_no_query_overtakes_earlier_work() {
        let mut run = Run::default();
        assert_eq!(run.add_query("start"), Some("start"));
        run.add_work("a");
        assert_eq!(run.add_query("reset"), None);
        assert_eq!(run.add_query("stamp"), None);
        run.add_work("b");
        assert_eq!(Vec::from_iter(run.drain()), ["b", "a", "reset", "stamp"]);
        assert_eq!(run.drain().count(), 0);
    }

    #[test]
    fn a_push_is_kept_while_some_of_its_bytes_show() {
        let mut bindings = Bindings::default();
        let mut push = |offset, size| {
            bindings.push(Push {
                layout: vk::PipelineLayout::null(),
                stages: vk::ShaderStageFlags::COMPUTE,
                offset,
                bytes: vec![0; size],
            });
            Vec::from_iter(bindings.pushes.iter().map(|p| (p.offset, p.bytes.len())))
        };
        assert_eq!(push(0, 32), [(0, 32)]);
        assert_eq!(push(0, 8), [(0, 32), (0, 8)]);
        assert_eq!(push(4, 8), [(0, 32), (0, 8), (4, 8)]);
        assert_eq!(push(0, 32), [(0, 32)]);
    }
}
