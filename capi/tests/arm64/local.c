/* Walks in this process: out of the vDSO, into tagged memory, and out of SME's streaming mode. */

#define UNW_LOCAL_ONLY
#include "callers.h"

#include <arm_acle.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <time.h>
#include <ucontext.h>
#include <unwind-cursor.h>

static unw_word_t callers[DEPTH];

static void check_trace(void) {
    void *ips[64];
    CHECK(has_all_callers((unw_word_t *)ips, unw_backtrace(ips, 64), callers));
}

static void walk_and_exit(int signal, siginfo_t *info, void *context) {
    unw_cursor_t cursor;
    check_trace();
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

/* Hidden, since the linker's GOT entry for a local label would lose its offset in the section. */
__attribute__((visibility("hidden"))) extern const char after_record_call[];
__asm__(".text; .cfi_startproc; .cfi_def_cfa x29, 16; .cfi_offset x29, -16; .cfi_offset x30, -8\n"
        "blr x0; after_record_call: brk 0; .cfi_endproc\n");

enum { STACK_SIZE = 256 << 10 };

static char *map_with_tags(size_t size, long mode) {
    CHECK(prctl(PR_SET_TAGGED_ADDR_CTRL, PR_TAGGED_ADDR_ENABLE | mode, 0, 0, 0) == 0);
    char *start = mmap(0, size, PROT_READ | PROT_WRITE | PROT_MTE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(start != MAP_FAILED);
    return start;
}

/* A page in which every other granule has a tag that a plain address lacks. */
static char *tagged_page(long mode) {
    char *page = map_with_tags(4096, mode);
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
    /* A record is read with its tag or without: nothing checks that of a store at an offset from sp. */
    unw_word_t *record = (unw_word_t *)(page + 48 + (3ul << 56));
    record[1] = RETURN_ADDRESS;
    for (unw_word_t tag = 0; tag < 16; tag++) {
        unw_context_t context;
        void *ips[2];
        CHECK(unw_getcontext(&context) == 0);
        context.uc_mcontext.pc = (unw_word_t)after_record_call;
        context.uc_mcontext.sp = context.uc_mcontext.regs[29] = (unw_word_t)page + 48 + (tag << 56);
        CHECK(unw_backtrace2(ips, 2, &context, 0) == 2 && (unw_word_t)ips[1] == record[1]);
    }
    /* A late fault would come here. */
    usleep(1);
}

static void check_trace_and_cursor(void) {
    unw_context_t context;
    unw_cursor_t cursor;
    check_trace();
    CHECK(unw_getcontext(&context) == 0 && unw_init_local(&cursor, &context) == 0);
    CHECK(cursor_finds_callers(&cursor, callers));
}

static void *walk_cold_and_warm(void *unused) {
    for (int round = 0; round < 100; round++) descend(callers, DEPTH - 1, check_trace_and_cursor);
    return 0;
}

static void run_thread_on(char *stack, void *(*body)(void *)) {
    pthread_attr_t attributes;
    pthread_t thread;
    CHECK(pthread_attr_init(&attributes) == 0 && pthread_attr_setstack(&attributes, stack, STACK_SIZE) == 0);
    CHECK(pthread_create(&thread, &attributes, body, 0) == 0 && pthread_join(thread, 0) == 0);
}

/* A fiber and a thread whose stack has one tag throughout, as from a tagging malloc. */
static void walk_tagged_stacks(void) {
    char *stack = map_with_tags(STACK_SIZE, PR_MTE_TCF_SYNC) + (5ul << 56);
    /* Tagged by single granules, a page faults on wide stores in qemu 7.2's machine. */
    for (int at = 0; at < STACK_SIZE; at += 16) __asm__ volatile("dc gva, %0" : : "r"(stack + at) : "memory");
    ucontext_t fiber, home;
    CHECK(getcontext(&fiber) == 0);
    fiber.uc_stack = (stack_t){.ss_sp = stack, .ss_size = STACK_SIZE}, fiber.uc_link = &home;
    makecontext(&fiber, (void (*)(void))walk_cold_and_warm, 0);
    CHECK(swapcontext(&home, &fiber) == 0);
    run_thread_on(stack, walk_cold_and_warm);
}

/* As with -fsanitize=memtag-stack. */
FRAME static void walk_under_tagged_local(void) {
    _Alignas(16) char local[8192];
    for (int at = 0; at < sizeof local; at += 16) __arm_mte_set_tag(local + at + (3ul << 56));
    KEEP(local);
    descend(callers, DEPTH - 1, check_trace_and_cursor);
    for (int at = 0; at < sizeof local; at += 16) __arm_mte_set_tag(local + at);
    KEEP(local);
}

/* The local comes to lie over the frames that the traces before it have remembered. */
static void *walk_among_tagged_locals(void *unused) {
    walk_cold_and_warm(0);
    walk_under_tagged_local();
    return walk_cold_and_warm(0);
}

int main(int count, char **arguments) {
#define IS(scene) (!strcmp(arguments[1], scene))
    struct sigaction action = {.sa_sigaction = walk_and_exit, .sa_flags = SA_SIGINFO};
    if (IS("vdso")) sigaction(SIGSEGV, &action, 0), descend(callers, DEPTH - 1, fault_in_the_vdso);
    if (IS("streaming")) sigaction(SIGTRAP, &action, 0), descend(callers, DEPTH - 1, stream);
    if (IS("tags")) return walk_into(tagged_page(PR_MTE_TCF_SYNC)), walk_into(tagged_page(PR_MTE_TCF_ASYNC)), 0;
    if (IS("tagged-stacks")) return walk_tagged_stacks(), 0;
    if (IS("tagged-locals")) return run_thread_on(map_with_tags(STACK_SIZE, PR_MTE_TCF_SYNC), walk_among_tagged_locals), 0;
    if (IS("late-fault")) {
        CHECK(unwind_cursor_install_crash_handler(STDOUT_FILENO) == 0);
        ((volatile char *)tagged_page(PR_MTE_TCF_ASYNC))[16] = 1;
        usleep(1);
    }
    return 1;
}
