//! A command buffer that is being recorded: what the barrier check needs of it, and the commands
//! that the driver has not yet seen.

use ash::vk::{self, CommandBuffer};

use super::state::DEVICES;
use crate::barriers::{Agent, Scope, Step};
use crate::job::Load;
use crate::lock;
use crate::run::{Bindings, Run};

/// Gives one command to the next layer.
type Command = Box<dyn FnOnce(&ash::Device) + Send>;

#[derive(Default)]
pub struct Recording {
    pub steps: Vec<Step>,
    pub loads: Vec<Load>,
    pub bindings: Bindings,
    pub is_submitted_once: bool,
    run: Run<Command>,
}

/// # Safety
/// `commands` is live.
pub unsafe fn with_recording<T>(
    commands: CommandBuffer,
    change: impl FnOnce(&mut Recording, &ash::Device) -> T,
) -> T {
    // SAFETY: the caller's promise.
    let device = unsafe { DEVICES.get(commands) };
    change(
        lock(&device.recordings).entry(commands).or_default(),
        &device.next,
    )
}

impl Recording {
    pub fn transfer(
        &mut self,
        name: &'static str,
        bytes: u64,
        command: impl FnOnce(&ash::Device) + Send + 'static,
    ) {
        self.loads.push(Load::Bytes(bytes));
        self.steps.push(Step::Command(name, Agent::Transfer));
        self.run.add_work(Box::new(command));
    }

    /// # Safety
    /// This is the recording of `commands`, and its bindings are valid for it.
    pub unsafe fn dispatch(
        &mut self,
        commands: CommandBuffer,
        name: &'static str,
        command: impl FnOnce(&ash::Device) + Send + 'static,
    ) {
        let Bindings { pipeline, pushes } = self.bindings.clone();
        self.steps.push(Step::Command(name, Agent::Shader));
        self.run.add_work(Box::new(move |next| {
            // SAFETY: the caller's promise, and a run ends before its command buffer does.
            unsafe {
                next.cmd_bind_pipeline(commands, vk::PipelineBindPoint::COMPUTE, pipeline);
                for push in pushes {
                    next.cmd_push_constants(
                        commands,
                        push.layout,
                        push.stages,
                        push.offset,
                        &push.bytes,
                    );
                }
            }
            command(next);
        }));
    }

    pub fn query(
        &mut self,
        next: &ash::Device,
        command: impl FnOnce(&ash::Device) + Send + 'static,
    ) {
        if let Some(command) = self.run.add_query(Box::new(command)) {
            command(next);
        }
    }

    pub fn barrier(&mut self, next: &ash::Device, parts: impl Iterator<Item = (Scope, Scope)>) {
        self.steps.push(Step::Barrier(parts.collect()));
        self.end_run(next);
    }

    pub fn end_run(&mut self, next: &ash::Device) {
        self.run.drain().for_each(|command| command(next));
    }
}
