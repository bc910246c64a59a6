/* Has a signal handler walk from each instruction of the calls into the vDSO, which has no CFI. */

#define UNW_LOCAL_ONLY
#include "callers.h"

#include <sys/auxv.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <time.h>

static unw_word_t callers[DEPTH];
static void (*read_clock)(void);
/* Whether the call had returned, and whether it had when the signal came. */
static volatile int has_returned, came_after;
static volatile int in_vdso;

static void walk(int signal, siginfo_t *info, void *context) {
    void *ips[64];
    unw_cursor_t cursor;
    CHECK(has_all_callers((unw_word_t *)ips, unw_backtrace(ips, 64), callers));
    CHECK(unw_init_local2(&cursor, context, UNW_INIT_SIGNAL_FRAME) == 0 && cursor_finds_callers(&cursor, callers));
    came_after = has_returned;
    in_vdso += ((ucontext_t *)context)->uc_mcontext.pc - getauxval(AT_SYSINFO_EHDR) < 4096;
}

/* The tracer lets each round get one instruction further before its signal. */
static void run_rounds(void) {
    pid_t process = getpid();
    while (!came_after) {
        has_returned = 0;
        syscall(SYS_kill, process, SIGSTOP);
        read_clock();
        has_returned = 1;
        /* The signal must not come in the next round. */
        for (volatile int i = 0; i < 100; i++) {}
    }
}

static void check_each_instruction(void (*call)(void)) {
    pid_t child = fork();
    if (!child) {
        CHECK(ptrace(PTRACE_TRACEME, 0, 0, 0) == 0);
        read_clock = call;
        descend(callers, DEPTH - 1, run_rounds);
        CHECK(in_vdso >= 10);
        _exit(0);
    }
    int status = -1;
    for (int round = 0; waitpid(child, &status, 0) == child && WIFSTOPPED(status); round++) {
        CHECK(WSTOPSIG(status) == SIGSTOP);
        for (int step = 0; step <= round; step++)
            CHECK(ptrace(PTRACE_SINGLESTEP, child, 0, 0) == 0 && waitpid(child, &status, 0) == child);
        CHECK(ptrace(PTRACE_CONT, child, 0, SIGUSR1) == 0);
    }
    CHECK(status == 0);
}

static struct timeval value;
static struct timezone zone;
static struct timespec moment;

#define CALL(name, call) static void name(void) { call; KEEP(0); }
CALL(time_of_day, gettimeofday(&value, &zone))
CALL(fine_time, clock_gettime(CLOCK_MONOTONIC, &moment))
CALL(time_by_system_call, clock_gettime(CLOCK_THREAD_CPUTIME_ID, &moment))
CALL(resolution, clock_getres(CLOCK_MONOTONIC, &moment))

int main(void) {
    sigaction(SIGUSR1, &(struct sigaction){.sa_sigaction = walk, .sa_flags = SA_SIGINFO}, 0);
    check_each_instruction(time_of_day);
    check_each_instruction(fine_time);
    check_each_instruction(time_by_system_call);
    check_each_instruction(resolution);
}
