//! The operand access pattern of a mnemonic: one row of an instruction set's table.

use super::{OperationClass, RegisterId, RegisterSet};

/// The access to the first operand. All other operands are read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OperandAccess {
    Read,
    Written,
    Updated,
}

#[derive(Clone, Copy, Debug)]
pub struct Form {
    pub op: OperationClass,
    pub first_access: OperandAccess,
    /// Implicit source registers; `writes` holds the implicit destinations.
    pub reads: RegisterSet,
    pub writes: RegisterSet,
}

impl Form {
    pub fn new(op: OperationClass, first_access: OperandAccess) -> Form {
        Form { op, first_access, reads: RegisterSet::default(), writes: RegisterSet::default() }
    }

    pub fn with_reads<const N: usize>(self, registers: [RegisterId; N]) -> Form {
        Form { reads: self.reads | RegisterSet::from_iter(registers), ..self }
    }

    pub fn with_writes<const N: usize>(self, registers: [RegisterId; N]) -> Form {
        Form { writes: self.writes | RegisterSet::from_iter(registers), ..self }
    }

    pub fn with_flags_read(self) -> Form {
        self.with_reads([RegisterId::FLAGS])
    }

    pub fn with_flags_written(self) -> Form {
        self.with_writes([RegisterId::FLAGS])
    }
}

pub fn read_first(op: OperationClass) -> Form {
    Form::new(op, OperandAccess::Read)
}

pub fn write_first(op: OperationClass) -> Form {
    Form::new(op, OperandAccess::Written)
}

pub fn update_first(op: OperationClass) -> Form {
    Form::new(op, OperandAccess::Updated)
}
