/* `traced` walks a child with libunwind-ptrace, `traced crash` aborts, and `traced CORE` walks that. */

#include "check.h"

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

static void walk_core(const char *path, const char *program) {
    struct UCD_info *core = _UCD_create(path);
    unw_addr_space_t space = unw_create_addr_space(&_UCD_accessors, 0);
    unw_cursor_t cursor;
    CHECK(core && !_UCD_create(program) && _UCD_add_backing_file_at_vaddr(core, 0, program) == 0);
    CHECK(_UCD_add_backing_file_at_segment(core, 0, "/no such file") < 0);
    _UCD_select_thread(core, 0);
    CHECK(_UCD_get_num_threads(core) == 1 && _UCD_get_cursig(core) == SIGABRT && _UCD_get_pid(core) > 0);
    CHECK(unw_init_remote(&cursor, space, core) == 0);
    step_to(&cursor, "holder");
    CHECK(reg(&cursor, SAVED) == 9 && unw_set_reg(&cursor, SAVED, 1) < 0);
    step_to_end(&cursor);
    _UCD_destroy(core);
}

int main(int count, char **arguments) {
    if (count == 1)
        walk_child();
    else if (!strcmp(arguments[1], "crash"))
        holder(abort, 9);
    else
        walk_core(arguments[1], arguments[0]);
    KEEP(count);
}
