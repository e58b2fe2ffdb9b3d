; A weak reference's callback that Ctrl-C cannot be lost in. See callback.py.

; What PyErr_Fetch gives: the type, the value and the traceback.
%Raised = type { ptr, ptr, ptr }

declare ptr @PyObject_CallFunctionObjArgs(ptr, ...)
declare void @PyErr_Fetch(ptr, ptr, ptr)
declare void @PyErr_Restore(ptr, ptr, ptr)
declare i32 @Py_AddPendingCall(ptr, ptr)
declare void @Py_DecRef(ptr)

@shielded_name = private constant [9 x i8] c"shielded\00"

; A PyMethodDef: name, function, flags (METH_O), docstring.
@adjoin_shielded_method = global { ptr, ptr, i32, ptr } { ptr @shielded_name, ptr @shielded, i32 8, ptr null }

define internal ptr @shielded(ptr %self, ptr %reference) nounwind {
entry:
  %function = call ptr @PyTuple_GetItem(ptr %self, i64 0)
  %first = call ptr (ptr, ...) @PyObject_CallFunctionObjArgs(ptr %function, ptr %reference, ptr null)
  %raised_one = icmp eq ptr %first, null
  br i1 %raised_one, label %make_room, label %done

make_room:
  %raised = call ptr @PyMem_Malloc(i64 24)
  %no_room = icmp eq ptr %raised, null
  br i1 %no_room, label %done, label %again

again:
  %value_at = getelementptr %Raised, ptr %raised, i64 0, i32 1
  %traceback_at = getelementptr %Raised, ptr %raised, i64 0, i32 2
  call void @PyErr_Fetch(ptr %raised, ptr %value_at, ptr %traceback_at)
  %second = call ptr (ptr, ...) @PyObject_CallFunctionObjArgs(ptr %function, ptr %reference, ptr null)
  ; An error that comes twice is the function's own, such as a RecursionError, and is reported as usual.
  %is_own = icmp eq ptr %second, null
  br i1 %is_own, label %drop, label %put_off

put_off:
  call i32 @Py_AddPendingCall(ptr @raise_again, ptr %raised)
  ret ptr %second

drop:
  %type = load ptr, ptr %raised
  %value = load ptr, ptr %value_at
  %traceback = load ptr, ptr %traceback_at
  call void @Py_DecRef(ptr %type)
  call void @Py_DecRef(ptr %value)
  call void @Py_DecRef(ptr %traceback)
  call void @PyMem_Free(ptr %raised)
  ret ptr null

done:
  ret ptr %first
}

; Python calls this in the main thread, at the next point where it would handle a signal.
define internal i32 @raise_again(ptr %raised) nounwind {
  %fields = load %Raised, ptr %raised
  call void @PyMem_Free(ptr %raised)
  %type = extractvalue %Raised %fields, 0
  %value = extractvalue %Raised %fields, 1
  %traceback = extractvalue %Raised %fields, 2
  call void @PyErr_Restore(ptr %type, ptr %value, ptr %traceback)
  ret i32 -1
}
