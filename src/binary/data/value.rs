//! The abstract value of a register: a base, plus a constant, plus an unknown multiple of a stride.

use super::types::TypeId;
use crate::recording::compute_gcd;

/// An element of an array of `type_id`, or a single one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Object {
    pub type_id: TypeId,
    /// The interned name of the variable or field that points to it.
    pub label: Option<u32>,
    /// The standard container that owns it.
    pub container: Option<TypeId>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Base {
    Integer,
    /// A value that may be a pointer, identified by the instruction and register that define it.
    Opaque(u32),
    /// A difference of pointers. Adding it to a pointer can give one to another object.
    Difference,
    /// Address 0 of the binary.
    Static,
    /// The canonical frame address.
    Frame,
    Object(Object),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Value {
    pub base: Base,
    pub offset: i64,
    /// 0 if `offset` is exact.
    pub stride: u64,
}

impl Value {
    pub const UNKNOWN: Value = Value { base: Base::Integer, offset: 0, stride: 1 };
    pub const ZERO: Value = Value::new(Base::Integer, 0);

    pub const fn new(base: Base, offset: i64) -> Value {
        Value { base, offset, stride: 0 }
    }

    pub fn is_pointer(self) -> bool {
        matches!(self.base, Base::Static | Base::Frame | Base::Object(_))
    }

    pub fn add_constant(self, constant: i64) -> Value {
        Value { offset: self.offset.wrapping_add(constant), ..self }
    }

    pub fn add_value(self, other: Value) -> Value {
        let stride = compute_gcd(self.stride, other.stride);
        let (base, stride) = match (self.base, other.base) {
            (Base::Integer, base) | (base, Base::Integer) => (base, stride),
            (Base::Opaque(_), Base::Opaque(_)) => (Base::Integer, 1),
            (Base::Opaque(_), base) | (base, Base::Opaque(_)) => (base, 1),
            _ => (Base::Difference, 1),
        };
        Value { base, offset: self.offset.wrapping_add(other.offset), stride }
    }

    pub fn multiply(self, factor: i64) -> Value {
        match (self.base, factor) {
            (_, 1) => self,
            (Base::Integer, _) => Value {
                base: Base::Integer,
                offset: self.offset.wrapping_mul(factor),
                stride: self.stride.checked_mul(factor.unsigned_abs()).unwrap_or(1),
            },
            (_, -1) => Value { base: Base::Difference, ..Value::UNKNOWN },
            _ => Value::UNKNOWN.multiply(factor),
        }
    }

    /// A number that divides every value of this integer.
    pub fn compute_divisor(self) -> i64 {
        compute_gcd(self.stride, self.offset.unsigned_abs()) as i64
    }

    pub fn to_integer(self) -> Value {
        if self.base == Base::Integer { self } else { Value::UNKNOWN }
    }

    /// A value that covers `self` and `other`. A null pointer adds nothing, since it is never dereferenced.
    pub fn join(self, other: Value) -> Value {
        let base = match (self.base, other.base) {
            _ if self == Value::ZERO && other.is_pointer() => return other,
            _ if other == Value::ZERO && self.is_pointer() => return self,
            (Base::Object(a), Base::Object(b)) if a.type_id == b.type_id => Base::Object(Object {
                type_id: a.type_id,
                label: a.label.filter(|_| a.label == b.label),
                container: a.container.filter(|_| a.container == b.container),
            }),
            // A container's storage is cast between node types.
            (Base::Object(a), Base::Object(b)) if a.container.is_some() && a.container == b.container => {
                Base::Object(Object { type_id: TypeId::VOID, label: a.label.filter(|_| a.label == b.label), ..a })
            }
            (a, b) if a == b => a,
            (Base::Difference, _) | (_, Base::Difference) => return Value { base: Base::Difference, ..Value::UNKNOWN },
            _ => return Value::UNKNOWN,
        };
        let stride = compute_gcd(compute_gcd(self.stride, other.stride), self.offset.abs_diff(other.offset));
        Value { base, offset: self.offset, stride }
    }
}
