/* Walks and changes a process that signs its return addresses and runs SVE code, and then its core. */

#include "callers.h"

#include <arm_sve.h>
#include <libunwind-coredump.h>
#include <libunwind-ptrace.h>
#include <sys/mman.h>
#include <sys/ptrace.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <time.h>

static struct {
    unw_word_t callers[DEPTH];
    unsigned char z2[256], z9[256];
} *shared;

FRAME static void stop_with_vectors(void *local) {
    __asm__ volatile("index z2.b, 1, 1; index z9.b, 1, 1; brk 0; str z2, [%0]; str z9, [%1]"
                     : : "r"(shared->z2), "r"(shared->z9) : "v2", "v9", "memory");
}

/* The size of this frame depends on VG. */
FRAME static void with_vector_local(void) {
    svuint8_t local = svindex_u8(0, 1);
    stop_with_vectors(&local);
    KEEP(0);
}

static void call_the_vdso(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    raise(SIGSTOP);
    clock_gettime(CLOCK_MONOTONIC, &time);
    raise(SIGUSR1);
    KEEP(0);
}

static pid_t start(void (*innermost)(void), int is_traced) {
    pid_t child = fork();
    if (!child) {
        if (is_traced) ptrace(PTRACE_TRACEME, 0, 0, 0);
        descend(shared->callers, DEPTH - 1, innermost);
        _exit(0);
    }
    CHECK(waitpid(child, 0, 0) == child);
    return child;
}

static void check_writes(unw_addr_space_t space, int writes_d9) {
    pid_t child = start(with_vector_local, 1);
    void *tracee = _UPT_create(child);
    unw_cursor_t cursor;
    CHECK(unw_init_remote(&cursor, space, tracee) == 0 && cursor_finds_callers(&cursor, shared->callers));
    CHECK(unw_init_remote(&cursor, space, tracee) == 0);
    CHECK(unw_set_reg(&cursor, UNW_AARCH64_PC, reg(&cursor, UNW_REG_IP) + 4) == 0);
    unw_fpreg_t zero = 0;
    if (writes_d9) CHECK(_UPT_access_fpreg(space, UNW_AARCH64_V9, &zero, 1, tracee) == 0);
    int status;
    CHECK(ptrace(PTRACE_CONT, child, 0, 0) == 0 && waitpid(child, &status, 0) == child && status == 0);
    CHECK(svcntb() > 16);
    for (unsigned at = 0; at < svcntb(); at++)
        CHECK(shared->z2[at] == (at + 1) % 256 && shared->z9[at] == (writes_d9 && at < 8 ? 0 : (at + 1) % 256));
    _UPT_destroy(tracee);
}

static void check_each_instruction_of_the_vdso(unw_addr_space_t space) {
    pid_t child = start(call_the_vdso, 1);
    void *tracee = _UPT_create(child);
    int status, in_vdso = 0;
    do {
        unw_cursor_t cursor;
        char file[64] = "";
        unw_word_t offset;
        CHECK(unw_init_remote(&cursor, space, tracee) == 0);
        _UPT_get_elf_filename(space, reg(&cursor, UNW_REG_IP), file, sizeof file, &offset, tracee);
        if (!strcmp(file, "[vdso]")) {
            in_vdso++;
            CHECK(cursor_finds_callers(&cursor, shared->callers));
        }
        CHECK(ptrace(PTRACE_SINGLESTEP, child, 0, 0) == 0 && waitpid(child, &status, 0) == child);
    } while (WSTOPSIG(status) == SIGTRAP && in_vdso < 300);
    CHECK(in_vdso > 20);
    kill(child, SIGKILL);
}

static void check_core(void) {
    CHECK(setrlimit(RLIMIT_CORE, &(struct rlimit){RLIM_INFINITY, RLIM_INFINITY}) == 0);
    start(with_vector_local, 0);
    struct UCD_info *core = _UCD_create("core");
    unw_cursor_t cursor;
    CHECK(core && unw_init_remote(&cursor, unw_create_addr_space(&_UCD_accessors, 0), core) == 0);
    CHECK(cursor_finds_callers(&cursor, shared->callers));
}

int main(void) {
    shared = mmap(0, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    unw_addr_space_t space = unw_create_addr_space(&_UPT_accessors, 0);
    check_writes(space, 0);
    check_writes(space, 1);
    check_each_instruction_of_the_vdso(space);
    check_core();
}
