/* `traced` walks a child with libunwind-ptrace. `traced crash [LIBRARY]` aborts, in the library if
   there is one, and `traced CORE [LIBRARY]` walks that. */

#include "check.h"

#include "../../tests/fixtures/pusher.c"

#include <dlfcn.h>
#include <libunwind-coredump.h>
#include <libunwind-ptrace.h>
#include <sys/ptrace.h>
#include <sys/wait.h>

FRAME static void stop(void) {
    raise(SIGSTOP);
    _exit(1);
}

static void walk_child(void) {
    int status;
    pid_t child = fork();
    if (child == 0)
        _exit(ptrace(PTRACE_TRACEME, 0, 0, 0) ? 1 : holder(stop, 5));
    CHECK(waitpid(child, &status, 0) == child && WIFSTOPPED(status));

    unw_addr_space_t space = unw_create_addr_space(&_UPT_accessors, 0);
    void *tracee = _UPT_create(child);
    unw_cursor_t cursor, copy;
    unw_proc_info_t info;
    CHECK(unw_init_remote(&cursor, space, tracee) == 0);
    step_to(&cursor, "holder");
    copy = cursor;
    step_to(&copy, "main");
    step_to_end(&copy);
    CHECK(unw_get_proc_info_by_ip(space, (unw_word_t)holder + 1, &info, tracee) == 0 && info.start_ip == (unw_word_t)holder);

    CHECK(reg(&cursor, SAVED) == 5 && unw_set_reg(&cursor, SAVED, 42) == 0 && unw_resume(&cursor) == 0);
    CHECK(waitpid(child, &status, 0) == child && WIFEXITED(status) && WEXITSTATUS(status) == 42);
    _UPT_destroy(tracee);
    unw_destroy_addr_space(space);
}

static void resume_pusher(int lands) {
    int status;
    pid_t child = fork();
    if (child == 0)
        _exit(ptrace(PTRACE_TRACEME, 0, 0, 0) || pusher(stop) != (lands ? 1000 : 16));
    CHECK(waitpid(child, &status, 0) == child && WIFSTOPPED(status));

    unw_addr_space_t space = unw_create_addr_space(&_UPT_accessors, 0);
    void *tracee = _UPT_create(child);
    unw_cursor_t cursor;
    CHECK(unw_init_remote(&cursor, space, tracee) == 0);
    step_to(&cursor, "pusher");
    CHECK(!lands || unw_set_reg(&cursor, UNW_REG_IP, (unw_word_t)pusher_pad) == 0);
    CHECK(unw_resume(&cursor) == 0 && waitpid(child, &status, 0) == child && status == 0);
    _UPT_destroy(tracee);
    unw_destroy_addr_space(space);
}

/* The child loads each library in turn at the same place, and nobody walks it. */
static void name_replaced_library(void) {
    static void *volatile function;
    const char *libraries[] = {"./first.so", "./other.so"}, *names[] = {"first", "other"};
    pid_t child = fork();
    for (int n = 0; child == 0; n++) {
        void *library = dlopen(libraries[n], RTLD_NOW);
        function = dlsym(library, names[n]);
        ptrace(PTRACE_TRACEME, 0, 0, 0);
        raise(SIGSTOP);
        dlclose(library);
    }
    unw_addr_space_t space = unw_create_addr_space(&_UPT_accessors, 0);
    void *tracee = _UPT_create(child);
    unw_set_caching_policy(space, UNW_CACHE_GLOBAL);
    unw_word_t addresses[2], offset;
    for (int n = 0; n < 2; n++) {
        char name[16];
        CHECK((n == 0 || ptrace(PTRACE_CONT, child, 0, 0) == 0) && waitpid(child, 0, 0) == child);
        addresses[n] = ptrace(PTRACE_PEEKDATA, child, &function, 0);
        unw_flush_cache(space, 0, 0);
        CHECK(_UPT_get_proc_name(space, addresses[n], name, sizeof name, &offset, tracee) == 0 && !strcmp(name, names[n]));
    }
    CHECK(addresses[0] == addresses[1] && kill(child, SIGKILL) == 0);
}

static void walk_core(const char *path, const char *program, const char *library) {
    struct UCD_info *core = _UCD_create(path);
    unw_addr_space_t space = unw_create_addr_space(&_UCD_accessors, 0);
    unw_cursor_t cursor;
    CHECK(core && !_UCD_create(program) && _UCD_add_backing_file_at_vaddr(core, 0, program) == 0);
    CHECK(_UCD_add_backing_file_at_segment(core, 0, "/no such file") < 0);
    CHECK(!library || _UCD_add_backing_file_at_segment(core, 0, library) == 0);
    _UCD_select_thread(core, 0);
    CHECK(_UCD_get_num_threads(core) == 1 && _UCD_get_cursig(core) == SIGABRT && _UCD_get_pid(core) > 0);
    CHECK(unw_init_remote(&cursor, space, core) == 0);
    if (library)
        step_to(&cursor, "first");
    step_to(&cursor, "holder");
    unw_word_t code;
    CHECK(_UCD_access_mem(space, reg(&cursor, UNW_REG_IP), &code, 0, core) == 0);
    CHECK(reg(&cursor, SAVED) == 9 && unw_set_reg(&cursor, SAVED, 1) < 0);
    step_to_end(&cursor);
    _UCD_destroy(core);
}

int main(int count, char **arguments) {
    if (count == 1)
        walk_child(), resume_pusher(0), resume_pusher(1), name_replaced_library();
    else if (!strcmp(arguments[1], "crash"))
        holder(count > 2 ? dlsym(dlopen(arguments[2], RTLD_NOW), "first") : abort, 9);
    else
        walk_core(arguments[1], arguments[0], arguments[2]);
    KEEP(count);
}
