//! Security descriptors, in the subset of SDDL that device objects may use.

use super::Access;
use crate::cpu::Token;

/// What a descriptor grants to the two kinds of user that a machine has.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Descriptor {
    administrators: Access,
    everyone: Access,
}

impl Descriptor {
    pub(super) fn parse(sddl: &str) -> Option<Self> {
        let mut descriptor = Self::default();
        for entry in sddl.strip_prefix("D:P")?.split_inclusive(')') {
            let (rights, sid) = entry
                .strip_prefix("(A;;")?
                .strip_suffix(')')?
                .split_once(";;;")?;
            let mut no_user = Access::default();
            let access = match sid {
                "BA" => &mut descriptor.administrators,
                "WD" | "AU" | "BU" | "IU" => &mut descriptor.everyone,
                "SY" | "LS" | "NS" | "RC" | "BG" | "AN" | "NU" | "UD" => &mut no_user,
                _ => return None,
            };
            for right in rights.as_bytes().chunks(2) {
                match right {
                    b"GA" => {
                        *access = Access {
                            read: true,
                            write: true,
                        }
                    }
                    b"GR" => access.read = true,
                    b"GW" => access.write = true,
                    b"GX" | b"RC" | b"SD" | b"WD" | b"WO" => {}
                    _ => return None,
                }
            }
        }
        Some(descriptor)
    }

    pub(super) fn admits(self, token: Token, wanted: Access) -> bool {
        let Self {
            administrators,
            everyone,
        } = self;
        let granted = Access {
            read: everyone.read || token.administrator && administrators.read,
            write: everyone.write || token.administrator && administrators.write,
        };
        // Even an open that asks for neither needs rights that come only with one of them.
        granted != Access::default() && granted.covers(wanted)
    }
}
