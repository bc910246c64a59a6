#include "native.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>
#include <unwind-cursor.h>

static unwind_cursor_profiler *profiler;
static unwind_cursor_error error;

static void check(int status) {
    if (status != 0) {
        fprintf(stderr, "%s\n", error.message);
        _exit(99);
    }
}

void install_crash_handler(void) {
    check(unwind_cursor_install_crash_handler_with(NULL, &error));
}

/* This runs before Go's runtime starts, which then passes on the faults that are not its own. */
__attribute__((constructor)) static void install_early(void) {
    if (getenv("INSTALL_EARLY")) install_crash_handler();
}

void start_profiler(int replaces_handler) {
    unwind_cursor_profiler_settings settings = {sizeof settings};
    settings.hz = 1000;
    settings.replace_handler = replaces_handler;
    check(unwind_cursor_profiler_start(&settings, &profiler, &error));
}

int has_samples(void) {
    unwind_cursor_profiler_statistics statistics = {sizeof statistics};
    check(unwind_cursor_profiler_get_statistics(profiler, &statistics, &error));
    return statistics.samples >= 100;
}

void stop_profiler(void) {
    int file = open("profile.folded", O_WRONLY | O_CREAT | O_TRUNC, 0600);
    unwind_cursor_profiler_stop(profiler);
    check(unwind_cursor_profiler_write(profiler, UNWIND_CURSOR_FORMAT_FOLDED, file, &error));
    unwind_cursor_profiler_free(profiler);
    close(file);
}

long native_work(long seed) {
    unsigned long value = seed;
    for (int turn = 0; turn < 1000000; turn++) value = value * 31 + (value >> 7) + turn;
    return value;
}

void native_crash(void) {
    volatile int *volatile nowhere = NULL;
    *nowhere = 1;
}
