//! The fields that a probe has.

use std::rc::Rc;

use super::Fetch;
use super::evaluate::Typing;
use crate::arch::{Convention, Operand, native};
use crate::types::{Catalogue, KernelTypes, Shape, Signature, Type};

#[derive(Clone, Default)]
pub struct FieldLayout {
    pub members: Vec<Member>,
    /// Casts and constants are looked up in these, which are loaded only if an expression needs them.
    pub catalogues: Vec<Rc<dyn Catalogue>>,
    /// These are arguments that have a name, and no place that we can read.
    pub unplaced: Vec<String>,
}

#[derive(Clone)]
pub struct Member {
    pub name: String,
    /// This is the C type, where the probe gives one.
    pub type_name: String,
    pub typing: Typing,
    pub fetch: Fetch,
    /// Shown when the user has chosen no fields, unlike a second name for the same thing.
    pub is_usual: bool,
}

impl FieldLayout {
    /// At a function's return, its arguments have gone.
    pub fn of_function(convention: Convention, is_return: bool) -> Self {
        let mut layout = Self::default();
        if is_return {
            layout.add("retval", "", Fetch::result(), true);
        } else {
            layout.add_arguments(convention, true);
        }
        layout
    }

    pub fn add_arguments(&mut self, convention: Convention, are_usual: bool) {
        (0..6).for_each(|index| {
            self.add(&format!("arg{index}"), "", Fetch::argument(convention, index), are_usual)
        });
    }

    pub fn add(&mut self, name: &str, type_name: &str, fetch: Fetch, is_usual: bool) {
        self.members.push(Member {
            name: name.into(),
            type_name: type_name.into(),
            typing: Typing::Raw(None),
            fetch,
            is_usual,
        });
    }

    fn add_typed(&mut self, name: &str, of: Type, fetch: Fetch) {
        self.members.push(Member {
            name: name.into(),
            type_name: String::new(),
            typing: Typing::Typed(of),
            fetch,
            is_usual: false,
        });
    }

    pub fn member(&self, name: &str) -> Option<&Member> {
        self.members.iter().find(|member| member.name == name)
    }

    /// Adds `curtask`. A probe of the kernel's own also gets the types that its fields are declared with.
    pub fn add_kernel_types(&mut self, types: Rc<KernelTypes>) {
        for member in &mut self.members {
            let base =
                member.type_name.strip_suffix('*').map(|base| base.trim().trim_start_matches("const "));
            if let Some(target) = base.and_then(|base| types.clone().named(base)) {
                member.typing = Typing::Raw(Some(target.pointer()));
            }
        }
        if let Some(task) = types.clone().named("struct task_struct") {
            self.add_typed("curtask", task.pointer(), Fetch::current_task());
        }
        self.catalogues.push(types);
    }

    /// Gives a function's arguments their names, and its registers their types.
    pub fn add_signature(&mut self, signature: &Signature) {
        if let Some(result) = self.members.iter_mut().find(|member| member.name == "retval") {
            result.typing = Typing::Raw(Some(signature.result.clone()));
            return;
        }
        let mut next = signature.follows_abi.then(|| first_argument(signature)).flatten();
        let mut free_float_registers = 8u8;
        let mut is_stack_known = true;
        for parameter in &signature.parameters {
            let of = parameter.of.resolved();
            let is_a_word = matches!(
                of.shape(),
                Shape::Integer { .. }
                    | Shape::Boolean
                    | Shape::Enumeration { .. }
                    | Shape::Pointer(_)
                    | Shape::Reference(_)
            ) && of.size().is_some_and(|size| size.0 <= 8);
            let is_known = |operand: &Operand| is_stack_known || matches!(operand, Operand::Register(_));
            let by_abi = next.map(native::integer_argument).filter(is_known).map(Fetch::operand);
            // Where the arguments after a struct go depends on all that is in it.
            next = if matches!(of.shape(), Shape::Float) {
                is_stack_known &= free_float_registers > 0 && of.size().is_some_and(|size| size.0 <= 8);
                free_float_registers = free_float_registers.saturating_sub(1);
                next
            } else {
                next.filter(|_| is_a_word).map(|index| index + 1)
            };
            let stated = parameter.register.and_then(native::saved_register).map(Fetch::register);
            let Some(fetch) = stated.or(by_abi).filter(|_| is_a_word && !parameter.is_dropped) else {
                self.unplaced.push(parameter.name.clone());
                continue;
            };
            let same = self.members.iter_mut().filter(|member| member.is_usual && member.fetch == fetch);
            same.for_each(|member| member.typing = Typing::Raw(Some(parameter.of.clone())));
            self.add_typed(&parameter.name, parameter.of.clone(), fetch);
        }
    }
}

/// The place for a struct that is returned may take the first register.
fn first_argument(signature: &Signature) -> Option<usize> {
    const MAX_BYTES_IN_REGISTERS: u64 = 16;
    let result = signature.result.resolved();
    match result.shape() {
        Shape::Record(_) | Shape::Incomplete | Shape::Unknown if native::RESULT_POINTER_IS_AN_ARGUMENT => {
            match result.size()?.0 {
                ..=MAX_BYTES_IN_REGISTERS => (!signature.is_cpp).then_some(0),
                _ => Some(1),
            }
        }
        _ => Some(0),
    }
}
