/* What libunwind 1.6 does not have: the functions of 1.8, backtrace, and unwind-cursor.h. */

#include "check.h"

#include <errno.h>
#include <execinfo.h>
#include <link.h>
#include <pthread.h>
#include <sys/mman.h>
#include <ucontext.h>
#include <unwind-cursor.h>

static void note_line(const unwind_cursor_call *call, void *line) {
    CHECK(!strcmp(call->function, "private_function") && strstr(call->file, "additions.c") && !call->is_inlined);
    *(uint32_t *)line = call->line;
}

static void check_later_functions(unw_context_t *context, unw_word_t ip) {
    void *ips[2];
    char text[4096];
    unw_word_t offset;
    unw_cursor_t cursor;
    struct dl_find_object found;
    unw_proc_info_t info;
    CHECK(unw_backtrace2(ips, 2, context, 0) == 2 && unw_init_local(&cursor, context) == 0);
    CHECK((unw_word_t)ips[0] == reg(&cursor, UNW_REG_IP) && !unw_is_plt_entry(&cursor));
    CHECK(unw_get_proc_name_by_ip(unw_local_addr_space, ip, text, 64, 0, 0) == 0 && !strcmp(text, "private_function"));
    CHECK(_dl_find_object((void *)ip, &found) == 0);
    CHECK(unw_get_elf_filename(&cursor, text, sizeof text, &offset) == 0 && strstr(text, "additions"));
    CHECK(unw_get_elf_filename_by_ip(unw_local_addr_space, ip, text, 2, &offset, 0) == -UNW_ENOMEM);
    CHECK(offset == ip - found.dlfo_link_map->l_addr);
    CHECK(unw_get_proc_info_in_range(ip, ip + 1, (unw_word_t)found.dlfo_eh_frame, 0, 0, 0, unw_local_addr_space, ip, &info, 0, 0) == 0);
    CHECK(info.start_ip < ip && ip < info.end_ip);
    unw_set_iterate_phdr_function(unw_local_addr_space, 0);
}

FRAME static void private_function(void) {
    void *ips[16];
    char expected[64], text[4096] = "";
    uint32_t found_line, line = __LINE__, count = backtrace(ips, 16);
    CHECK(unwind_cursor_resolve((uintptr_t)ips[0] - 1, note_line, &found_line) == 1 && found_line == line);

    char **lines = backtrace_symbols(ips, count);
    sprintf(expected, "(private_function+%#tx) [%p]", (char *)ips[0] - (char *)private_function, ips[0]);
    CHECK(strstr(lines[0], "additions") && strstr(lines[0], expected) && strstr(lines[1], "(main+0x"));
    int ends[2];
    CHECK(pipe(ends) == 0);
    backtrace_symbols_fd(ips, 1, ends[1]);
    CHECK(read(ends[0], text, sizeof text) == strlen(lines[0]) && strstr(text, ")[0x") && strstr(text, "]\n"));
    free(lines);

    unw_context_t context;
    CHECK(unw_getcontext(&context) == 0);
    check_later_functions(&context, (unw_word_t)ips[0]);
    KEEP(0);
}

static void *fiber_ips[8];
static int fiber_frames;
FRAME static void trace_fiber(void) { fiber_frames = unw_backtrace(fiber_ips, 8); }

/* A declared stack gives the same frames, and a withdrawn one is no longer trusted. */
static void check_declared_stack(void) {
    size_t size = 1 << 18;
    char *stack = mmap(0, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    void *undeclared[8];
    for (volatile int is_declared = 0; is_declared < 2; is_declared++) {
        ucontext_t caller, fiber;
        CHECK(getcontext(&fiber) == 0);
        fiber.uc_stack = (stack_t){.ss_sp = stack, .ss_size = size};
        fiber.uc_link = &caller;
        makecontext(&fiber, trace_fiber, 0);
        memcpy(undeclared, fiber_ips, sizeof undeclared);
        if (is_declared) unwind_cursor_declare_stack(stack, size);
        CHECK(swapcontext(&caller, &fiber) == 0 && fiber_frames == 2);
    }
    CHECK(!memcmp(undeclared, fiber_ips, sizeof undeclared));
    unwind_cursor_withdraw_stack(stack, size);
    CHECK(mprotect(stack, size, PROT_NONE) == 0);
    unw_context_t context;
    CHECK(unw_getcontext(&context) == 0);
#ifdef __x86_64__
    context.uc_mcontext.gregs[REG_RSP] = context.uc_mcontext.gregs[REG_RBP] = (greg_t)stack;
#else
    context.uc_mcontext.sp = context.uc_mcontext.regs[29] = (uintptr_t)stack;
#endif
    CHECK(unw_backtrace2(fiber_ips, 8, &context, 0) == 1);
}

static void ignore(const unwind_cursor_call *call, void *data) {}

static void *work_while_cancelled(void *has_finished) {
    void *ip = work_while_cancelled, *in_libc = abort;
    pthread_cancel(pthread_self());
    backtrace_symbols_fd(&ip, 1, 1);
    *(int *)has_finished = unwind_cursor_resolve((uintptr_t)in_libc, ignore, 0) > 0;
    pthread_testcancel();
    return 0;
}

static void check_cancellation(void) {
    pthread_t thread;
    void *outcome;
    int has_finished = 0;
    CHECK(pthread_create(&thread, 0, work_while_cancelled, &has_finished) == 0);
    CHECK(pthread_join(thread, &outcome) == 0 && outcome == PTHREAD_CANCELED && has_finished);
}

int main(int count, char **arguments) {
    char text[8];
    CHECK(unwind_cursor_demangle("_ZN4shop5checkEv", text, sizeof text) == 13 && !strcmp(text, "shop::c"));
    CHECK(unwind_cursor_demangle("main", 0, 0) == 4);
    private_function();
    check_declared_stack();
    check_cancellation();
    CHECK(unwind_cursor_install_crash_handler(1) == 0 && unwind_cursor_install_crash_handler(2) == EEXIST);
    CHECK(unwind_cursor_install_alternate_stack() == 0);
    if (count > 1)
        holder(abort, 0);
    unwind_cursor_print_all_stacks(1);
}
