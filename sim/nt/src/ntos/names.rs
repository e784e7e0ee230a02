//! The object namespace: names of devices, and symbolic links to them.

use std::collections::BTreeMap;

use winmad_sim_sched::Mutex;

use super::{Leaks, UnicodeString};
use crate::cpu::{Ptr, Trace, export};
use crate::wdf::WdfHandle;
use crate::{Irql, NtStatus};

#[derive(Default)]
pub(crate) struct Namespace(Mutex<BTreeMap<String, Entry>>);

enum Entry {
    Device(WdfHandle),
    Link(String),
}

/// Names ignore case, and the folder of links goes by several.
fn canonical(name: &str) -> String {
    let name = name.to_lowercase();
    let aliases = [
        r"\dosdevices\global\",
        r"\dosdevices\",
        r"\global??\",
        r"\\.\",
        r"\\?\",
    ];
    let link = aliases.iter().find_map(|alias| name.strip_prefix(alias));
    link.map(|link| format!(r"\??\{link}")).unwrap_or(name)
}

impl Namespace {
    pub(crate) fn add_device(&self, name: &str, device: WdfHandle) -> NtStatus {
        self.add(name, Entry::Device(device))
    }

    pub(crate) fn remove_device(&self, device: WdfHandle) {
        self.0
            .lock()
            .retain(|_, entry| !matches!(entry, Entry::Device(named) if *named == device));
    }

    pub(crate) fn add_link(&self, name: &str, target: &str) -> NtStatus {
        self.add(name, Entry::Link(canonical(target)))
    }

    pub(crate) fn remove_link(&self, name: &str) -> NtStatus {
        let (mut names, name) = (self.0.lock(), canonical(name));
        if !matches!(names.get(&name), Some(Entry::Link(_))) {
            return NtStatus::OBJECT_NAME_NOT_FOUND;
        }
        names.remove(&name);
        NtStatus::SUCCESS
    }

    pub(crate) fn resolve(&self, path: &str) -> Option<WdfHandle> {
        let names = self.0.lock();
        let entry = match names.get(&canonical(path))? {
            Entry::Link(target) => names.get(target)?,
            device => device,
        };
        if let Entry::Device(device) = entry {
            Some(*device)
        } else {
            None
        }
    }

    pub(super) fn leaks(&self) -> Leaks {
        let names = self.0.lock();
        let links = names
            .iter()
            .filter(|(_, entry)| matches!(entry, Entry::Link(_)));
        links
            .map(|(name, _)| (Trace::default(), format!("the symbolic link {name}")))
            .collect()
    }

    fn add(&self, name: &str, entry: Entry) -> NtStatus {
        let (mut names, name) = (self.0.lock(), canonical(name));
        if names.contains_key(&name) {
            return NtStatus::OBJECT_NAME_COLLISION;
        }
        names.insert(name, entry);
        NtStatus::SUCCESS
    }
}

pub(super) extern "win64" fn create_link(
    name: Ptr<UnicodeString>,
    target: Ptr<UnicodeString>,
) -> NtStatus {
    export("IoCreateSymbolicLink", Irql::PASSIVE, |kernel| {
        if kernel.should_fail("IoCreateSymbolicLink") {
            return Ok(NtStatus::INSUFFICIENT_RESOURCES);
        }
        Ok(kernel
            .core
            .ntos
            .names
            .add_link(&name.text()?, &target.text()?))
    })
}

pub(super) extern "win64" fn delete_link(name: Ptr<UnicodeString>) -> NtStatus {
    export("IoDeleteSymbolicLink", Irql::PASSIVE, |kernel| {
        Ok(kernel.core.ntos.names.remove_link(&name.text()?))
    })
}
