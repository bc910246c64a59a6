/* What the C tests share. They are built against libunwind's own headers too. */

#define _GNU_SOURCE
#include <libunwind.h>
#include <signal.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define CHECK(condition) \
    ((condition) ? (void)0 : (fprintf(stderr, "%s:%d: %s\n", __FILE__, __LINE__, #condition), _exit(1)))
#define KEEP(value) __asm__ volatile("" : : "r"(value) : "memory")
#define FRAME __attribute__((noipa))
#define RETURN_ADDRESS ((unw_word_t)__builtin_return_address(0))

#ifdef __x86_64__
#define SAVED UNW_X86_64_R12
#define SAVED_NAME "r12"
#define SCRATCH UNW_X86_64_RCX
#else
#define SAVED UNW_AARCH64_X20
#define SAVED_NAME "x20"
#define SCRATCH UNW_AARCH64_X9
#endif

static inline unw_word_t reg(unw_cursor_t *cursor, int number) {
    unw_word_t value;
    CHECK(unw_get_reg(cursor, number, &value) == 0);
    return value;
}

static inline int is_named(unw_cursor_t *cursor, const char *wanted) {
    char name[64];
    unw_word_t offset;
    return unw_get_proc_name(cursor, name, sizeof name, &offset) == 0 && !strcmp(name, wanted);
}

static inline void step_to(unw_cursor_t *cursor, const char *name) {
    while (!is_named(cursor, name))
        CHECK(unw_step(cursor) > 0);
}

static inline void step_to_end(unw_cursor_t *cursor) {
    int status;
    while ((status = unw_step(cursor)) > 0) {}
    CHECK(status == 0);
}

/* Calls `callee` with `value` in a callee-saved register, and returns what is in that afterwards. */
__attribute__((unused)) FRAME static long holder(void (*callee)(void), long value) {
    register long held __asm__(SAVED_NAME) = value;
    __asm__ volatile("" : "+r"(held));
    callee();
    __asm__ volatile("" : "+r"(held));
    return held;
}
