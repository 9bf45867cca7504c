//! Names for addresses: from DWARF, and else from symbol tables.

use std::borrow::Cow;

use addr2line::Context;
use addr2line::gimli::{DwarfSections, EndianSlice, LittleEndian};
use object::{Object, ObjectSection, ObjectSymbol, SymbolKind};

use super::modules::{Elf, Modules};
use super::unwind::Frame;

#[derive(Clone, Default)]
pub struct Function {
    pub name: Option<String>,
    /// `FILE:LINE`.
    pub location: Option<String>,
    pub is_inlined: bool,
}

/// For each frame, the functions that were inlined in it and then its own.
pub fn functions(frames: &[Frame], modules: &Modules<'_>) -> Vec<Vec<Function>> {
    let mut all = vec![vec![Function::default()]; frames.len()];
    for module in modules.by_path.values() {
        let address = |frame: &Frame| {
            let (_, offset) = modules
                .find(frame.code())
                .filter(|(it, _)| it.path == module.path)?;
            module.linked_address(offset)
        };
        let mut own: Vec<_> = frames
            .iter()
            .zip(&mut all)
            .filter_map(|(frame, it)| Some((address(frame)?, it)))
            .collect();
        if !own.is_empty() {
            module.files().for_each(|elf| fill(&elf, &mut own));
        }
    }
    all
}

fn fill(elf: &Elf<'_, '_>, frames: &mut [(u64, &mut Vec<Function>)]) {
    let section = |name| elf.section_by_name(name)?.uncompressed_data().ok();
    let Ok(sections) = DwarfSections::load(|id| {
        Ok::<_, std::convert::Infallible>(section(id.name()).unwrap_or_default())
    });
    let context =
        Context::from_dwarf(sections.borrow(|data| EndianSlice::new(data, LittleEndian))).ok();
    for (address, functions) in frames {
        if let Some(found) = context.as_ref().and_then(|it| from_dwarf(it, *address)) {
            **functions = found;
        }
        if let Some(own) = functions.last_mut().filter(|it| it.name.is_none()) {
            own.name = from_symbols(elf, *address);
        }
    }
}

fn from_dwarf(
    context: &Context<EndianSlice<'_, LittleEndian>>,
    address: u64,
) -> Option<Vec<Function>> {
    let (mut frames, mut functions) = (
        context.find_frames(address).skip_all_loads().ok()?,
        Vec::new(),
    );
    while let Some(frame) = frames.next().ok()? {
        functions.push(Function {
            name: frame
                .function
                .and_then(|it| it.demangle().map(Cow::into_owned).ok()),
            location: frame
                .location
                .and_then(|it| Some(format!("{}:{}", it.file?, it.line?))),
            is_inlined: true,
        });
    }
    functions.last_mut()?.is_inlined = false;
    Some(functions)
}

/// Of several names for one function, the shortest is usually the public one.
fn from_symbols(elf: &Elf<'_, '_>, address: u64) -> Option<String> {
    let symbols = elf.symbols().chain(elf.dynamic_symbols());
    let holding = symbols.filter(|it| {
        it.kind() == SymbolKind::Text && address.wrapping_sub(it.address()) < it.size()
    });
    let name = holding
        .filter_map(|it| it.name().ok())
        .min_by_key(|name| name.len())?;
    Some(addr2line::demangle_auto(name.into(), None).into_owned())
}
