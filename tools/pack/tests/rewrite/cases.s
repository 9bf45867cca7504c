# Functions that are hard to patch. Each states what it returns and how many of its system calls
# must go through a stub. The call is sched_yield, which returns 0.
        .intel_syntax noprefix
        .set YIELD, 24

        .macro case name, result, redirected
        .section .rodata
9:      .asciz "\name"
        .section cases, "aw"
        .quad 9b, \name, \result, \redirected
        .text
        .type \name, @function
\name:
        .endm

        .macro end name
        .size \name, . - \name
        .endm

        # Leaves YIELD in EAX and makes the next instruction a branch target.
        .macro fence
        mov eax, YIELD
        jmp 8f
8:
        .endm

        .data
number: .long YIELD
flag:   .long 7

case plain, 0, 1
        mov eax, YIELD
        syscall
        ret
end plain

case jump_straight_to_syscall, 0, 0
        mov eax, YIELD
        jmp 1f
        mov eax, -1
1:      syscall
        ret
end jump_straight_to_syscall

case rip_relative_load, 0, 1
        mov eax, [rip + number]
        syscall
        ret
end rip_relative_load

case rip_relative_with_immediate_and_flags_across, 1, 1
        mov eax, YIELD
        cmp dword ptr [rip + flag], 7
        syscall
        sete al
        ret
end rip_relative_with_immediate_and_flags_across

case moved_branch_taken_then_not, 0, 1
        mov edx, YIELD
        mov esi, 1
1:      dec esi
        jz 1b
        mov eax, edx
        syscall
        ret
end moved_branch_taken_then_not

case swallowed_keeps_carry_and_red_zone, 42, 1
        mov qword ptr [rsp - 8], 41
        stc
        fence
        syscall
        mov rax, [rsp - 8]
        adc rax, 0
        ret
end swallowed_keeps_carry_and_red_zone

case swallowed_with_rip_relative, 7, 1
        fence
        syscall
        add eax, [rip + flag]
        ret
end swallowed_with_rip_relative

case swallowed_on_both_sides_with_return, 0, 1
        mov edx, YIELD
        fence
        mov eax, edx
        syscall
        ret
end swallowed_on_both_sides_with_return

case swallowed_loop, 0, 3
        mov edx, YIELD
        mov esi, 3
1:      dec esi
        js 2f
        fence
        mov eax, edx
        syscall
        jmp 1b
2:      ret
end swallowed_loop

case neighbours_share_instructions, 0, 2
        fence
        syscall
        mov eax, YIELD
        syscall
        mov al, YIELD
        syscall
        nop
        ret
end neighbours_share_instructions

case no_room_between_targets, 0, 0
        fence
        syscall
1:      test eax, eax
        jnz 1b
        ret
end no_room_between_targets

case symbol_in_the_way, 0, 0
        mov eax, YIELD
        nop
label:  nop
        syscall
        ret
end symbol_in_the_way

case table_of_label_differences, 0, 0
        mov eax, YIELD
        test eax, eax
        jz 1f
        lea rdx, [rip + 1f]
        add rdx, 2f - 1f
        jmp rdx
1:      xor eax, eax
        nop
2:      nop
        nop
        syscall
        ret
end table_of_label_differences

case relative_table_into_another_function, 0, 0
        mov eax, YIELD
        lea rdx, [rip + 1f]
        movsxd rsi, dword ptr [rdx]
        add rdx, rsi
        jmp rdx
end relative_table_into_another_function
        .section .rodata
1:      .long 2f - 1b
        .text
        .type cold_part, @function
cold_part:
        mov eax, -1
2:      nop
        syscall
        ret
end cold_part

case pointer_in_data, 0, 0
        mov eax, YIELD
        test eax, eax
        jz 1f
        jmp [rip + 3f]
1:      mov eax, -1
2:      nop
        syscall
        ret
end pointer_in_data
        .data
        .balign 8
3:      .quad 2b

case may_hold_a_landing_pad, 0, 0
        .cfi_startproc
        .cfi_lsda 0x1b, number
        mov eax, YIELD
        nop
        syscall
        ret
        .cfi_endproc
end may_hold_a_landing_pad

case jump_into_an_instruction, 0, 0
        mov eax, YIELD
        test eax, eax
        jnz 1f + 1
1:      mov eax, 0x90909090
        syscall
        ret
end jump_into_an_instruction

case decoder_led_astray, 0x27b8, 0
        jmp 1f
        .byte 0xb0
        # Decoded from the byte before, this reads as mov eax, 39 and syscall.
1:      .byte 0xb8, 0xb8, 0x27, 0, 0
        .byte 0x04, 0x0f, 0x05, 0xf1, 0xff, 0xff, 0xff
        ret
end decoder_led_astray

case data_that_looks_like_a_call, 0x27b8, 0
        lea rdx, [rip + 1f]
        mov eax, [rdx]
        ret
1:      .byte 0xb8, 0x27, 0, 0, 0, 0x0f, 0x05, 0xc3
end data_that_looks_like_a_call

case code_that_reads_itself, 0x18b8, 0
1:      mov eax, YIELD
        syscall
        mov eax, [rip + 1b]
        ret
end code_that_reads_itself

case sigreturn_keeps_its_bytes, 0x0fc0c748, 0
        lea rdx, [rip + restorer]
        mov eax, [rdx]
        ret
end sigreturn_keeps_its_bytes
        .type restorer, @function
restorer:
        mov rax, 15
        syscall
end restorer

case cancellation_label_stays_put, 0, 0
        lea rdx, [rip + 1f]
        mov edx, YIELD
        fence
        mov rax, rdx
        syscall
1:      ret
end cancellation_label_stays_put

        .balign 4096
        .skip 4094, 0xcc
case window_straddles_pages, 0, 1
        mov eax, YIELD
        syscall
        ret
end window_straddles_pages

        .section .note.GNU-stack, "", @progbits
