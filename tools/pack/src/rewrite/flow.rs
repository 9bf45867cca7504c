//! Works out which bytes are instructions, and where control can arrive.
//!
//! Two decodings check each other. The linear one sees all code but also takes data for code, so
//! it serves to forbid: whatever it suggests to be a target is one. Following control from the
//! starts of functions misses some code but meets no data, so it serves to permit.

use std::ops::Range;

use iced_x86::{Code, FlowControl, Instruction, Mnemonic, OpKind, Register};

use super::elf::Program;
use super::marks::{Mark, Marks};

/// How many instructions from a pointer a call must come, for the pointer to count as code.
const PROBE_LEN: usize = 128;

/// Returns the marks, and the address of every `syscall` in the linear decoding, in order.
pub fn analyse(program: &Program) -> (Marks, Vec<u64>) {
    let mut flow = Flow {
        program,
        marks: Marks::new(program.code_span.clone()),
        sites: Vec::new(),
        entries: program.functions.starts.clone(),
        indirect_jumps: Vec::new(),
        tables: Vec::new(),
        pointers: Vec::new(),
    };
    flow.mark_declarations();
    for stretch in stretches(program) {
        flow.sweep(stretch);
    }
    flow.mark_pointers();
    flow.mark_entries();
    flow.mark_opaque();
    flow.mark_reached();
    (flow.marks, flow.sites)
}

/// Cuts the code at every declared boundary, so that a decoding gone astray recovers there.
fn stretches(program: &Program) -> Vec<Range<u64>> {
    let functions = &program.functions;
    let sections = program.sections.iter().map(|section| section.addresses());
    let declared = functions.bounds.iter().chain(&functions.data).cloned();
    let mut cuts: Vec<u64> = sections
        .chain(declared)
        .flat_map(|range| [range.start, range.end])
        .chain(functions.starts.iter().copied())
        .collect();
    cuts.sort_unstable();
    cuts.dedup();
    let stretches = cuts.windows(2).map(|pair| pair[0]..pair[1]);
    stretches.filter(|s| program.is_code(s.start)).collect()
}

struct Flow<'a> {
    program: &'a Program<'a>,
    marks: Marks,
    sites: Vec<u64>,
    /// The starts of functions, declared or called.
    entries: Vec<u64>,
    /// The jumps whose targets are computed, in order.
    indirect_jumps: Vec<u64>,
    /// The addresses that `lea` takes, any of which may be a table of relative jumps.
    tables: Vec<u64>,
    /// The addresses of code that the program may hold as values.
    pointers: Vec<u64>,
}

impl Flow<'_> {
    fn mark_declarations(&mut self) {
        let functions = &self.program.functions;
        for &label in &functions.labels {
            self.marks.set(label, Mark::TARGET);
        }
        for bounds in &functions.bounds {
            self.marks.set(bounds.end, Mark::END | Mark::TARGET);
        }
        for data in &functions.data {
            self.marks.set_all(data.clone(), Mark::PINNED);
        }
    }

    fn sweep(&mut self, stretch: Range<u64>) {
        let known_entries = self.entries.len();
        let mut holds_data = self.marks.has(stretch.start, Mark::PINNED);
        let mut decoder = self.program.decoder(stretch);
        let mut instruction = Instruction::default();
        while decoder.can_decode() {
            decoder.decode_out(&mut instruction);
            if instruction.is_invalid() {
                holds_data = true;
                continue;
            }
            self.marks.set(instruction.ip(), Mark::DECODED);
            self.note_references(&instruction);
            if instruction.code() == Code::Syscall {
                self.sites.push(instruction.ip());
            } else if let Some(callee) = callee(&instruction) {
                self.entries.push(callee);
            } else if instruction.flow_control() == FlowControl::IndirectBranch
                && !instruction.is_ip_rel_memory_operand()
            {
                self.indirect_jumps.push(instruction.ip());
            }
        }
        if holds_data {
            self.entries.truncate(known_entries);
        }
    }

    fn note_references(&mut self, instruction: &Instruction) {
        for kind in instruction.op_kinds() {
            match kind {
                OpKind::NearBranch64 => self.marks.set(instruction.near_branch64(), Mark::TARGET),
                OpKind::Memory => self.note_memory(instruction),
                OpKind::Immediate32 if self.program.is_fixed => {
                    self.point_at(instruction.immediate32().into());
                }
                OpKind::Immediate32to64 if self.program.is_fixed => {
                    self.point_at(instruction.immediate32to64().cast_unsigned());
                }
                OpKind::Immediate64 => self.point_at(instruction.immediate64()),
                _ => {}
            }
        }
    }

    fn note_memory(&mut self, instruction: &Instruction) {
        let address = instruction.memory_displacement64();
        if instruction.memory_base() != Register::RIP && !self.program.is_fixed {
            return;
        }
        if instruction.mnemonic() == Mnemonic::Lea {
            self.point_at(address);
            self.tables.push(address);
        } else {
            let len = instruction.memory_size().size().max(1) as u64;
            self.marks
                .set_all(address..address.saturating_add(len), Mark::PINNED);
        }
    }

    fn point_at(&mut self, address: u64) {
        if self.program.code_span.contains(&address) && !self.marks.has(address, Mark::POINTED_AT) {
            self.marks.set(address, Mark::POINTED_AT | Mark::TARGET);
            self.pointers.push(address);
        }
    }

    /// Finds absolute pointers, the addends of relocations among them, and relative jump tables.
    fn mark_pointers(&mut self) {
        let program = self.program;
        for section in &program.sections {
            let aligned = section.address.next_multiple_of(8)..section.addresses().end;
            for word in program.bytes(aligned).as_chunks().0 {
                self.point_at(u64::from_le_bytes(*word));
            }
        }
        let mut tables = std::mem::take(&mut self.tables);
        tables.push(u64::MAX);
        tables.sort_unstable();
        tables.dedup();
        for pair in tables.windows(2) {
            let rows = program.bytes(pair[0]..pair[1]).as_chunks().0.iter();
            rows.map(|row| pair[0].wrapping_add_signed(i32::from_le_bytes(*row).into()))
                .take_while(|&target| program.is_code(target))
                .for_each(|target| self.point_at(target));
        }
    }

    fn mark_entries(&mut self) {
        self.entries.sort_unstable();
        self.entries.dedup();
        self.entries
            .retain(|&entry| self.marks.has(entry, Mark::DECODED));
        for &entry in &self.entries {
            self.marks.set(entry, Mark::ENTRY | Mark::TARGET);
        }
    }

    /// A table can take any form, such as differences of labels, so none found proves nothing.
    fn mark_opaque(&mut self) {
        let (functions, span) = (&self.program.functions, &self.program.code_span);
        let mut marked_to = 0;
        for &jump in &self.indirect_jumps {
            if jump < marked_to {
                continue;
            }
            let next = functions.bounds.partition_point(|b| b.start <= jump);
            let declared = functions.bounds[..next]
                .last()
                .filter(|b| b.contains(&jump));
            let function = declared.cloned().unwrap_or_else(|| {
                let (before, after) = self
                    .entries
                    .split_at(self.entries.partition_point(|&e| e <= jump));
                *before.last().unwrap_or(&span.start)..*after.first().unwrap_or(&span.end)
            });
            marked_to = function.end;
            self.marks.set_all(function, Mark::OPAQUE);
        }
        for function in &functions.with_landing_pads {
            self.marks.set_all(function.clone(), Mark::OPAQUE);
        }
    }

    fn mark_reached(&mut self) {
        let mut pending = self.entries.clone();
        pending.extend(self.pointers.iter().filter(|&&p| self.leads_to_call(p)));
        let mut instruction = Instruction::default();
        while let Some(start) = pending.pop() {
            if self.marks.has(start, Mark::REACHED) || !self.program.is_code(start) {
                continue;
            }
            let mut decoder = self.program.decoder(start..u64::MAX);
            while !self.marks.has(decoder.ip(), Mark::REACHED | Mark::PINNED) {
                decoder.decode_out(&mut instruction);
                if instruction.is_invalid() {
                    break;
                }
                self.marks.set(instruction.ip(), Mark::REACHED);
                if !self.marks.has(instruction.ip(), Mark::DECODED) {
                    self.note_references(&instruction);
                }
                if instruction.op0_kind() == OpKind::NearBranch64 {
                    pending.push(instruction.near_branch64());
                }
                // What follows a function's last call, which never returns, may be data.
                if !falls_through(&instruction) || self.marks.has(decoder.ip(), Mark::END) {
                    break;
                }
            }
        }
    }

    /// Whether a pointer leads to code rather than data: only code calls known functions.
    fn leads_to_call(&self, mut address: u64) -> bool {
        for _ in 0..PROBE_LEN {
            if self.marks.get(address) & (Mark::DECODED | Mark::PINNED | Mark::ENTRY)
                != Mark::DECODED
            {
                break;
            }
            let instruction = self.program.instruction_at(address);
            if let Some(callee) = callee(&instruction) {
                return self.marks.has(callee, Mark::ENTRY);
            } else if instruction.is_jmp_short_or_near() {
                address = instruction.near_branch_target();
                if instruction.is_jmp_near() && self.marks.has(address, Mark::ENTRY) {
                    return true;
                }
            } else if falls_through(&instruction) {
                address = instruction.next_ip();
            } else {
                break;
            }
        }
        false
    }
}

/// The function that a direct call enters. A call of the next instruction only takes its address.
fn callee(instruction: &Instruction) -> Option<u64> {
    let target = instruction.near_branch_target();
    (instruction.is_call_near() && target != instruction.next_ip()).then_some(target)
}

/// Whether the next instruction may run after this one.
pub fn falls_through(instruction: &Instruction) -> bool {
    let leaves = matches!(
        instruction.flow_control(),
        FlowControl::UnconditionalBranch
            | FlowControl::IndirectBranch
            | FlowControl::Return
            | FlowControl::Interrupt
            | FlowControl::Exception
    );
    !leaves && instruction.mnemonic() != Mnemonic::Hlt
}
