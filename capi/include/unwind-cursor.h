/* What unwind-cursor has for C and C++ besides libunwind's API. Link with -lunwind. */
#ifndef UNWIND_CURSOR_H
#define UNWIND_CURSOR_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Has SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGABRT and SIGTRAP write every thread's stack to this
   descriptor, before they do what they would have done. Returns 0 or an errno value, which is
   EEXIST the second time. Not signal-safe. */
int unwind_cursor_install_crash_handler(int descriptor);

/* Lets the handler report an overflow of the calling thread's stack. The thread that installed the
   handler needs no call. Returns 0 or an errno value. Not signal-safe. */
int unwind_cursor_install_alternate_stack(void);

/* Writes the same report now, and returns. Signal-safe. */
void unwind_cursor_print_all_stacks(int descriptor);

/* Demangles a C++ or Rust name, and copies any other. Like snprintf, it returns the length that the
   whole result has. Signal-safe, given 64 KiB of stack, or 1 MiB for the deepest names. */
size_t unwind_cursor_demangle(const char *name, char *buffer, size_t size);

/* One call in the source. What is not known is null or zero. */
typedef struct unwind_cursor_call {
    const char *function; /* demangled */
    const char *file;
    uint32_t line, column;
    int is_inlined; /* into the next */
} unwind_cursor_call;

/* Gives `visit` each call at an address of this process, innermost first, and returns how many.
   For a return address, pass one less. The strings last until `visit` returns. Not signal-safe. */
int unwind_cursor_resolve(uintptr_t address, void (*visit)(const unwind_cursor_call *, void *data),
                          void *data);

#ifdef __cplusplus
}
#endif

#endif
