/* What unwind-cursor has for C and C++ besides libunwind's API. Link with -lunwind, or with
   -lunwind-threads to have a stack overflow reported on every thread.

   A struct that begins with `size` can grow in later releases. Fill it with zeros, set `size` to
   its sizeof, and then set what you need: zero is always the default. A null pointer to settings,
   or settings that are all zero, give every default. A library that is older than the header
   returns E2BIG if a field that it does not know is set. Nothing that settings point to need
   outlive the call, but for a callback and its data. */
#ifndef UNWIND_CURSOR_H
#define UNWIND_CURSOR_H

#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Why a call failed, in one line. It is empty after a success. A pointer to it may be null. */
typedef struct unwind_cursor_error {
    char message[256];
} unwind_cursor_error;

/* Has SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGABRT and SIGTRAP write every thread's stack to this
   descriptor, before they do what they would have done. Returns 0 or an errno value, which is
   EEXIST the second time. Not signal-safe. */
int unwind_cursor_install_crash_handler(int descriptor);

/* When a handler that was installed before ours gets a fault. */
enum {
    /* Before the report for the faults that runtimes cause on purpose, and after it for the rest. */
    UNWIND_CURSOR_EARLIER_HANDLERS_AUTO = 0,
    /* A fault from which it recovers is never reported, but neither is one at which it exits. */
    UNWIND_CURSOR_EARLIER_HANDLERS_FIRST = 1,
    /* Every fault is reported. */
    UNWIND_CURSOR_EARLIER_HANDLERS_LAST = 2
};

/* For `watchdog_ms`. */
#define UNWIND_CURSOR_NEVER 0xffffffffu

typedef struct unwind_cursor_crash_settings {
    size_t size;
    /* More signals to treat as crashes, such as SIGTERM. The list ends in 0. */
    const int *also_on;
    /* A signal, such as SIGUSR1, on which to report all threads and let the program go on. */
    int dump_on;
    /* Where reports go, in place of standard error. It is duplicated, so you may close yours. */
    int descriptor;
    /* In place of a descriptor: gets each line, with its newline and with no null after it. It must
       be signal-safe, and can be abandoned at any point as if by longjmp. Should it crash or get
       stuck, the report goes to standard error. */
    void (*callback)(const char *line, size_t length, void *data);
    void *callback_data;
    /* A command through which to pipe the report once it is out, such as {"unwind", "symbolize",
       NULL}. The result is written too. The program is looked up in PATH now. */
    const char *const *symbolizer;
    /* When the symbolizer is killed. The default is 30 seconds. */
    uint32_t symbolizer_timeout_ms;
    /* How long the other threads have to answer, all together. The default is one second. */
    uint32_t thread_timeout_ms;
    /* How long a report may be stuck before it is given up. The default is five seconds. */
    uint32_t watchdog_ms;
    /* If not zero, a crash report leaves the other threads out. */
    int only_crashed_thread;
    /* One of UNWIND_CURSOR_EARLIER_HANDLERS_*. */
    int earlier_handlers;
    int reserved;
} unwind_cursor_crash_settings;

/* Installs the crash handler with these settings. Returns 0 or an errno value: EEXIST the second
   time, EINVAL for a setting or signal that cannot be used, EBADF for the descriptor, and ENOENT for
   the symbolizer. Not signal-safe. */
int unwind_cursor_install_crash_handler_with(const unwind_cursor_crash_settings *settings,
                                             unwind_cursor_error *error);

/* Lets the handler report an overflow of the calling thread's stack. The thread that installed the
   handler needs no call, and with -lunwind-threads no thread does. Returns 0 or an errno value.
   Not signal-safe. */
int unwind_cursor_install_alternate_stack(void);

/* Writes the same report now, and returns. Signal-safe. */
void unwind_cursor_print_all_stacks(int descriptor);

/* Lets walks read a fiber's stack without asking the kernel about each page. Leave out any guard:
   the bytes must stay readable until they are withdrawn. Both are signal-safe. */
void unwind_cursor_declare_stack(const void *start, size_t size);
void unwind_cursor_withdraw_stack(const void *start, size_t size);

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

/* The time by which samples are spaced. */
enum {
    /* The time for which each thread runs, in the kernel too. */
    UNWIND_CURSOR_CLOCK_CPU = 0,
    /* All time. Calls such as poll and nanosleep then fail with EINTR at each sample. */
    UNWIND_CURSOR_CLOCK_WALL = 1
};

typedef struct unwind_cursor_profiler_settings {
    size_t size;
    /* Samples of each thread for each second on its clock: 100 by default, and at most 20,000. */
    uint32_t hz;
    /* One of UNWIND_CURSOR_CLOCK_*. */
    int clock;
    /* The only signal to use, in place of SIGPROF and SIGURG or SIGWINCH. Unless it is one of the
       last two, CPU time is sampled no faster than the kernel's tick. */
    int signal;
    /* If not zero, a handler that the signal has is set aside until sampling stops. */
    int replace_handler;
    /* The only threads to sample, as from gettid. The list ends in 0. By default all are sampled,
       also those that start later. */
    const pid_t *threads;
    /* How many of each stack's innermost frames to keep: 512 by default, and at most 8,192. */
    uint32_t depth;
    /* Room for distinct stacks: 131,072 by default, and at most 16,777,216. */
    uint32_t capacity;
    /* If not zero, perf_event_open is not tried, and CPU time is sampled no faster than the tick. */
    int no_perf_events;
    int reserved;
} unwind_cursor_profiler_settings;

/* A profiler and its profile. Threads may share one, until it is freed. */
typedef struct unwind_cursor_profiler unwind_cursor_profiler;

/* Starts sampling, and sets *profiler, to null if it fails. Returns 0 or an errno value: EEXIST if
   one is running, EBUSY if the signal has a handler, ESRCH for a thread that does not exist, and
   EINVAL for a setting that cannot be used. Not signal-safe. */
int unwind_cursor_profiler_start(const unwind_cursor_profiler_settings *settings,
                                 unwind_cursor_profiler **profiler, unwind_cursor_error *error);

/* Stops sampling, and keeps the profile. Another profiler may then start. It does nothing the
   second time, or with null. Not signal-safe. */
void unwind_cursor_profiler_stop(unwind_cursor_profiler *profiler);

enum {
    /* A line for each stack: its functions with ';' between them, and its samples. */
    UNWIND_CURSOR_FORMAT_FOLDED = 0,
    /* An interactive SVG. */
    UNWIND_CURSOR_FORMAT_FLAME_GRAPH = 1,
    /* What `go tool pprof` reads. */
    UNWIND_CURSOR_FORMAT_PPROF = 2
};

/* Writes all that has been sampled, before or after the stop, as one of UNWIND_CURSOR_FORMAT_*. The
   descriptor stays open. Returns 0 or an errno value, such as write gives. Not signal-safe. */
int unwind_cursor_profiler_write(unwind_cursor_profiler *profiler, int format, int descriptor,
                                 unwind_cursor_error *error);

typedef struct unwind_cursor_profiler_statistics {
    size_t size;
    uint64_t samples;
    uint64_t dropped;       /* samples for which there was no room */
    uint64_t cut_short;     /* stacks that ended before their thread's root */
    uint64_t sampled_ns;    /* the time that the samples stand for */
    uint64_t unsampled_ns;  /* the time that none stands for */
    uint64_t in_handler_ns; /* the time spent taking samples */
    uint64_t elapsed_ns;
} unwind_cursor_profiler_statistics;

/* Fills in *statistics, whose `size` you have set. Before the stop, it costs as much as making the
   profile. Returns 0 or EINVAL. Not signal-safe. */
int unwind_cursor_profiler_get_statistics(unwind_cursor_profiler *profiler,
                                          unwind_cursor_profiler_statistics *statistics,
                                          unwind_cursor_error *error);

/* Stops sampling if need be, and frees the profile. It does nothing with null. Not signal-safe. */
void unwind_cursor_profiler_free(unwind_cursor_profiler *profiler);

#ifdef __cplusplus
}
#endif

#endif
