//! Destruction: what it cancels, what it waits for, and when it gives up.

use std::time::Duration;

use winmad_ibal_sys as sys;
use winmad_sim_nt::Irql;
use winmad_sim_sched::now;

use crate::adapter::Health;
use crate::engine::{Context, Model};
use crate::objects::{Handle, Kind, Type};
use crate::state::{Effect, Effects, State};
use crate::{Misuse, Result};

/// How long a synchronous wait lasts before IBAL gives up.
pub(crate) const PATIENCE: Duration = Duration::from_secs(100);

type DestroyCallback = unsafe extern "win64" fn(context: usize);

impl Model {
    /// Waits while `blocked` holds, and returns false if it gave up.
    pub fn wait_patiently(&self, mut blocked: impl FnMut(&State) -> bool) -> bool {
        !self
            .changed
            .wait_while_until(self.state.lock(), now() + PATIENCE, |state| blocked(state))
            .1
    }

    pub fn destroy(
        &self,
        root: Handle,
        expected: Type,
        callback: sys::ib_pfn_destroy_cb_t,
    ) -> Result<()> {
        let context = self.change(Context::Call, |state, effects| {
            let context = state.check(root, expected)?.context;
            if let Some(problem) = state.lasting_address_vectors(root) {
                effects.push(Effect::Report(Misuse::DestructionOrder, problem));
            }
            Result::Ok(context)
        })?;
        self.wait_patiently(|state| state.has_address_vectors(root));
        self.change(Context::Call, |state, effects| {
            state.begin_destruction(root, effects)
        });

        if callback == sys::ib_sync_destroy {
            let is_idle = self.wait_patiently(|state| state.obstacle(root).is_some());
            self.change(Context::Call, |state, effects| {
                if !is_idle {
                    state.give_up(root, effects);
                }
                state.remove_subtree(root);
            });
        } else {
            // SAFETY: any other value is null or the client's function, as the slot's contract says.
            let callback =
                unsafe { std::mem::transmute::<usize, Option<DestroyCallback>>(callback) };
            self.spawn("ibal destroy", move |model| {
                model.finish_destruction(root, callback, context)
            });
        }
        Ok(())
    }

    fn finish_destruction(&self, root: Handle, callback: Option<DestroyCallback>, context: usize) {
        let state = self.changed.wait_while(self.state.lock(), |state| {
            !state.is_stopped && state.obstacle(root).is_some()
        });
        // The object went with a dead adapter, or with a parent that had given up on it.
        if state.is_stopped || state.objects.get(root).is_none() {
            return;
        }
        drop(state);
        if let Some(callback) = callback {
            // SAFETY: the client passed the callback for the object that has this context.
            self.kernel
                .call_driver("destroy_cb", Irql::PASSIVE, || unsafe { callback(context) });
        }
        self.change(Context::System, |state, _| state.remove_subtree(root));
    }
}

impl State {
    fn has_address_vectors(&self, root: Handle) -> bool {
        let tree = self.objects.subtree(root);
        tree.iter().any(|&(handle, object)| {
            object.implicit_avs > 0 || (object.type_() == Type::Av && handle != root)
        })
    }

    /// Address vectors under `root` that will not go by themselves, so that IBAL blocks on them.
    fn lasting_address_vectors(&self, root: Handle) -> Option<String> {
        let tree = self.objects.subtree(root);
        let has_pd = tree.iter().any(|(_, object)| object.type_() == Type::Pd);
        let problem =
            tree.iter()
                .filter(|_| has_pd)
                .find_map(|(_, object)| match &object.kind {
                    Kind::Av(_) => Some("call destroy_av on every address vector first"),
                    Kind::Service(service) if !object.is_dying && !service.sends.is_empty() => {
                        Some("sends are outstanding, so call destroy_qp on every QP first")
                    }
                    Kind::Pd { .. } if object.implicit_avs > 0 && self.is_dead(object.adapter) => {
                        Some(
                            "sends are stuck on a dead adapter, and this would free their elements",
                        )
                    }
                    _ => None,
                })?;
        Some(format!(
            "destroying a {:?} handle blocks for 100 s: {problem}",
            tree[0].1.type_()
        ))
    }

    pub fn is_dead(&self, adapter: Option<usize>) -> bool {
        adapter.is_some_and(|adapter| self.adapters.0[adapter].health == Health::Dead)
    }

    fn begin_destruction(&mut self, root: Handle, effects: &mut Effects) {
        for handle in self.objects.subtree_handles(root) {
            let object = self.objects.get_mut(handle).expect("it was just listed");
            object.is_dying = true;
            object.is_destruction_root |= handle == root;
            let Kind::Service(service) = &mut object.kind else {
                continue;
            };
            self.adapters[service.qp]
                .routes
                .withdraw(handle, &service.claims);
            service.transfers.clear();
            let mut sends: Vec<_> = service.sends.iter().map(|&(_, send)| send).collect();
            sends.sort_unstable();
            sends
                .into_iter()
                .for_each(|send| self.cancel_now(send, effects));
        }
    }

    /// What the destruction of `root` still has to wait for.
    fn obstacle(&self, root: Handle) -> Option<&'static str> {
        self.objects
            .subtree(root)
            .into_iter()
            .find_map(|(handle, object)| match object {
                _ if object.elements > 0 => Some("elements have not been put"),
                _ if object.busy > 0 => Some("a send or a callback has not ended"),
                _ if object.is_destruction_root && handle != root => {
                    Some("a child is still being destroyed")
                }
                _ => None,
            })
    }

    fn give_up(&mut self, root: Handle, effects: &mut Effects) {
        let (Some(object), Some(obstacle)) = (self.objects.get(root), self.obstacle(root)) else {
            return;
        };
        if object.type_() != Type::Qp || !self.is_dead(object.adapter) {
            let message = format!(
                "IBAL gave up on a {:?} handle after 100 s: {obstacle}",
                object.type_()
            );
            effects.push(Effect::Report(Misuse::EndlessWait, message));
        }
    }

    pub fn remove_subtree(&mut self, root: Handle) {
        for handle in self.objects.subtree_handles(root).into_iter().rev() {
            if let Some(Kind::Service(service)) =
                self.objects.remove(handle).map(|object| object.kind)
            {
                let routes = &mut self.adapters[service.qp].routes;
                routes.withdraw(handle, &service.claims);
                routes.free_number(service.number);
            }
        }
    }

    pub fn report_leaks(&mut self, effects: &mut Effects) {
        let references =
            |count: fn(&crate::adapter::Adapter) -> usize| self.adapters.0.iter().map(count).sum();
        for (count, what) in [
            (
                self.objects
                    .iter()
                    .filter(|(_, object)| object.type_() == Type::Al)
                    .count(),
                "AL handles were not closed",
            ),
            (self.pool.len(), "MAD elements were not put"),
            (
                references(|adapter| adapter.verbs_references),
                "references to the verbs interface were not dropped",
            ),
        ] {
            if count > 0 {
                effects.push(Effect::Report(Misuse::Leak, format!("{count} {what}")));
            }
        }
    }
}
