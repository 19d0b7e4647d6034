//! Giving probes their types, which are loaded only if an expression needs them.

use std::cell::RefCell;

use super::field::Columns;
use super::kernel::Kernel;
use super::layout::FieldLayout;
use super::user::{Function, UserFile};
use crate::capture::Point;
use crate::elf::debuginfod::Downloads;
use crate::text::printable_path;
use crate::types::{KernelTypes, where_to_get};
use crate::warning::Warning;

#[derive(Default)]
pub struct TypeNeeds {
    /// An expression has a member, an item or a cast, and is not about the current task.
    follows_types: bool,
    has_current_task: bool,
    /// These are the names that are asked for, but for those of registers.
    names: Vec<String>,
    /// This says how to get what a probed file lacks.
    pub advice: Option<String>,
}

#[derive(Default)]
struct Notes(RefCell<Vec<Warning>>);

impl Downloads for Notes {
    fn progress(&self, activity: String) {
        log::info!("{activity}");
    }

    fn problem(&self, note: String) {
        self.0.borrow_mut().push(Warning::new(note));
    }
}

impl TypeNeeds {
    pub fn of(columns: &Columns) -> Self {
        const CURRENT_TASK: &str = "curtask";
        let fields = Vec::from_iter(
            columns.iter().filter(|(_, column)| column.common.is_none()).map(|(_, column)| &column.field),
        );
        let is_a_register = |name: &str| {
            name == "retval" || name.strip_prefix("arg").is_some_and(|index| index.parse::<u8>().is_ok())
        };
        let names = fields
            .iter()
            .flat_map(|field| field.names())
            .filter(|&name| !is_a_register(name) && name != CURRENT_TASK);
        Self {
            follows_types: fields
                .iter()
                .any(|field| field.uses_types() && !field.names().contains(&CURRENT_TASK)),
            has_current_task: fields.iter().any(|field| field.names().contains(&CURRENT_TASK)),
            names: names.map(String::from).collect(),
            advice: None,
        }
    }

    fn exceed(&self, layout: &FieldLayout) -> bool {
        self.follows_types || self.names.iter().any(|name| layout.member(name).is_none())
    }

    pub fn add_in_kernel(&self, layout: &mut FieldLayout, point: &Point, kernel: &Kernel) {
        let Some(types) = (self.has_current_task || self.exceed(layout)).then(|| kernel.types()).flatten()
        else {
            return;
        };
        if let Point::KernelFunction { name, .. } = point {
            types.signature(name).iter().for_each(|signature| layout.add_signature(signature));
        }
        layout.add_kernel_types(types.clone());
    }

    pub fn add_in_file(
        &mut self,
        layout: &mut FieldLayout,
        file: &UserFile<'_>,
        function: Option<&Function>,
        warnings: &mut Vec<Warning>,
    ) {
        if self.exceed(layout) {
            let notes = Notes::default();
            match file.dwarf(Some(&notes)) {
                Some(dwarf) => layout.catalogues.push(dwarf.clone()),
                None => {
                    let path = printable_path(&file.binary.path);
                    self.advice.get_or_insert_with(|| {
                        format!("{path} has no type information. {}", where_to_get(file.binary))
                    });
                }
            }
            warnings.extend(notes.0.take());
            function
                .and_then(|function| file.signature(function))
                .iter()
                .for_each(|signature| layout.add_signature(signature));
        }
        self.has_current_task
            .then(KernelTypes::open)
            .flatten()
            .into_iter()
            .for_each(|types| layout.add_kernel_types(types));
    }
}
