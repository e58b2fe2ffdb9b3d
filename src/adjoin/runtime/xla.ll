; The handler through which XLA calls a kernel, and the table in which it finds that kernel. See xla.py.

; From XLA's xla/ffi/api/c_api.h. Each is the start of its struct, as far as we read it.
%Extension = type { i64, i32, ptr, ptr }  ; size, type, next, metadata
%Version = type { i64, ptr, i32, i32 }  ; size, extension, major, minor
%Metadata = type { i64, %Version, i32 }  ; size, version, traits
%Api = type { i64, ptr, %Version, ptr, ptr }  ; size, extension, version, internals, XLA_FFI_Error_Create
%ErrorArgs = type { i64, ptr, ptr, i32 }  ; size, extension, message, code
%Buffer = type { i64, ptr, i32, ptr }  ; size, extension, dtype, data
%Buffers = type { i64, ptr, i64, ptr, ptr }  ; size, extension, count, types, buffers
%Attributes = type { i64, ptr, i64, ptr, ptr, ptr }  ; size, extension, count, types, names, values
%String = type { ptr, i64 }
; size, extension, api, context, stage, arguments, results, attributes
%Frame = type { i64, ptr, ptr, ptr, i32, %Buffers, %Buffers, %Attributes }

; next in its bucket, key, kernel, parallel_for, sizes, messages, constants, count of constants
%Entry = type { ptr, [64 x i8], ptr, ptr, ptr, ptr, ptr, i64 }

; Entries are added at the front and never removed, so a reader needs no lock.
@buckets = internal global [4096 x ptr] zeroinitializer

declare i32 @memcmp(ptr, ptr, i64)

; A free-threaded Python may have several writers at once.
define void @adjoin_xla_publish(ptr %new) nounwind {
entry:
  %key = getelementptr %Entry, ptr %new, i64 0, i32 1
  %bucket = call ptr @bucket(ptr %key)
  br label %try

try:
  %first = phi ptr [ null, %entry ], [ %seen, %try ]
  store ptr %first, ptr %new
  %outcome = cmpxchg ptr %bucket, ptr %first, ptr %new acq_rel acquire, align 8
  %seen = extractvalue { ptr, i1 } %outcome, 0
  %is_in = extractvalue { ptr, i1 } %outcome, 1
  br i1 %is_in, label %done, label %try

done:
  ret void
}

; Returns null, or an error for XLA to raise.
define ptr @adjoin_xla_handler(ptr %frame) nounwind {
entry:
  %extension_at = getelementptr %Frame, ptr %frame, i64 0, i32 1
  %extension = load ptr, ptr %extension_at
  %is_plain = icmp eq ptr %extension, null
  br i1 %is_plain, label %look_up, label %read_extension

read_extension:
  %type_at = getelementptr %Extension, ptr %extension, i64 0, i32 1
  %type = load i32, ptr %type_at
  %is_query = icmp eq i32 %type, 1  ; XLA_FFI_Extension_Metadata
  br i1 %is_query, label %describe, label %look_up

describe:
  ; XLA refuses a version of the interface that is newer than its own, or that it no longer serves. So this is the
  ; newest that every supported JAX takes: that of JAX 0.10.
  %metadata_at = getelementptr %Extension, ptr %extension, i64 0, i32 3
  %metadata = load ptr, ptr %metadata_at
  %version_at = getelementptr %Metadata, ptr %metadata, i64 0, i32 1
  store %Version { i64 24, ptr null, i32 0, i32 3 }, ptr %version_at
  %traits_at = getelementptr %Metadata, ptr %metadata, i64 0, i32 2
  store i32 0, ptr %traits_at
  ret ptr null

look_up:
  %found = call ptr @find(ptr %frame)
  %is_unknown = icmp eq ptr %found, null
  br i1 %is_unknown, label %unknown, label %run

unknown:
  %not_found = call ptr @error(ptr %frame, i32 5, ptr @unknown_kernel)  ; NOT_FOUND
  ret ptr %not_found

run:
  %code = call i32 @run(ptr %frame, ptr %found)
  %failed = icmp ne i32 %code, 0
  br i1 %failed, label %fail, label %done

fail:
  %messages_at = getelementptr %Entry, ptr %found, i64 0, i32 5
  %messages = load ptr, ptr %messages_at
  %position = sub i32 %code, 1
  %message_at = getelementptr ptr, ptr %messages, i32 %position
  %message = load ptr, ptr %message_at
  %out_of_range = call ptr @error(ptr %frame, i32 11, ptr %message)  ; OUT_OF_RANGE
  ret ptr %out_of_range

done:
  ret ptr null
}

; The entry whose key is the call's one attribute, or null.
define internal ptr @find(ptr %frame) nounwind {
entry:
  %count_at = getelementptr %Frame, ptr %frame, i64 0, i32 7, i32 2
  %count = load i64, ptr %count_at
  %has_one = icmp eq i64 %count, 1
  br i1 %has_one, label %check_type, label %none

check_type:
  %types_at = getelementptr %Frame, ptr %frame, i64 0, i32 7, i32 3
  %types = load ptr, ptr %types_at
  %type = load i32, ptr %types
  %is_string = icmp eq i32 %type, 4  ; XLA_FFI_AttrType_STRING
  br i1 %is_string, label %check_length, label %none

check_length:
  %values_at = getelementptr %Frame, ptr %frame, i64 0, i32 7, i32 5
  %values = load ptr, ptr %values_at
  %string = load ptr, ptr %values
  %length_at = getelementptr %String, ptr %string, i64 0, i32 1
  %length = load i64, ptr %length_at
  %is_key = icmp eq i64 %length, 64
  br i1 %is_key, label %start, label %none

start:
  %key = load ptr, ptr %string
  %bucket = call ptr @bucket(ptr %key)
  br label %follow

follow:
  %link = phi ptr [ %bucket, %start ], [ %candidate, %compare ]
  %candidate = load atomic ptr, ptr %link acquire, align 8
  %is_end = icmp eq ptr %candidate, null
  br i1 %is_end, label %none, label %compare

compare:
  %its_key = getelementptr %Entry, ptr %candidate, i64 0, i32 1
  %order = call i32 @memcmp(ptr %key, ptr %its_key, i64 64)
  %matches = icmp eq i32 %order, 0
  br i1 %matches, label %found, label %follow

found:
  ret ptr %candidate

none:
  ret ptr null
}

define internal ptr @bucket(ptr %key) nounwind {
  %digits = load i64, ptr %key, align 1
  %mixed = mul i64 %digits, u0x9E3779B97F4A7C15
  %number = lshr i64 %mixed, 52
  %bucket = getelementptr ptr, ptr @buckets, i64 %number
  ret ptr %bucket
}

; The kernel's arrays are XLA's arguments, the entry's constants, and XLA's results, of which the last is scratch.
define internal i32 @run(ptr %frame, ptr %found) nounwind {
  %entry = load %Entry, ptr %found
  %kernel = extractvalue %Entry %entry, 2
  %parallel_for = extractvalue %Entry %entry, 3
  %sizes = extractvalue %Entry %entry, 4
  %constants = extractvalue %Entry %entry, 6
  %constant_count = extractvalue %Entry %entry, 7
  %arguments_at = getelementptr %Frame, ptr %frame, i64 0, i32 5
  %arguments = load %Buffers, ptr %arguments_at
  %argument_count = extractvalue %Buffers %arguments, 2
  %argument_list = extractvalue %Buffers %arguments, 4
  %results_at = getelementptr %Frame, ptr %frame, i64 0, i32 6
  %results = load %Buffers, ptr %results_at
  %result_count = extractvalue %Buffers %results, 2
  %result_list = extractvalue %Buffers %results, 4

  %input_count = add i64 %argument_count, %constant_count
  %count = add i64 %input_count, %result_count
  %arrays = alloca ptr, i64 %count
  call void @unpack(ptr %arrays, ptr %argument_list, i64 %argument_count)
  %for_constants = getelementptr ptr, ptr %arrays, i64 %argument_count
  %constant_bytes = mul i64 %constant_count, 8
  call void @llvm.memcpy.p0.p0.i64(ptr %for_constants, ptr %constants, i64 %constant_bytes, i1 false)
  %for_results = getelementptr ptr, ptr %arrays, i64 %input_count
  call void @unpack(ptr %for_results, ptr %result_list, i64 %result_count)

  ; XLA's threads flush subnormals.
  %float_mode = call i64 @enter_default_float_mode()
  %code = call i32 %kernel(ptr %arrays, ptr %sizes, ptr %parallel_for)
  call void @set_float_mode(i64 %float_mode)
  ret i32 %code
}

define internal void @unpack(ptr %arrays, ptr %buffers, i64 %count) nounwind {
entry:
  br label %next

next:
  %i = phi i64 [ 0, %entry ], [ %i_next, %copy ]
  %more = icmp slt i64 %i, %count
  br i1 %more, label %copy, label %done

copy:
  %buffer_at = getelementptr ptr, ptr %buffers, i64 %i
  %buffer = load ptr, ptr %buffer_at
  %data_at = getelementptr %Buffer, ptr %buffer, i64 0, i32 3
  %data = load ptr, ptr %data_at
  %array_at = getelementptr ptr, ptr %arrays, i64 %i
  store ptr %data, ptr %array_at
  %i_next = add i64 %i, 1
  br label %next

done:
  ret void
}

define internal ptr @error(ptr %frame, i32 %code, ptr %message) nounwind {
  %args = alloca %ErrorArgs
  %with_message = insertvalue %ErrorArgs { i64 28, ptr null, ptr null, i32 0 }, ptr %message, 2
  %with_code = insertvalue %ErrorArgs %with_message, i32 %code, 3
  store %ErrorArgs %with_code, ptr %args
  %api_at = getelementptr %Frame, ptr %frame, i64 0, i32 2
  %api = load ptr, ptr %api_at
  %create_at = getelementptr %Api, ptr %api, i64 0, i32 4
  %create = load ptr, ptr %create_at
  %error = call ptr %create(ptr %args)
  ret ptr %error
}
