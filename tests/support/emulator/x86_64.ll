; Fibers on x86-64. aarch64.ll defines the same functions.

; Saves the callee's registers on this stack and its top in %save, and carries on from the context %next.
define internal void @switch(ptr %save, ptr %next) naked noinline nounwind {
  call void asm sideeffect "
    pushq %rbp
    pushq %rbx
    pushq %r12
    pushq %r13
    pushq %r14
    pushq %r15
    movq %rsp, (%rdi)
    movq %rsi, %rsp
    popq %r15
    popq %r14
    popq %r13
    popq %r12
    popq %rbx
    popq %rbp
    retq", ""()
  unreachable
}

; Six registers, then where the switch returns to, then the place of a return address that is never used.
define internal ptr @new_context(ptr %top, ptr %function) nounwind {
  %context = getelementptr i8, ptr %top, i64 -64
  %return_at = getelementptr i8, ptr %context, i64 48
  store ptr %function, ptr %return_at
  ret ptr %context
}
