/* Walks and changes a process that signs its return addresses and runs SVE code, and then its core. */

#include "callers.h"

#include <arm_sve.h>
#include <dlfcn.h>
#include <elf.h>
#include <libunwind-coredump.h>
#include <libunwind-ptrace.h>
#include <stdarg.h>
#include <sys/mman.h>
#include <sys/ptrace.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/uio.h>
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

/* Debian's kernels are built without SME, so this stands in for their NT_ARM_SSVE set, which is laid
   out as in <asm/ptrace.h>. Every other request reaches the kernel. */
enum { STREAMING_SET = 0x40b, STREAMING_LENGTH = 32, HAS_VECTORS = 1 };
static struct {
    uint32_t size, max_size;
    uint16_t length, max_length, flags, reserved;
    unsigned char z[32][STREAMING_LENGTH];
} streaming;

long syscall(long number, ...) {
    long words[6];
    va_list list;
    va_start(list, number);
    for (int at = 0; at < 6; at++) words[at] = va_arg(list, long);
    va_end(list);
    if (number != SYS_ptrace || words[2] != STREAMING_SET || !streaming.size) {
        long (*real)(long, ...) = dlsym(RTLD_NEXT, "syscall");
        return real(number, words[0], words[1], words[2], words[3], words[4], words[5]);
    }
    struct iovec *set = (struct iovec *)words[3];
    if (set->iov_len > streaming.size) set->iov_len = streaming.size;
    if (words[0] == PTRACE_GETREGSET) memcpy(set->iov_base, &streaming, set->iov_len);
    else memcpy(&streaming, set->iov_base, set->iov_len);
    return 0;
}

/* A frame of two vectors of STREAMING_LENGTH. */
void with_streaming_vectors(void);
__asm__(".text; with_streaming_vectors: .cfi_startproc; str x30, [sp, -16]!; .cfi_offset x30, -16; sub sp, sp, 64\n"
        /* CFA = sp + 16 + 16 * VG */
        ".cfi_escape 0x0f, 8, 0x8f, 16, 0x92, 46, 0, 0x40, 0x1e, 0x22; brk 0; .cfi_endproc");

/* The streaming set always has a length, but it counts only in streaming mode. */
static void check_streaming_mode(unw_addr_space_t space, int is_streaming) {
    CHECK(svcntb() != STREAMING_LENGTH);
    streaming.size = is_streaming ? sizeof streaming : sizeof streaming - sizeof streaming.z;
    streaming.length = STREAMING_LENGTH;
    streaming.flags = is_streaming ? HAS_VECTORS : 0;
    memset(streaming.z, 1, sizeof streaming.z);
    pid_t child = start(is_streaming ? with_streaming_vectors : with_vector_local, 1);
    void *tracee = _UPT_create(child);
    unw_cursor_t cursor;
    CHECK(unw_init_remote(&cursor, space, tracee) == 0 && cursor_finds_callers(&cursor, shared->callers));
    unw_fpreg_t twos;
    memset(&twos, 2, sizeof twos);
    CHECK(_UPT_access_fpreg(space, UNW_AARCH64_V9, &twos, 1, tracee) == 0);
    for (int at = 0; at < STREAMING_LENGTH; at++) CHECK(streaming.z[9][at] == (is_streaming && at < 8 ? 2 : 1));
    _UPT_destroy(tracee);
    kill(child, SIGKILL);
    streaming.size = 0;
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
    check_streaming_mode(space, 0);
    check_streaming_mode(space, 1);
    check_each_instruction_of_the_vdso(space);
    check_core();
}
