/* Walks in this process: out of the vDSO, into tagged memory, and out of SME's streaming mode. */

#define UNW_LOCAL_ONLY
#include "callers.h"

#include <arm_acle.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <time.h>
#include <unwind-cursor.h>

static unw_word_t callers[DEPTH];

static void walk_and_exit(int signal, siginfo_t *info, void *context) {
    void *ips[64];
    unw_cursor_t cursor;
    CHECK(has_all_callers((unw_word_t *)ips, unw_backtrace(ips, 64), callers));
    CHECK(unw_init_local2(&cursor, context, UNW_INIT_SIGNAL_FRAME) == 0 && cursor_finds_callers(&cursor, callers));
    _exit(0);
}

/* The vDSO faults as it stores the time. */
static void fault_in_the_vdso(void) {
    clock_gettime(CLOCK_MONOTONIC, (struct timespec *)8);
    KEEP(0);
}

/* Two frames of two vectors each, in streaming mode, with a plain one between them. */
void stream(void);
#define VECTOR_FRAME(name, call) \
    name ": .cfi_startproc; str x30, [sp, -16]!; .cfi_offset x30, -16; addvl sp, sp, -2\n" \
    /* CFA = sp + 16 + 16 * VG */ \
    ".cfi_escape 0x0f, 8, 0x8f, 16, 0x92, 46, 0, 0x40, 0x1e, 0x22\n" call "\n.cfi_endproc\n"
__asm__(".arch_extension sme\n.text\n"
        VECTOR_FRAME("inner_vectors", "brk 0")
        "plain: .cfi_startproc; str x30, [sp, -16]!; .cfi_def_cfa_offset 16; .cfi_offset x30, -16\n"
        "bl inner_vectors; brk 0; .cfi_endproc\n"
        VECTOR_FRAME("outer_vectors", "bl plain; brk 0")
        "stream: .cfi_startproc; cntd x9; stp x30, x9, [sp, -16]!\n"
        ".cfi_def_cfa_offset 16; .cfi_offset x30, -16; .cfi_offset 46, -8\n"
        "smstart sm; bl outer_vectors; brk 0; .cfi_endproc\n");

/* A page in which every other granule has a tag that a plain address lacks. */
static char *tagged_page(long mode) {
    CHECK(prctl(PR_SET_TAGGED_ADDR_CTRL, PR_TAGGED_ADDR_ENABLE | mode, 0, 0, 0) == 0);
    char *page = mmap(0, 4096, PROT_READ | PROT_WRITE | PROT_MTE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(page != MAP_FAILED);
    for (int at = 16; at < 4096; at += 32) __arm_mte_set_tag(page + at + (3ul << 56));
    return page;
}

static void walk_into(char *page) {
    for (int at = 0; at < 256; at += 16) {
        unw_context_t context;
        void *ips[8];
        CHECK(unw_getcontext(&context) == 0);
        context.uc_mcontext.sp = context.uc_mcontext.regs[29] = (unw_word_t)page + at;
        CHECK(unw_backtrace2(ips, 8, &context, 0) == 1);
    }
    /* A late fault would come here. */
    usleep(1);
}

int main(int count, char **arguments) {
#define IS(scene) (!strcmp(arguments[1], scene))
    struct sigaction action = {.sa_sigaction = walk_and_exit, .sa_flags = SA_SIGINFO};
    if (IS("vdso")) sigaction(SIGSEGV, &action, 0), descend(callers, DEPTH - 1, fault_in_the_vdso);
    if (IS("streaming")) sigaction(SIGTRAP, &action, 0), descend(callers, DEPTH - 1, stream);
    if (IS("tags")) return walk_into(tagged_page(PR_MTE_TCF_SYNC)), walk_into(tagged_page(PR_MTE_TCF_ASYNC)), 0;
    if (IS("late-fault")) {
        CHECK(unwind_cursor_install_crash_handler(STDOUT_FILENO) == 0);
        ((volatile char *)tagged_page(PR_MTE_TCF_ASYNC))[16] = 1;
        usleep(1);
    }
    return 1;
}
