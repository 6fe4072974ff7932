//! The library in which a process's main thread is blocked, read without pausing it.
//!
//! On an NPU a rank waits for its peers at any line that needs a tensor's value, so its Python
//! frames cannot show that it waits. Its native frames can. The kernel gives the stack pointer and
//! the program counter of a blocked thread, and the libraries' unwind tables lead on from there.
//! The tables are needed because a stack is full of addresses that earlier calls have left.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::time::Duration;

use gimli::{
    BaseAddresses, CfaRule, EhFrame, EhFrameHdr, NativeEndian, Register, RegisterRule,
    UnwindContext, UnwindSection,
};
use goblin::container::Ctx;
use goblin::elf::program_header::{PT_GNU_EH_FRAME, PT_LOAD};
use goblin::elf::{Elf, ProgramHeader};
use procfs_core::FromRead;
use procfs_core::process::{MMPermissions, MMapPath, MemoryMap, MemoryMaps};

use crate::event::BlockedIn;

/// How the names of torch_npu's, CANN's and the driver's libraries begin.
const DEVICE_LIBRARIES: [&str; 8] = [
    "libtorch_npu",
    "libascend",
    "libacl_",
    "libruntime.",
    "libruntime_",
    "libmmpa",
    "libhccl",
    "libhcomm",
];
/// These libraries only wait on behalf of their callers.
const SYSTEM_LIBRARIES: [&str; 5] = ["libc.", "libc-", "libpthread", "libstdc++", "libc++"];
const INTERPRETERS: [&str; 2] = ["python", "libpython"];

/// A thread that polls is blocked for only a part of the time.
const TRIES: usize = 40;
const PAUSE: Duration = Duration::from_millis(2);
const MOST_FRAMES: usize = 16;
const HEADER_BYTES: u64 = 4 << 10;
const STACK_BYTES: u64 = 32 << 10;
const MOST_TABLE_BYTES: u64 = 1 << 20;
const STACK_POINTER: Register =
    if cfg!(target_arch = "aarch64") { gimli::AArch64::SP } else { gimli::X86_64::RSP };
/// On aarch64 the higher bits of a return address may hold a signature.
const ADDRESS_MASK: u64 = (1 << 48) - 1;

/// `None` if the process uses no NPU, is never seen blocked, or is blocked in another library.
pub(super) fn blocked_in(pid: u32) -> Option<BlockedIn> {
    let maps = MemoryMaps::from_file(format!("/proc/{pid}/maps")).ok()?.0;
    if !maps.iter().any(|map| is_one_of(map, &DEVICE_LIBRARIES)) {
        return None;
    }
    let memory = Memory { maps, file: File::open(format!("/proc/{pid}/mem")).ok()? };
    for _ in 0..TRIES {
        if let Some(frame) = innermost_frame(pid) {
            let stack = memory.stack_above(frame.stack_pointer)?;
            let has_stayed = innermost_frame(pid) == Some(frame);
            let place = memory.unwind(frame, &stack);
            if has_stayed || place == Some(BlockedIn::Device) {
                return place;
            }
        }
        std::thread::sleep(PAUSE);
    }
    None
}

#[derive(Clone, Copy, PartialEq)]
struct NativeFrame {
    stack_pointer: u64,
    program_counter: u64,
}

/// `None` while the main thread runs.
fn innermost_frame(pid: u32) -> Option<NativeFrame> {
    let line = fs::read_to_string(format!("/proc/{pid}/syscall")).ok()?;
    let words = line.split_whitespace().rev();
    let mut numbers = words.map(|word| u64::from_str_radix(word.strip_prefix("0x")?, 16).ok());
    let program_counter = numbers.next()??;
    let stack_pointer = numbers.next()??;
    Some(NativeFrame { stack_pointer, program_counter })
}

/// A copy of the innermost part of a stack.
struct Stack {
    start: u64,
    bytes: Vec<u8>,
}

impl Stack {
    fn address_at(&self, position: u64) -> Option<u64> {
        let offset = usize::try_from(position.checked_sub(self.start)?).ok()?;
        Some(u64::from_ne_bytes(*self.bytes.get(offset..)?.first_chunk()?) & ADDRESS_MASK)
    }
}

/// The address space of another process.
struct Memory {
    maps: Vec<MemoryMap>,
    file: File,
}

impl Memory {
    /// Goes outward from `frame`, to the first frame of a device library or of the interpreter.
    fn unwind(&self, mut frame: NativeFrame, stack: &Stack) -> Option<BlockedIn> {
        let mut is_in_system = true;
        for _ in 0..MOST_FRAMES {
            let code = self.code_at(frame.program_counter)?;
            if is_one_of(code, &DEVICE_LIBRARIES) {
                return Some(BlockedIn::Device);
            }
            if is_one_of(code, &INTERPRETERS) {
                return is_in_system.then_some(BlockedIn::Interpreter);
            }
            is_in_system = is_in_system && is_one_of(code, &SYSTEM_LIBRARIES);
            match self.caller(frame, code, stack) {
                Some(caller) => frame = caller,
                None if is_in_system => return self.guess(frame, stack),
                None => return None,
            }
        }
        None
    }

    /// The frame that called `frame`. `None` if finding it needs a register that the kernel does
    /// not give, such as the frame pointer or aarch64's link register.
    fn caller(&self, frame: NativeFrame, code: &MemoryMap, stack: &Stack) -> Option<NativeFrame> {
        let index_address = self.unwind_index_address(code)?;
        let index_bytes = self.read(index_address, MOST_TABLE_BYTES)?;
        let bases = BaseAddresses::default().set_eh_frame_hdr(index_address);
        let index = EhFrameHdr::new(&index_bytes, NativeEndian).parse(&bases, 8).ok()?;
        let table_address = index.eh_frame_ptr().direct().ok()?;
        let table_bytes = self.read(table_address, MOST_TABLE_BYTES)?;
        let table = EhFrame::new(&table_bytes, NativeEndian);
        let bases = bases.set_eh_frame(table_address);

        // The counter is past the call, and so may be past the end of the function.
        let call = frame.program_counter.checked_sub(1)?;
        let function =
            index.table()?.fde_for_address(&table, &bases, call, EhFrame::cie_from_offset).ok()?;
        let mut context = UnwindContext::new();
        let rules = function.unwind_info_for_address(&table, &bases, &mut context, call).ok()?;
        let CfaRule::RegisterAndOffset { register: STACK_POINTER, offset } = *rules.cfa() else {
            return None;
        };
        let stack_pointer = frame.stack_pointer.checked_add_signed(offset)?;
        let RegisterRule::Offset(saved_at) =
            rules.register(function.cie().return_address_register())?
        else {
            return None;
        };
        let program_counter = stack.address_at(stack_pointer.checked_add_signed(saved_at)?)?;
        Some(NativeFrame { stack_pointer, program_counter })
    }

    /// Takes the nearest address of code outside the system's libraries to be their caller. Those
    /// libraries have small frames, so an address from an earlier call is seldom nearer.
    fn guess(&self, frame: NativeFrame, stack: &Stack) -> Option<BlockedIn> {
        let positions = (frame.stack_pointer..u64::MAX).step_by(size_of::<u64>());
        let addresses = positions.map_while(|position| stack.address_at(position));
        let mut libraries = addresses.filter_map(|address| self.code_at(address));
        let caller = libraries.find(|code| !is_one_of(code, &SYSTEM_LIBRARIES))?;
        is_one_of(caller, &DEVICE_LIBRARIES).then_some(BlockedIn::Device)
    }

    /// Where the `.eh_frame_hdr` section of a library is loaded.
    fn unwind_index_address(&self, code: &MemoryMap) -> Option<u64> {
        let mut below = self.maps.iter().rev().filter(|map| map.address <= code.address);
        let start = below.find(|map| map.pathname == code.pathname && map.offset == 0)?.address.0;
        let bytes = self.read(start, HEADER_BYTES)?;
        let header = Elf::parse_header(&bytes).ok()?;
        let layout = Ctx::new(header.container().ok()?, header.endianness().ok()?);
        let offset = usize::try_from(header.e_phoff).ok()?;
        let segments = ProgramHeader::parse(&bytes, offset, header.e_phnum.into(), layout).ok()?;
        let first = segments.iter().find(|segment| segment.p_type == PT_LOAD)?;
        let index = segments.iter().find(|segment| segment.p_type == PT_GNU_EH_FRAME)?;
        start.checked_add(index.p_vaddr.checked_sub(first.p_vaddr)?)
    }

    fn stack_above(&self, start: u64) -> Option<Stack> {
        Some(Stack { start, bytes: self.read(start, STACK_BYTES)? })
    }

    /// Reads `most` bytes, or fewer if their mapping ends first.
    fn read(&self, address: u64, most: u64) -> Option<Vec<u8>> {
        let length = most.min(self.map_at(address)?.address.1 - address);
        let mut bytes = vec![0; length as usize];
        self.file.read_exact_at(&mut bytes, address).ok()?;
        Some(bytes)
    }

    fn code_at(&self, address: u64) -> Option<&MemoryMap> {
        self.map_at(address).filter(|map| map.perms.contains(MMPermissions::EXECUTE))
    }

    fn map_at(&self, address: u64) -> Option<&MemoryMap> {
        let position = self.maps.partition_point(|map| map.address.1 <= address);
        self.maps.get(position).filter(|map| map.address.0 <= address)
    }
}

/// Whether the mapped file's name begins with one of `names`.
fn is_one_of(map: &MemoryMap, names: &[&str]) -> bool {
    let MMapPath::Path(path) = &map.pathname else { return false };
    let file = path.file_name().unwrap_or_default().to_string_lossy();
    names.iter().any(|name| file.starts_with(name))
}
