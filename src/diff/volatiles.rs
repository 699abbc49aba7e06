//! Stores to volatile globals. They are behaviour that every build must share, and many test programs have no other.

use std::ops::Range;

use rustc_hash::FxHashMap;

use super::identity::mix;
use crate::eval::modules::Modules;
use crate::machine::Machine;
use crate::number::Kind;
use crate::program::lines::View;
use crate::program::ops::{Op, OpKind};

/// All that has been stored to one variable.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Stores {
    pub digest: u64,
    /// Whether another build may rightly store other values.
    pub may_vary: bool,
}

struct Volatile {
    name: String,
    kind: Kind,
    is_pointer: bool,
}

#[derive(Default)]
pub struct Volatiles {
    by_address: FxHashMap<u64, Volatile>,
    extent: Range<u64>,
    pub stores: FxHashMap<String, Stores>,
}

impl Volatiles {
    /// Finds the volatile scalars of the modules that are now loaded.
    pub fn locate(&mut self, modules: &Modules<'_>) {
        self.by_address.clear();
        for (_, module) in modules.loaded() {
            for variable in module.program.units().iter().flat_map(|unit| unit.globals()) {
                let ty = variable.ty();
                if let (true, Some(kind)) = (ty.has_qualifier("volatile"), ty.scalar)
                    && let Some(expression) = variable.location().at(module.program.elf.entry(), View::LAST)
                    && let [Op { kind: OpKind::Address(address), .. }] = expression.ops[..]
                {
                    let volatile =
                        Volatile { name: variable.name.to_string(), kind, is_pointer: super::identity::is_pointer(ty) };
                    self.by_address.insert(module.bias.live(address), volatile);
                }
            }
        }
        let addresses = || self.by_address.keys().copied();
        self.extent = addresses().min().unwrap_or(0)..addresses().max().map_or(0, |last| last + 1);
    }

    pub fn is_empty(&self) -> bool {
        self.by_address.is_empty()
    }

    #[inline]
    pub fn has(&self, address: u64) -> bool {
        self.extent.contains(&address) && self.by_address.contains_key(&address)
    }

    /// Takes in the value that has just been stored at an address.
    pub fn note_store(&mut self, machine: &impl Machine, address: u64, may_vary: bool) {
        let Some(volatile) = self.by_address.get(&address) else { return };
        if !self.stores.contains_key(&volatile.name) {
            self.stores.insert(volatile.name.clone(), Stores::default());
        }
        let Some(stores) = self.stores.get_mut(&volatile.name) else { return };
        let value = machine.load(address, volatile.kind.bits().div_ceil(8).min(8) as usize);
        stores.digest = mix(stores.digest, value.unwrap_or(0) as u64);
        // The bits of a NaN are not fixed.
        stores.may_vary |= may_vary || volatile.kind.is_float() || volatile.is_pointer;
    }
}
