//! Walking a stack: by call frame information, by signal frames, and else by frame pointers.

use addr2line::gimli::{
    BaseAddresses, CfaRule, DebugFrame, EhFrame, Encoding, EndianSlice, EvaluationResult,
    LittleEndian, Location, Register, RegisterRule, UnwindContext, UnwindExpression, UnwindSection,
    Value,
};
use object::{Object, ObjectSection};

use super::modules::Modules;
use super::report::Report;

const MAX_FRAMES: usize = 64;
const MAX_OPERATIONS: u32 = 1000;

/// The general registers and RIP, by their DWARF numbers.
type Registers = [Option<u64>; 17];
const RBP: usize = 6;
const RSP: usize = 7;
const RIP: usize = 16;
/// Where a report has each.
const IN_REPORT: [usize; 17] = [0, 2, 1, 3, 6, 7, 5, 4, 8, 9, 10, 11, 12, 13, 14, 15, 17];
/// Which word of a `ucontext_t` has each.
const IN_CONTEXT: [u64; 17] = [
    18, 17, 19, 16, 14, 13, 15, 20, 5, 6, 7, 8, 9, 10, 11, 12, 21,
];
/// Words that every `ucontext_t` of a signal frame has: its flags and its selectors.
const CONTEXT_MARKS: [(u64, u64); 2] = [(0, 0b111), (23, 0x2b << 48 | 0x33)];

type Slice<'a> = EndianSlice<'a, LittleEndian>;

pub struct Frame {
    pub pc: u64,
    /// Whether `pc` is a return address, and so may lie past the end of its function.
    is_caller: bool,
    /// Whether it is the kernel's, between a handler and what that has interrupted.
    pub is_signal: bool,
}

impl Frame {
    /// An address within the instruction that it is at.
    pub fn code(&self) -> u64 {
        self.pc.wrapping_sub(self.is_caller.into())
    }
}

/// The frames, innermost first, and whether there are more.
pub fn frames(report: &Report<'_>, modules: &Modules<'_>) -> (Vec<Frame>, bool) {
    let mut unwinder = Unwinder {
        report,
        registers: IN_REPORT.map(|index| Some(report.registers[index])),
    };
    let (mut frames, mut is_caller) = (Vec::new(), false);
    while let Some(pc) = unwinder.registers[RIP].filter(|&pc| pc != 0 || !is_caller) {
        if frames.len() == MAX_FRAMES {
            return (frames, true);
        }
        let interrupted = unwinder.interrupted();
        let frame = Frame {
            pc,
            is_caller,
            is_signal: interrupted.is_some(),
        };
        let next = interrupted.or_else(|| {
            let caller = unwinder
                .by_information(modules, frame.code())
                .or_else(|| unwinder.by_guess(&frame, modules));
            caller.filter(|it| it[RSP] > unwinder.registers[RSP])
        });
        is_caller = !frame.is_signal;
        frames.push(frame);
        unwinder.registers = next.unwrap_or_default();
    }
    (frames, false)
}

struct Unwinder<'a> {
    report: &'a Report<'a>,
    registers: Registers,
}

impl Unwinder<'_> {
    fn word(&self, base: Option<u64>, index: u64) -> Option<u64> {
        self.report.word(base?.wrapping_add(8 * index))
    }

    fn register(&self, register: Register) -> Option<u64> {
        *self.registers.get(usize::from(register.0))?
    }

    fn interrupted(&self) -> Option<Registers> {
        let word = |index| self.word(self.registers[RSP], index);
        let is_context = CONTEXT_MARKS
            .iter()
            .all(|&(index, mark)| word(index) == Some(mark));
        is_context.then(|| IN_CONTEXT.map(word))
    }

    /// A call through a bad pointer has only pushed its return address.
    fn by_guess(&self, frame: &Frame, modules: &Modules<'_>) -> Option<Registers> {
        let (mut caller, top) = (self.registers, self.word(self.registers[RSP], 0));
        let is_code = |address: Option<u64>| address.is_some_and(|it| modules.find(it).is_some());
        if frame.is_caller || !is_code(top) {
            caller[RSP] = self.registers[RBP]?.checked_add(8);
            caller[RBP] = self.word(self.registers[RBP], 0);
        }
        caller[RIP] = self.word(caller[RSP], 0);
        caller[RSP] = caller[RSP]?.checked_add(8);
        Some(caller)
    }

    fn by_information(&self, modules: &Modules<'_>, code: u64) -> Option<Registers> {
        let (module, offset) = modules.find(code)?;
        let address = module.linked_address(offset)?;
        module.files().find_map(|elf| {
            let of_exceptions = elf.section_by_name(".eh_frame").and_then(|section| {
                let bases = BaseAddresses::default().set_eh_frame(section.address());
                self.apply(
                    &EhFrame::new(section.data().ok()?, LittleEndian),
                    &bases,
                    address,
                )
            });
            of_exceptions.or_else(|| {
                let data = elf
                    .section_by_name(".debug_frame")?
                    .uncompressed_data()
                    .ok()?;
                self.apply(
                    &DebugFrame::new(&data, LittleEndian),
                    &BaseAddresses::default(),
                    address,
                )
            })
        })
    }

    fn apply<'d, S: UnwindSection<Slice<'d>>>(
        &self,
        section: &S,
        bases: &BaseAddresses,
        address: u64,
    ) -> Option<Registers> {
        let entry = section
            .fde_for_address(bases, address, S::cie_from_offset)
            .ok()?;
        let mut context = UnwindContext::new();
        let row = entry
            .unwind_info_for_address(section, bases, &mut context, address)
            .ok()?;
        let evaluate = |expression: &UnwindExpression<usize>, first| {
            self.evaluate(section, *expression, entry.cie().encoding(), first)
        };
        let base = match row.cfa() {
            CfaRule::RegisterAndOffset { register, offset } => {
                self.register(*register)?.wrapping_add_signed(*offset)
            }
            CfaRule::Expression(expression) => evaluate(expression, None)?,
        };
        let mut caller = self.registers;
        (caller[RSP], caller[RIP]) = (Some(base), None);
        for (register, rule) in row.registers() {
            if let Some(slot) = caller.get_mut(usize::from(register.0)) {
                *slot = match rule {
                    RegisterRule::SameValue => *slot,
                    RegisterRule::Offset(offset) => {
                        self.report.word(base.wrapping_add_signed(*offset))
                    }
                    RegisterRule::ValOffset(offset) => Some(base.wrapping_add_signed(*offset)),
                    RegisterRule::Register(other) => self.register(*other),
                    RegisterRule::Expression(expression) => {
                        self.word(evaluate(expression, Some(base)), 0)
                    }
                    RegisterRule::ValExpression(expression) => evaluate(expression, Some(base)),
                    _ => None,
                };
            }
        }
        Some(caller)
    }

    fn evaluate<'d>(
        &self,
        section: &impl UnwindSection<Slice<'d>>,
        expression: UnwindExpression<usize>,
        encoding: Encoding,
        first: Option<u64>,
    ) -> Option<u64> {
        let mut evaluation = expression.get(section).ok()?.evaluation(encoding);
        evaluation.set_max_iterations(MAX_OPERATIONS);
        first
            .into_iter()
            .for_each(|it| evaluation.set_initial_value(it));
        let mut state = evaluation.evaluate();
        loop {
            state = match state.ok()? {
                EvaluationResult::Complete => break,
                EvaluationResult::RequiresRegister { register, .. } => {
                    evaluation.resume_with_register(Value::Generic(self.register(register)?))
                }
                EvaluationResult::RequiresMemory {
                    address, size: 8, ..
                } => evaluation.resume_with_memory(Value::Generic(self.report.word(address)?)),
                _ => return None,
            };
        }
        match evaluation.as_result().first()?.location {
            Location::Address { address } => Some(address),
            _ => None,
        }
    }
}
