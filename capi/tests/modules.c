/* For the script beside this. Each mode checks the stack under the frames of plugin.c.

   modules look STEP...   sets a scene, checks itself and prints a report
   modules walk STEP...   the same, but checks only return addresses
   modules trace STEP...  checks a child that is in the scene, with libunwind-ptrace
   modules abort STEP...  aborts in the scene, and `modules core FILE` checks its core
   modules race A B       asks for names while another thread loads each library in turn */

#include "check.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <libunwind-coredump.h>
#include <libunwind-ptrace.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/ptrace.h>
#include <sys/wait.h>
#include <unwind-cursor.h>

int plugin_enter(void (*call)(void *), void *data);
void *plugin_private_address(void);

static const char *const chain[] = {"observe", "plugin_inner", "plugin_middle", "plugin_enter", "run"};
enum { LINKS = sizeof chain / sizeof *chain };
static const char *mode;
static char **steps;
static void *caller_of_run;
static int thread_pipe[2];

static int is(const char *text, const char *wanted) { return text && !strcmp(text, wanted); }

static void check_names(unw_cursor_t *cursor) {
    step_to(cursor, chain[0]);
    for (int n = 1; n < LINKS; n++)
        CHECK(unw_step(cursor) > 0 && is_named(cursor, chain[n]));
    step_to_end(cursor);
}

static void count_line(const unwind_cursor_call *call, void *found) {
    int *count = found;
    if (*count < LINKS && is(call->function, chain[*count]) && call->line > 0)
        ++*count;
}

FRAME static void observe(void *unused) {
    if (is(mode, "abort"))
        abort();
    if (is(mode, "trace")) {
        pid_t thread = gettid();
        CHECK(write(thread_pipe[1], &thread, sizeof thread) == sizeof thread);
        for (;;) pause();
    }
    void *ips[64];
    int count = unw_backtrace(ips, 64), lines = 0;
    CHECK(count > LINKS && ips[1] == __builtin_return_address(0) && ips[LINKS] == caller_of_run);
    if (is(mode, "walk"))
        return;

    unw_context_t context;
    unw_cursor_t cursor;
    unw_getcontext(&context);
    CHECK(unw_init_local(&cursor, &context) == 0);
    check_names(&cursor);
    for (int n = 0; n < LINKS; n++)
        unwind_cursor_resolve((uintptr_t)ips[n] - 1, count_line, &lines);
    CHECK(lines == LINKS);
    unwind_cursor_print_all_stacks(STDOUT_FILENO);
}

FRAME static void *run(void *unused) {
    caller_of_run = __builtin_return_address(0);
    _exit(plugin_enter(observe, NULL) != 6);
}

static void *run_after_main(void *unused) {
    for (char status[512] = ""; !strstr(status, "State:\tZ"); usleep(1000)) {
        int file = open("/proc/self/status", O_RDONLY);
        CHECK(read(file, status, sizeof status - 1) > 0 && close(file) == 0);
    }
    KEEP(run(NULL));
    return NULL;
}

/* Maps the first page of `path`, or of the library, so far from the library's start. */
static void map_as_data(const char *path, long distance, int flags) {
    Dl_info library;
    CHECK(dladdr(plugin_private_address(), &library));
    char *place = (char *)library.dli_fbase + distance;
    int file = open(path ? path : library.dli_fname, O_RDONLY);
    CHECK(mmap(place, 4096, PROT_READ, MAP_PRIVATE | flags, file, 0) == place);
}

static void set_scene_and_run(void) {
    for (pthread_t thread; *steps; steps++) {
        if (is(*steps, "map-below"))
            map_as_data(NULL, -4096, 0);
        else if (is(*steps, "map-between"))
            map_as_data(*++steps, 1 << 20, MAP_FIXED);
        else if (is(*steps, "chroot"))
            CHECK(chroot(*++steps) == 0 && chdir("/") == 0);
        else {
            CHECK(is(*steps, "end-main") && pthread_create(&thread, NULL, run_after_main, NULL) == 0);
            pthread_exit(NULL);
        }
    }
    KEEP(run(NULL));
}

static void trace_child(void) {
    CHECK(pipe(thread_pipe) == 0);
    pid_t thread, child = fork();
    if (child == 0)
        alarm(120), set_scene_and_run();
    CHECK(close(thread_pipe[1]) == 0 && read(thread_pipe[0], &thread, sizeof thread) == sizeof thread);
    CHECK(ptrace(PTRACE_SEIZE, thread, 0, PTRACE_O_EXITKILL) == 0 && ptrace(PTRACE_INTERRUPT, thread, 0, 0) == 0);
    CHECK(waitpid(thread, NULL, __WALL) == thread);
    unw_cursor_t cursor;
    CHECK(unw_init_remote(&cursor, unw_create_addr_space(&_UPT_accessors, 0), _UPT_create(thread)) == 0);
    check_names(&cursor);
}

static void walk_core(const char *path) {
    struct UCD_info *core = _UCD_create(path);
    unw_cursor_t cursor;
    CHECK(core && unw_init_remote(&cursor, unw_create_addr_space(&_UCD_accessors, 0), core) == 0);
    check_names(&cursor);
}

#ifndef STATIC
static _Atomic unw_word_t address;
static _Atomic int is_over;

static void *load(const char *path) {
    void *library = dlopen(path, RTLD_NOW);
    CHECK(library);
    address = (unw_word_t)((void *(*)(void))dlsym(library, "plugin_private_address"))();
    return library;
}

static void *reload(void *unused) {
    for (int round = 0; round < 2000; round++)
        CHECK(dlclose(load(steps[round % 2])) == 0);
    is_over = 1;
    return NULL;
}

/* Whether there is a name. If so, it must be that of one of the libraries. */
static int ask(void) {
    char name[64];
    unw_word_t offset;
    unw_proc_info_t info;
    unw_word_t ip = address;
    CHECK(unw_get_proc_info_by_ip(unw_local_addr_space, ip, &info, NULL) < 0 || info.start_ip == ip);
    if (unw_get_proc_name_by_ip(unw_local_addr_space, ip, name, sizeof name, &offset, NULL) < 0)
        return 0;
    CHECK(is(name, "first_inner") || is(name, "other_inner"));
    return 1;
}

static void race(void) {
    void *library = load(steps[0]);
    pthread_t thread;
    CHECK(ask() && dlclose(library) == 0 && pthread_create(&thread, NULL, reload, NULL) == 0);
    while (!is_over) ask();
}
#endif

int main(int count, char **arguments) {
    mode = arguments[1], steps = arguments + 2;
    if (is(mode, "trace"))
        trace_child();
    else if (is(mode, "core"))
        walk_core(steps[0]);
#ifndef STATIC
    else if (is(mode, "race"))
        race();
#endif
    else
        set_scene_and_run();
}
