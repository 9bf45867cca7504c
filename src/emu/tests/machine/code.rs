//! The test enclave's code: one position-independent page of small routines.
//!
//! It is entered with RDI at a record of five words: a routine, then RAX, RBX, RCX and RDX. It
//! calls the routine and stores RAX and RFLAGS in the second and third words. GS is its stack page.
#![allow(unsafe_code)]

std::arch::global_asm!(
    r"
    .pushsection .rodata
    .macro routine name
        .globl test_enclave_\name
        test_enclave_\name:
    .endm
    .macro thunk
        .byte 0x0f, 0x01, 0xd7, 0xc3, 0x45, 0x4e, 0x43, 0x4c, 0x55, 0x54, 0x48, 0x4b
        .fill 20, 1, 0xcc
    .endm
    .p2align 12
routine Start
    mov r12, rcx
    mov r13, rsp
    mov r14, rax
    mov r15, rdi
    rdgsbase rsp
    shl eax, 11
    add rsp, 4096
    sub rsp, rax
    mov rax, [r15 + 8]
    mov rbx, [r15 + 16]
    mov rcx, [r15 + 24]
    mov rdx, [r15 + 32]
    call [r15]
    mov [r15 + 8], rax
    pushfq
    pop qword ptr [r15 + 16]
    mov rbx, r12
    mov rsp, r13
    mov eax, 4
    jmp 2f
    .p2align 5
routine Enclu
1:  thunk
2:  thunk
routine Load
    mov rax, [rbx]
routine Return
    ret
routine Store
    mov [rbx], rax
    ret
routine Jump
    jmp rbx
routine Depth
    mov rax, r14
    ret
routine EntryRcx
    lea rax, [rip + test_enclave_Start]
    sub rax, r12
    mov r12, rbx
    ret
routine ReturnAddress
    mov rax, r12
    ret
// Runs EDECCSSA, and then exits to RBX.
routine Decrement
    mov r12, rbx
    mov eax, 9
    jmp 1b
routine Syscall
    syscall
    ret
routine Cpuid
    cpuid
    ret
routine PortIo
    in al, dx
    ret
routine SoftwareInterrupt
    int 0x21
    ret
routine Undefined
    ud2
routine Divide
    div rbx
    ret
routine Breakpoint
    int3
    ret
routine SaveAll
    mov eax, -1
    mov edx, eax
    vpcmpeqb ymm0, ymm0, ymm0
    xsave64 [rbx]
    mov rax, [rbx + 512]
    ret
routine Halt
    hlt

// Runs leaf RAX with SECINFO RBX on RDX pages from RCX, up to the first error.
routine EncluRange
    mov r8, rax
3:  mov rax, r8
    call 1b
    test rax, rax
    jnz 4f
    add rcx, 4096
    dec rdx
    jnz 3b
4:  ret

// Runs a leaf with a stack pointer that has nothing usable below it.
routine EncluAtStackEnd
    mov r8, rsp
    rdgsbase rsp
    add rsp, 16
    call 1b
    mov rsp, r8
    ret

// Fills registers, FS, the red zone and vector state, counts in [RDX + 8] while it runs leaf RAX
// (if not 0) until [RDX] is set, and returns 0 if all of that state has survived.
routine HoldState
    .irp n, 12, 13, 14, 15
        push r\n
    .endr
    mov rsi, rax
    .irp n, 8, 9, 10, 11, 12, 13, 14, 15
        mov r\n, 0x1111 * \n
        vmovq xmm\n, r\n
        vpbroadcastq ymm\n, xmm\n
        mov [rsp + 48 - 8 * \n - 8 * 7], r\n
    .endr
    wrfsbase r8
    std
5:  test rsi, rsi
    jz 6f
    mov rax, rsi
    stc
    call 1b
    jnc 7f
6:  inc qword ptr [rdx + 8]
    cmp qword ptr [rdx], 0
    je 5b
    .irp n, 8, 9, 10, 11, 12, 13, 14, 15
        cmp r\n, 0x1111 * \n
        jne 7f
        vextracti128 xmm0, ymm\n, 1
        vmovq rax, xmm0
        cmp rax, r\n
        jne 7f
        cmp [rsp + 48 - 8 * \n - 8 * 7], r\n
        jne 7f
    .endr
    rdfsbase rax
    cmp rax, r8
    jne 7f
    pushfq
    pop rax
    not eax
    and eax, 0x400
    jmp 8f
7:  mov eax, 1
8:  cld
    .irp n, 15, 14, 13, 12
        pop r\n
    .endr
    ret
    .p2align 12
    .purgem routine
    .purgem thunk
    .popsection
    "
);

macro_rules! routines {
    ($($name:ident)*) => {
        #[derive(Clone, Copy, Debug)]
        pub enum Routine { $($name),* }

        impl Routine {
            fn address(self) -> *const u8 {
                match self {$(
                    Self::$name => {
                        unsafe extern "C" {
                            #[link_name = concat!("test_enclave_", stringify!($name))]
                            static LABEL: u8;
                        }
                        &raw const LABEL
                    }
                )*}
            }
        }
    };
}

routines!(
    Start Enclu Load Return Store Jump Depth EntryRcx ReturnAddress Decrement Syscall Cpuid PortIo SoftwareInterrupt Undefined
    Divide Breakpoint SaveAll Halt EncluRange EncluAtStackEnd HoldState
);

impl Routine {
    pub fn offset(self) -> usize {
        self.address().addr() - Self::Start.address().addr()
    }
}

/// How the enclave's ENCLUs reach the emulator.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Route {
    Thunk,
    Trap,
}

pub fn page(route: Route) -> [u8; 4096] {
    // SAFETY: the assembly above is padded to a whole page.
    let mut page = unsafe { Routine::Start.address().cast::<[u8; 4096]>().read() };
    if route == Route::Trap {
        for thunk in [0, 32] {
            page[Routine::Enclu.offset() + thunk + 4] = 0;
        }
    }
    page
}
