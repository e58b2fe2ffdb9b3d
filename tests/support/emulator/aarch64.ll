; Fibers on AArch64. x86_64.ll defines the same functions.

define internal void @switch(ptr %save, ptr %next) naked noinline nounwind {
  call void asm sideeffect "
    stp x19, x20, [sp, #-160]!
    stp x21, x22, [sp, #16]
    stp x23, x24, [sp, #32]
    stp x25, x26, [sp, #48]
    stp x27, x28, [sp, #64]
    stp x29, x30, [sp, #80]
    stp d8, d9, [sp, #96]
    stp d10, d11, [sp, #112]
    stp d12, d13, [sp, #128]
    stp d14, d15, [sp, #144]
    mov x2, sp
    str x2, [x0]
    mov sp, x1
    ldp x21, x22, [sp, #16]
    ldp x23, x24, [sp, #32]
    ldp x25, x26, [sp, #48]
    ldp x27, x28, [sp, #64]
    ldp x29, x30, [sp, #80]
    ldp d8, d9, [sp, #96]
    ldp d10, d11, [sp, #112]
    ldp d12, d13, [sp, #128]
    ldp d14, d15, [sp, #144]
    ldp x19, x20, [sp], #160
    ret", ""()
  unreachable
}

; The switch returns to x30.
define internal ptr @new_context(ptr %top, ptr %function) nounwind {
  %context = getelementptr i8, ptr %top, i64 -160
  %return_at = getelementptr i8, ptr %context, i64 88
  store ptr %function, ptr %return_at
  ret ptr %context
}
