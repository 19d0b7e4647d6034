//! What a conditional jump tests.

use iced_x86::ConditionCode;

use super::convention::FLAGS;
use crate::arch::SavedRegister;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Test(pub(super) ConditionCode);

impl Test {
    pub fn operand(self) -> SavedRegister {
        FLAGS
    }

    pub fn holds(self, flags: u64) -> bool {
        use ConditionCode::*;
        let [carry, parity, zero, sign, overflow] = [0, 2, 6, 7, 11].map(|bit| flags >> bit & 1 == 1);
        let holds = match self.0 {
            None => true,
            o | no => overflow,
            b | ae => carry,
            e | ne => zero,
            be | a => carry || zero,
            s | ns => sign,
            p | np => parity,
            l | ge => sign != overflow,
            le | g => zero || sign != overflow,
        };
        holds != matches!(self.0, no | ae | ne | a | ns | np | ge | g)
    }
}
