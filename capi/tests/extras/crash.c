/* Crashes with the setting that the argument names. `run` judges what comes out. */

#include "../check.h"
#include <assert.h>
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <setjmp.h>
#include <sys/mman.h>
#include <unwind-cursor.h>

/* How long other threads have to answer. Where their frames matter, it is more than any load needs. */
#ifndef PATIENCE_MS
#define PATIENCE_MS 50
#endif

typedef unwind_cursor_crash_settings settings_t;

static pthread_barrier_t ready;
static sigjmp_buf recovery;

FRAME static void fault(void) {
    volatile int *volatile nowhere = NULL;
    *nowhere = 1;
}

FRAME static void *bystander(void *is_deaf) {
    sigset_t all;
    sigfillset(&all);
    if (is_deaf) pthread_sigmask(SIG_BLOCK, &all, NULL);
    pthread_barrier_wait(&ready);
    for (;;) pause();
    return NULL;
}

static void start_bystander(int is_deaf) {
    pthread_t thread;
    pthread_barrier_init(&ready, NULL, 2);
    CHECK(pthread_create(&thread, NULL, bystander, is_deaf ? &ready : NULL) == 0);
    pthread_barrier_wait(&ready);
}

static void write_line(const char *line, size_t length, void *descriptor) {
    CHECK(line[length - 1] == '\n' && write(*(int *)descriptor, line, length) == (ssize_t)length);
}

static void get_stuck(const char *line, size_t length, void *data) {
    for (;;) pause();
}

static void recover(int signal) {
    siglongjmp(recovery, 1);
}

static void refuses(const settings_t *settings, int code, const char *cause) {
    unwind_cursor_error error;
    CHECK(unwind_cursor_install_crash_handler_with(settings, NULL) == code);
    CHECK(unwind_cursor_install_crash_handler_with(settings, &error) == code);
    CHECK(strstr(error.message, cause));
}
#define REFUSES(code, cause, ...) refuses(&(settings_t){sizeof(settings_t), __VA_ARGS__}, code, cause)

static void errors(void) {
    _Static_assert(sizeof(settings_t) == 72 && sizeof(unwind_cursor_error) == 256, "as in Rust");
    REFUSES(EBADF, "descriptor -1", .descriptor = -1);
    REFUSES(EBADF, "descriptor 999", .descriptor = 999);
    REFUSES(EINVAL, "both", .descriptor = 1, .callback = write_line);
    REFUSES(EINVAL, "signal 9 ", .also_on = (int[]){SIGTERM, SIGKILL, 0});
    REFUSES(EINVAL, "signal 11 ", .dump_on = SIGSEGV);
    REFUSES(EINVAL, "signal -1 ", .dump_on = -1);
    REFUSES(EINVAL, "earlier_handlers", .earlier_handlers = 3);
    REFUSES(EINVAL, "reserved", .reserved = 1);
    REFUSES(ENOENT, "no-such-program", .symbolizer = (const char *[]){"no-such-program", NULL});
    char too_long[400] = "";
    memset(too_long, 'x', sizeof too_long - 1);
    REFUSES(ENOENT, "xxx", .symbolizer = (const char *[]){too_long, NULL});
    refuses(&(settings_t){.dump_on = SIGUSR1}, EINVAL, "`size` is 0");
    refuses(&(settings_t){.size = 8}, EINVAL, "`size` is 8");
    CHECK(unwind_cursor_install_crash_handler(-1) == EBADF);

    struct { settings_t known; long unknown; } newer = {{sizeof newer}, 1};
    refuses(&newer.known, E2BIG, "newer");
    newer.unknown = 0;
    unwind_cursor_error error = {"stale"};
    CHECK(unwind_cursor_install_crash_handler_with(&newer.known, &error) == 0 && !*error.message);
    refuses(NULL, EEXIST, "already");
    refuses(&(settings_t){0}, EEXIST, "already");
}

int main(int count, char **arguments) {
#define IS(name) !strcmp(arguments[1], name)
    static int output = STDOUT_FILENO;
    settings_t settings = {sizeof settings};
    if (IS("errors")) return errors(), 0;
    if (IS("descriptor")) settings.descriptor = open("report", O_WRONLY | O_CREAT | O_TRUNC, 0600);
    if (IS("callback")) settings.callback = write_line, settings.callback_data = &output;
    if (IS("watchdog")) settings.callback = get_stuck, settings.watchdog_ms = 1000;
    if (IS("alone")) settings.only_crashed_thread = 1;
    if (IS("dump")) settings.dump_on = SIGUSR1;
    if (IS("first")) settings.earlier_handlers = UNWIND_CURSOR_EARLIER_HANDLERS_FIRST;
    if (IS("last")) settings.earlier_handlers = UNWIND_CURSOR_EARLIER_HANDLERS_LAST;
    const int more[] = {SIGHUP, SIGTERM, 0};
    const char *marks[] = {"sed", "s/^/piped: /", NULL}, *hangs[] = {"sleep", "1000", NULL};
    if (IS("term")) settings.also_on = more;
    if (IS("symbolizer")) settings.symbolizer = marks;
    if (IS("slow-symbolizer")) settings.symbolizer = hangs, settings.symbolizer_timeout_ms = 50;
    settings.thread_timeout_ms = IS("deaf") ? 10 : PATIENCE_MS;
    if (!settings.watchdog_ms) settings.watchdog_ms = UNWIND_CURSOR_NEVER;

    int is_recovered = IS("first") || IS("last") || IS("auto");
    if (is_recovered) signal(SIGSEGV, recover);
    CHECK(unwind_cursor_install_crash_handler_with(&settings, NULL) == 0);
    if (settings.descriptor) close(settings.descriptor);
    start_bystander(IS("deaf"));

    if (is_recovered) {
        /* By default, a barrier goes to the earlier handler first, and a null pointer does not. */
        volatile char *barrier = mmap(NULL, 1, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        if (!sigsetjmp(recovery, 1)) IS("first") ? fault() : (void)(*barrier = 1);
        return 0;
    }
    if (IS("dump")) return raise(SIGUSR1);
    if (IS("term")) raise(SIGTERM);
    if (IS("assert")) assert(count == 42);
    if (IS("double-free")) {
        void *volatile block = malloc(24);
        free(block);
        free(block);
    }
    fault();
    return 0;
}
