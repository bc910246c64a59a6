/* The profiler's settings and errors. It leaves a profile in each format for `run` to judge. */

#include "../check.h"
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <unwind-cursor.h>

typedef unwind_cursor_profiler_settings settings_t;
#define SETTINGS(...) (&(settings_t){sizeof(settings_t), __VA_ARGS__})

static unwind_cursor_error error;
static volatile int is_over;

FRAME static void spin(void) {
    for (long turn = 0; turn < 20000000; turn++) KEEP(turn);
}

FRAME static void *other_thread(void *unused) {
    while (!is_over) spin();
    return NULL;
}

static unwind_cursor_profiler *start(const settings_t *settings) {
    unwind_cursor_profiler *profiler;
    CHECK(unwind_cursor_profiler_start(settings, &profiler, &error) == 0 && !*error.message);
    return profiler;
}

static void refuses(const settings_t *settings, int code, const char *cause) {
    unwind_cursor_profiler *profiler = (void *)&error;
    CHECK(unwind_cursor_profiler_start(settings, &profiler, &error) == code);
    CHECK(!profiler && strstr(error.message, cause));
}

static unwind_cursor_profiler_statistics statistics(unwind_cursor_profiler *profiler) {
    unwind_cursor_profiler_statistics figures = {sizeof figures};
    CHECK(unwind_cursor_profiler_get_statistics(profiler, &figures, NULL) == 0);
    return figures;
}

static void save(unwind_cursor_profiler *profiler, int format, const char *name) {
    int file = open(name, O_WRONLY | O_CREAT | O_TRUNC, 0600);
    CHECK(unwind_cursor_profiler_write(profiler, format, file, &error) == 0 && close(file) == 0);
}

/* Works until the profile names `function`, however long that takes. A count of 1 may stand for
   less than a period, which a later profile can round away. */
FRAME static void work(unwind_cursor_profiler *profiler, void (*job)(void), const char *function) {
    for (int is_seen = 0; !is_seen;) {
        job();
        save(profiler, UNWIND_CURSOR_FORMAT_FOLDED, "so-far");
        FILE *file = fopen("so-far", "r");
        for (char line[4096]; fgets(line, sizeof line, file);)
            is_seen |= strstr(line, function) && atoi(strrchr(line, ' ')) > 1;
        fclose(file);
    }
}

FRAME static void nap(void) {
    for (int turn = 0; turn < 10; turn++) usleep(10000);
}

static void own_handler(int signal) {}

static void errors(void) {
    _Static_assert(sizeof(settings_t) == 48, "as in Rust");
    _Static_assert(sizeof(unwind_cursor_profiler_statistics) == 64, "as in Rust");
    refuses(SETTINGS(.hz = 20001), EINVAL, "rate");
    refuses(SETTINGS(.depth = 8193), EINVAL, "depth");
    refuses(SETTINGS(.capacity = 1 << 25), EINVAL, "capacity");
    refuses(SETTINGS(.clock = 2), EINVAL, "clock");
    refuses(SETTINGS(.signal = SIGSEGV), EINVAL, "signal 11 ");
    refuses(SETTINGS(.reserved = 1), EINVAL, "reserved");
    refuses(SETTINGS(.threads = (pid_t[]){0x7fffffff, 0}), ESRCH, "no thread 2147483647");
    refuses(&(settings_t){.hz = 1}, EINVAL, "`size` is 0");
    CHECK(unwind_cursor_profiler_start(NULL, NULL, NULL) == EINVAL);
    CHECK(unwind_cursor_profiler_write(NULL, 0, STDOUT_FILENO, NULL) == EINVAL);
    unwind_cursor_profiler_stop(NULL);
    unwind_cursor_profiler_free(NULL);

    signal(SIGPROF, own_handler);
    refuses(NULL, EBUSY, "already has a handler");
    unwind_cursor_profiler_free(start(SETTINGS(.signal = SIGUSR2)));
    unwind_cursor_profiler_free(start(SETTINGS(.replace_handler = 1)));
    CHECK(signal(SIGPROF, SIG_DFL) == own_handler);
}

static void formats(void) {
    unwind_cursor_profiler *profiler = start(&(settings_t){0});
    refuses(NULL, EEXIST, "already running");
    work(profiler, spin, ";work;spin ");
    unwind_cursor_profiler_stop(profiler);
    unwind_cursor_profiler_stop(profiler);
    unwind_cursor_profiler_free(start(NULL));
    save(profiler, UNWIND_CURSOR_FORMAT_FOLDED, "profile.folded");
    save(profiler, UNWIND_CURSOR_FORMAT_FLAME_GRAPH, "profile.svg");
    save(profiler, UNWIND_CURSOR_FORMAT_PPROF, "profile.pb.gz");

    int full = open("/dev/full", O_WRONLY);
    for (int format = 0; format < 3; format++) {
        CHECK(unwind_cursor_profiler_write(profiler, format, full, &error) == ENOSPC);
        CHECK(strstr(error.message, "No space"));
    }
    CHECK(unwind_cursor_profiler_write(profiler, 3, full, NULL) == EINVAL);
    CHECK(unwind_cursor_profiler_write(profiler, 0, -1, NULL) == EBADF);

    struct { unwind_cursor_profiler_statistics known; long unknown, beyond; } newer = {{0}, 1, 1};
    CHECK(unwind_cursor_profiler_get_statistics(profiler, &newer.known, NULL) == EINVAL);
    newer.known.size = sizeof newer - sizeof newer.beyond;
    CHECK(unwind_cursor_profiler_get_statistics(profiler, &newer.known, NULL) == 0);
    CHECK(newer.known.samples && newer.known.sampled_ns && newer.known.elapsed_ns);
    CHECK(!newer.known.dropped && !newer.unknown && newer.beyond);
    unwind_cursor_profiler_free(profiler);
}

static void choices(void) {
    pthread_t thread;
    CHECK(pthread_create(&thread, NULL, other_thread, NULL) == 0);
    unwind_cursor_profiler *profiler = start(SETTINGS(.threads = (pid_t[]){gettid(), 0}));
    work(profiler, spin, ";work;spin ");
    save(profiler, UNWIND_CURSOR_FORMAT_FOLDED, "one-thread.folded");
    unwind_cursor_profiler_free(profiler);
    is_over = 1;
    pthread_join(thread, NULL);

    profiler = start(SETTINGS(.hz = 200, .depth = 2, .no_perf_events = 1));
    work(profiler, spin, "(cut short);work;spin ");
    CHECK(statistics(profiler).cut_short);
    unwind_cursor_profiler_free(profiler);

    profiler = start(SETTINGS(.clock = UNWIND_CURSOR_CLOCK_WALL));
    work(profiler, nap, ";work;nap;");
    unwind_cursor_profiler_free(profiler);
}

int main(void) {
    errors();
    formats();
    choices();
}
