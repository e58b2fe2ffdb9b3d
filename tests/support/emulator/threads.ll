; Runs one launch on the calling thread: block after block, and each GPU thread up to its next barrier or shuffle.
; A warp runs as far as it can before the next one starts, which is the order that a missing barrier fears most.

declare void @llvm.memset.p0.i64(ptr, i8, i64, i1)
declare i32 @llvm.cttz.i32(i32, i1)
declare i32 @llvm.ctlz.i32(i32, i1)

; The launch, which threads.py fills in.
@entry = global ptr null            ; void (ptr arguments)
@arguments = global ptr null
@blocks = global i32 0
@threads = global i32 0
@reverse = global i32 0
@cooperates = global i32 0          ; whether the kernel has a barrier or a shuffle
@shared = global ptr null           ; pairs of an address and a length, ended by a null address
@stacks = global [1024 x ptr] zeroinitializer

@block = global i32 0
@thread = global i32 0

; What went wrong, in @thread of @block. The numbers are those of `Failure` in threads.py.
@failure = global i32 0
@details = global [2 x i64] zeroinitializer

@scheduler = internal global ptr null
@contexts = internal global [1024 x ptr] zeroinitializer
; Where each thread is: 0 if it can run, -1 at its end, above 0 at that barrier, and below -1 at that shuffle.
@places = global [1024 x i32] zeroinitializer
@masks = global [1024 x i32] zeroinitializer
@sources = internal global [1024 x i32] zeroinitializer
@offered = internal global [1024 x i32] zeroinitializer
@received = internal global [1024 x i32] zeroinitializer

; --- What a kernel calls

define void @barrier(i32 %site) nounwind {
  call void @wait(i32 %site)
  ret void
}

; PTX's shfl.sync.bfly. %clamp holds the highest lane that may be read, and above it the mask of a segment.
define i32 @shuffle(i32 %site, i32 %mask, i32 %value, i32 %distance, i32 %clamp) nounwind {
  %thread = load i32, ptr @thread
  %lane = and i32 %thread, 31
  %shifted = lshr i32 %clamp, 8
  %segment = and i32 %shifted, 31
  %within = xor i32 %segment, 31
  %base = and i32 %lane, %segment
  %reach = and i32 %clamp, %within
  %highest = or i32 %base, %reach
  %flip = and i32 %distance, 31
  %wanted = xor i32 %lane, %flip
  %is_valid = icmp ule i32 %wanted, %highest
  %source = select i1 %is_valid, i32 %wanted, i32 %lane
  %own_bit = shl i32 1, %lane
  %source_bit = shl i32 1, %source
  %needed = or i32 %own_bit, %source_bit
  %present = and i32 %mask, %needed
  %is_covered = icmp eq i32 %present, %needed
  br i1 %is_covered, label %exchange, label %uncovered
uncovered:
  %wide_mask = zext i32 %mask to i64
  %wide_source = zext i32 %source to i64
  call void @fail(i32 3, i64 %wide_mask, i64 %wide_source)
  unreachable
exchange:
  %mask_at = getelementptr i32, ptr @masks, i32 %thread
  store i32 %mask, ptr %mask_at
  %source_thread = xor i32 %thread, %lane
  %from = or i32 %source_thread, %source
  %source_at = getelementptr i32, ptr @sources, i32 %thread
  store i32 %from, ptr %source_at
  %offered_at = getelementptr i32, ptr @offered, i32 %thread
  store i32 %value, ptr %offered_at
  %place = sub i32 -1, %site
  call void @wait(i32 %place)
  %received_at = getelementptr i32, ptr @received, i32 %thread
  %received = load volatile i32, ptr %received_at
  ret i32 %received
}

; A handler of signals. The address is the fourth field of Linux's siginfo_t.
define void @on_signal(i32 %signal, ptr %info, ptr %context) nounwind {
  %address_at = getelementptr i8, ptr %info, i64 16
  %address = load i64, ptr %address_at
  %number = zext i32 %signal to i64
  call void @fail(i32 5, i64 %address, i64 %number)
  unreachable
}

; --- Fibers

define internal void @wait(i32 %place) nounwind {
  %thread = load i32, ptr @thread
  %place_at = getelementptr i32, ptr @places, i32 %thread
  store i32 %place, ptr %place_at
  %context_at = getelementptr ptr, ptr @contexts, i32 %thread
  %scheduler = load ptr, ptr @scheduler
  call void @switch(ptr %context_at, ptr %scheduler)
  ret void
}

define internal void @fail(i32 %failure, i64 %first, i64 %second) nounwind {
  store i32 %failure, ptr @failure
  store i64 %first, ptr @details
  store i64 %second, ptr getelementptr (i64, ptr @details, i64 1)
  call void @wait(i32 -1)
  ret void
}

define internal void @call_kernel() nounwind {
  %entry = load ptr, ptr @entry
  %arguments = load ptr, ptr @arguments
  call void %entry(ptr %arguments)
  ret void
}

define internal void @one_thread() nounwind {
  call void @call_kernel()
  call void @wait(i32 -1)
  unreachable
}

; Threads that never wait are a plain loop. It is on a fiber only so that a failure can leave it.
define internal void @all_threads() nounwind {
start:
  %threads = load i32, ptr @threads
  br label %loop
loop:
  %turn = phi i32 [0, %start], [%next, %loop]
  %thread = call i32 @in_order(i32 %turn, i32 %threads)
  store i32 %thread, ptr @thread
  call void @call_kernel()
  %next = add i32 %turn, 1
  %is_last = icmp eq i32 %next, %threads
  br i1 %is_last, label %end, label %loop
end:
  call void @wait(i32 -1)
  unreachable
}

define internal void @prepare(i32 %thread, ptr %function) nounwind {
  %top_at = getelementptr ptr, ptr @stacks, i32 %thread
  %top = load ptr, ptr %top_at
  %context = call ptr @new_context(ptr %top, ptr %function)
  %context_at = getelementptr ptr, ptr @contexts, i32 %thread
  store ptr %context, ptr %context_at
  ret void
}

; Each function from here on that gives an i1 gives whether all is well, unless it says otherwise.
define internal i1 @resume(i32 %thread) nounwind {
  store i32 %thread, ptr @thread
  %context_at = getelementptr ptr, ptr @contexts, i32 %thread
  %context = load ptr, ptr %context_at
  call void @switch(ptr @scheduler, ptr %context)
  %failure = load volatile i32, ptr @failure
  %is_well = icmp eq i32 %failure, 0
  ret i1 %is_well
}

; --- The scheduler

define internal i32 @in_order(i32 %turn, i32 %count) nounwind {
  %reverse = load i32, ptr @reverse
  %is_reversed = icmp ne i32 %reverse, 0
  %last = sub i32 %count, 1
  %mirrored = sub i32 %last, %turn
  %chosen = select i1 %is_reversed, i32 %mirrored, i32 %turn
  ret i32 %chosen
}

define internal i32 @place_of(i32 %thread) nounwind {
  %place_at = getelementptr i32, ptr @places, i32 %thread
  %place = load i32, ptr %place_at
  ret i32 %place
}

; Of the lanes in a mask, the likeliest to be absent.
define internal i32 @last_to_run(i32 %mask) nounwind {
  %reverse = load i32, ptr @reverse
  %is_reversed = icmp ne i32 %reverse, 0
  %lowest = call i32 @llvm.cttz.i32(i32 %mask, i1 true)
  %above = call i32 @llvm.ctlz.i32(i32 %mask, i1 true)
  %highest = sub i32 31, %above
  %lane = select i1 %is_reversed, i32 %lowest, i32 %highest
  ret i32 %lane
}

; Finishes the shuffle at which %thread waits, if every lane of its mask has come with that mask. Gives whether it did.
define internal i1 @finish_shuffle(i32 %thread) nounwind {
start:
  %first = and i32 %thread, -32
  %place = call i32 @place_of(i32 %thread)
  %mask_at = getelementptr i32, ptr @masks, i32 %thread
  %mask = load i32, ptr %mask_at
  br label %check
check:
  %unchecked = phi i32 [%mask, %start], [%still_unchecked, %came]
  %lane = call i32 @last_to_run(i32 %unchecked)
  %other = or i32 %first, %lane
  %other_place = call i32 @place_of(i32 %other)
  %other_mask_at = getelementptr i32, ptr @masks, i32 %other
  %other_mask = load i32, ptr %other_mask_at
  %same_place = icmp eq i32 %other_place, %place
  %same_mask = icmp eq i32 %other_mask, %mask
  %has_come = and i1 %same_place, %same_mask
  br i1 %has_come, label %came, label %absent
absent:
  ret i1 false
came:
  %bit = shl i32 1, %lane
  %still_unchecked = xor i32 %unchecked, %bit
  %all_came = icmp eq i32 %still_unchecked, 0
  br i1 %all_came, label %serve, label %check
serve:
  %unserved = phi i32 [%mask, %came], [%still_unserved, %serve]
  %served_lane = call i32 @llvm.cttz.i32(i32 %unserved, i1 true)
  %served = or i32 %first, %served_lane
  %source_at = getelementptr i32, ptr @sources, i32 %served
  %source = load i32, ptr %source_at
  %offered_at = getelementptr i32, ptr @offered, i32 %source
  %value = load i32, ptr %offered_at
  %received_at = getelementptr i32, ptr @received, i32 %served
  store i32 %value, ptr %received_at
  %place_at = getelementptr i32, ptr @places, i32 %served
  store i32 0, ptr %place_at
  %below_unserved = sub i32 %unserved, 1
  %still_unserved = and i32 %unserved, %below_unserved
  %all_served = icmp eq i32 %still_unserved, 0
  br i1 %all_served, label %done, label %serve
done:
  ret i1 true
}

; Runs the warp that starts at %first until each of its threads is at a barrier or at its end.
; Lanes that have shuffled together run on at once, ahead of the rest of their warp.
define internal i1 @run_warp(i32 %first) nounwind {
start:
  br label %look
look:
  %turn = phi i32 [0, %start], [%next, %advance], [0, %shuffling]
  %lane = call i32 @in_order(i32 %turn, i32 32)
  %thread = or i32 %first, %lane
  %place = call i32 @place_of(i32 %thread)
  %is_ready = icmp eq i32 %place, 0
  br i1 %is_ready, label %run, label %advance
run:
  %is_well = call i1 @resume(i32 %thread)
  br i1 %is_well, label %ran, label %failed
ran:
  %new_place = call i32 @place_of(i32 %thread)
  %is_shuffling = icmp slt i32 %new_place, -1
  br i1 %is_shuffling, label %shuffling, label %advance
shuffling:
  %is_finished = call i1 @finish_shuffle(i32 %thread)
  br i1 %is_finished, label %look, label %advance
advance:
  %next = add i32 %turn, 1
  %is_last = icmp eq i32 %next, 32
  br i1 %is_last, label %audit, label %look
audit:
  %audited_lane = phi i32 [0, %advance], [%next_lane, %audited_well]
  %audited = or i32 %first, %audited_lane
  %audited_place = call i32 @place_of(i32 %audited)
  %is_stuck = icmp slt i32 %audited_place, -1
  br i1 %is_stuck, label %stuck, label %audited_well
audited_well:
  %next_lane = add i32 %audited_lane, 1
  %is_done = icmp eq i32 %next_lane, 32
  br i1 %is_done, label %done, label %audit
stuck:
  store i32 %audited, ptr @thread
  store i32 2, ptr @failure
  br label %failed
failed:
  ret i1 false
done:
  ret i1 true
}

define internal i1 @run_cooperating_block() nounwind {
start:
  %threads = load i32, ptr @threads
  %rounded_up = add i32 %threads, 31
  %warps = lshr i32 %rounded_up, 5
  %place_bytes = shl i32 %threads, 2
  %wide_place_bytes = zext i32 %place_bytes to i64
  ; The lanes that the last warp lacks have ended.
  %lacking_at = getelementptr i32, ptr @places, i32 %threads
  %lanes = shl i32 %warps, 7
  %lacking_bytes = sub i32 %lanes, %place_bytes
  %wide_lacking_bytes = zext i32 %lacking_bytes to i64
  call void @llvm.memset.p0.i64(ptr %lacking_at, i8 -1, i64 %wide_lacking_bytes, i1 false)
  br label %create
create:
  %created = phi i32 [0, %start], [%next_created, %create]
  call void @prepare(i32 %created, ptr @one_thread)
  %next_created = add i32 %created, 1
  %all_created = icmp eq i32 %next_created, %threads
  br i1 %all_created, label %release, label %create
release:
  call i64 @new_epoch()
  call void @llvm.memset.p0.i64(ptr @places, i8 0, i64 %wide_place_bytes, i1 false)
  br label %run
run:
  %turn = phi i32 [0, %release], [%next_turn, %ran]
  %warp = call i32 @in_order(i32 %turn, i32 %warps)
  %first = shl i32 %warp, 5
  %is_well = call i1 @run_warp(i32 %first)
  br i1 %is_well, label %ran, label %failed
ran:
  %next_turn = add i32 %turn, 1
  %all_ran = icmp eq i32 %next_turn, %warps
  br i1 %all_ran, label %compare, label %run
compare:
  %thread = phi i32 [0, %ran], [%next_thread, %agrees]
  %common = call i32 @place_of(i32 0)
  %place = call i32 @place_of(i32 %thread)
  %is_same = icmp eq i32 %place, %common
  br i1 %is_same, label %agrees, label %diverged
agrees:
  %next_thread = add i32 %thread, 1
  %all_agree = icmp eq i32 %next_thread, %threads
  br i1 %all_agree, label %together, label %compare
together:
  %have_ended = icmp eq i32 %common, -1
  br i1 %have_ended, label %done, label %release
diverged:
  store i32 %thread, ptr @thread
  store i32 1, ptr @failure
  br label %failed
failed:
  ret i1 false
done:
  ret i1 true
}

; A byte of all ones is NaN in every float type.
define internal void @poison_shared_memory() nounwind {
start:
  %shared = load ptr, ptr @shared
  br label %loop
loop:
  %pair = phi ptr [%shared, %start], [%next, %poison]
  %address = load ptr, ptr %pair
  %is_end = icmp eq ptr %address, null
  br i1 %is_end, label %done, label %poison
poison:
  %length_at = getelementptr i64, ptr %pair, i64 1
  %length = load i64, ptr %length_at
  call void @llvm.memset.p0.i64(ptr %address, i8 -1, i64 %length, i1 false)
  %next = getelementptr i64, ptr %pair, i64 2
  br label %loop
done:
  ret void
}

define void @run_grid() nounwind {
start:
  store i32 0, ptr @failure
  %launch_epoch = call i64 @new_epoch()
  store i64 %launch_epoch, ptr @first_epoch_of_launch
  %blocks = load i32, ptr @blocks
  %cooperates = load i32, ptr @cooperates
  %needs_fibers = icmp ne i32 %cooperates, 0
  br label %loop
loop:
  %turn = phi i32 [0, %start], [%next, %advance]
  %block = call i32 @in_order(i32 %turn, i32 %blocks)
  store i32 %block, ptr @block
  %block_epoch = call i64 @new_epoch()
  store i64 %block_epoch, ptr @first_epoch_of_block
  call void @poison_shared_memory()
  br i1 %needs_fibers, label %fibers, label %plain
fibers:
  %fibers_are_well = call i1 @run_cooperating_block()
  br i1 %fibers_are_well, label %advance, label %done
plain:
  call void @prepare(i32 0, ptr @all_threads)
  %plain_is_well = call i1 @resume(i32 0)
  br i1 %plain_is_well, label %advance, label %done
advance:
  %next = add i32 %turn, 1
  %is_last = icmp eq i32 %next, %blocks
  br i1 %is_last, label %done, label %loop
done:
  ret void
}
