//! Whether a compiled method has others inlined in it. One that has no call and no safepoint leaves no scope.

use super::method::BytecodeIndex;
use super::scopes::Scopes;
use crate::cursor::Cursor;
use crate::units::Address;

const INVOKE_STATIC: u8 = 184;

/// Answers yes where it cannot tell, so that the doubt is marked.
pub fn has_any(
    method: Address,
    scopes: &Scopes,
    dependencies: impl FnOnce() -> Option<Vec<u8>>,
    bytecode: impl FnOnce() -> Option<Vec<u8>>,
) -> bool {
    if scopes.all().any(|scope| scopes.chain(scope).nth(1).is_some()) {
        return true;
    }
    let compiled = compiled_methods(&dependencies().unwrap_or_default(), scopes);
    if !compiled.is_empty() {
        return compiled.iter().any(|&other| other != method);
    }
    // Any call but a static one may have a scope for a check of its receiver, and be inlined all the same.
    let is_made = |&(index, operation): &(BytecodeIndex, u8)| {
        operation == INVOKE_STATIC
            && scopes.all().any(|scope| scopes.chain(scope).next() == Some((method, Some(index))))
    };
    bytecode().and_then(|code| calls(&code)).is_none_or(|calls| !calls.iter().all(is_made))
}

/// Newer JVMs start the dependencies with every method whose bytecode they have compiled, in case it is redefined.
fn compiled_methods(dependencies: &[u8], scopes: &Scopes) -> Vec<Address> {
    const EVOL_METHOD: u8 = 1;
    let mut bytes = Cursor(dependencies);
    let next = || {
        bytes.u8().filter(|&kind| kind == EVOL_METHOD)?;
        scopes.metadata(scopes.encoding.unsigned(&mut bytes)?)
    };
    std::iter::from_fn(next).collect()
}

/// Gives the place and the operation of each call. The operations from 203 on are those that HotSpot rewrites others to.
fn calls(code: &[u8]) -> Option<Vec<(BytecodeIndex, u8)>> {
    let number = |at: usize| Some(i64::from(i32::from_be_bytes(*code.get(at..)?.first_chunk()?)));
    let (mut at, mut calls) = (0, Vec::new());
    while let Some(&operation) = code.get(at) {
        if matches!(operation, 182..=186 | 227 | 233) {
            calls.push((BytecodeIndex(at as u32), operation));
        }
        let table = (at + 1).next_multiple_of(4);
        let with_table = |words: i64| Some(table - at + 4 * usize::try_from(words).ok()?);
        at += match operation {
            16 | 18 | 21..=25 | 54..=58 | 169 | 188 | 224..=226 | 230 | 237 => 2,
            17 | 19 | 20 | 132 | 153..=168 | 178..=184 | 187 | 189 | 192 | 193 | 198 | 199 => 3,
            203..=219 | 227 | 231 | 233..=235 => 3,
            197 => 4,
            185 | 186 | 200 | 201 => 5,
            170 => with_table(4 + number(table + 8)? - number(table + 4)?)?,
            171 | 228 | 229 => with_table(2 + 2 * number(table + 4)?)?,
            196 if code.get(at + 1) == Some(&132) => 6,
            196 => 4,
            // A breakpoint hides the operation that it replaces.
            202 | 238.. => return None,
            _ => 1,
        };
    }
    Some(calls)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_operand_is_never_taken_for_a_call() {
        let push = [17, 184, 184];
        let table_switch = [170, 0, 0, 0, 184, 0, 0, 0, 5, 0, 0, 0, 5, 0, 0, 0, 184];
        let lookup_switch = [228, 0, 0, 0, 0, 0, 0, 184, 0, 0, 0, 1, 0, 0, 0, 184, 0, 0, 0, 184];
        let wide_increment = [196, 132, 0, 184, 0, 184];
        let code =
            [&push[..], &table_switch, &lookup_switch, &wide_increment, &[184, 0, 182, 227, 0, 1, 177]]
                .concat();
        assert_eq!(calls(&code).unwrap(), [(BytecodeIndex(46), 184), (BytecodeIndex(49), 227)]);
        assert_eq!(calls(&code[..9]), None);
    }
}
