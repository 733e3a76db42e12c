//! What a guard takes of the sidecar's instance pool, counted from its sections so that no sidecar has to find out.

use wasmparser::{ComponentInstance, Instance, Parser, Payload};

use crate::ModuleError;

pub const MAX_MEMORIES: u32 = 1;
pub const MAX_TABLES: u32 = 4;
pub const MAX_TABLE_ELEMENTS: usize = 20_000;
pub const MAX_CORE_INSTANCES: u32 = 16;

/// Of one instance of a module or a component.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Footprint {
    memories: u64,
    tables: u64,
    core_instances: u64,
    largest_table: u64,
    /// In bytes, before its first instruction.
    pub initial_memory: u64,
}

/// A module or a component that is being read.
#[derive(Default)]
struct Scope {
    is_module: bool,
    own: Footprint,
    /// What its instance sections can name, by index. One that is imported or aliased counts as empty here, and is
    /// left to the sidecar's own check.
    modules: Vec<Footprint>,
    components: Vec<Footprint>,
}

impl Footprint {
    /// `bytes` must be a valid component.
    pub fn read(bytes: &[u8]) -> wasmparser::Result<Self> {
        let (mut outer, mut scope) = (Vec::new(), Scope::default());
        for payload in Parser::new(0).parse_all(bytes) {
            match payload? {
                Payload::ModuleSection { .. } => {
                    outer.push(std::mem::replace(&mut scope, Scope { is_module: true, ..Scope::default() }));
                }
                Payload::ComponentSection { .. } => outer.push(std::mem::take(&mut scope)),
                Payload::End(_) => {
                    let Some(parent) = outer.pop() else { break };
                    let ended = std::mem::replace(&mut scope, parent);
                    if ended.is_module { &mut scope.modules } else { &mut scope.components }.push(ended.own);
                }
                payload => scope.count(payload)?,
            }
        }
        Ok(scope.own)
    }

    pub fn check(&self) -> Result<(), ModuleError> {
        let limits = [
            ("memories", self.memories, MAX_MEMORIES.into()),
            ("tables", self.tables, MAX_TABLES.into()),
            ("elements in a table", self.largest_table, MAX_TABLE_ELEMENTS as u64),
            ("core instances", self.core_instances, MAX_CORE_INSTANCES.into()),
        ];
        let over = limits.into_iter().find(|(_, count, limit)| count > limit);
        over.map_or(Ok(()), |(what, count, limit)| Err(ModuleError::TooMany { what, count, limit }))
    }

    fn add(&mut self, other: Self) {
        self.memories = self.memories.saturating_add(other.memories);
        self.tables = self.tables.saturating_add(other.tables);
        self.core_instances = self.core_instances.saturating_add(other.core_instances);
        self.largest_table = self.largest_table.max(other.largest_table);
        self.initial_memory = self.initial_memory.max(other.initial_memory);
    }
}

impl Scope {
    fn count(&mut self, payload: Payload) -> wasmparser::Result<()> {
        let (none, at) = (Footprint::default(), |list: &[Footprint], index: u32| list.get(index as usize).copied());
        match payload {
            Payload::MemorySection(memories) => {
                for memory in memories {
                    let initial_memory = memory?.initial.saturating_mul(1 << 16);
                    self.own.add(Footprint { memories: 1, initial_memory, ..none });
                }
            }
            Payload::TableSection(tables) => {
                for table in tables {
                    self.own.add(Footprint { tables: 1, largest_table: table?.ty.initial, ..none });
                }
            }
            Payload::InstanceSection(instances) => {
                for instance in instances {
                    let Instance::Instantiate { module_index, .. } = instance? else { continue };
                    self.own.add(Footprint { core_instances: 1, ..at(&self.modules, module_index).unwrap_or(none) });
                }
            }
            Payload::ComponentInstanceSection(instances) => {
                for instance in instances {
                    let ComponentInstance::Instantiate { component_index, .. } = instance? else { continue };
                    self.own.add(at(&self.components, component_index).unwrap_or(none));
                }
            }
            _ => {}
        }
        Ok(())
    }
}
