/* The crash handler among the program's own handlers and threads. The argument names a scene. */

#include "../check.h"

#include <fcntl.h>
#include <pthread.h>
#include <sys/mman.h>
#include <unwind-cursor.h>

static char *guarded;
static pthread_barrier_t start;

FRAME static void fault(void) { *(volatile char *)8 = 1; }

static void call_exit(int signal) { exit(3); }
static void do_nothing(int signal) {}
static void raise_again(int number) {
    signal(number, SIG_DFL);
    raise(number);
}

/* More than an alternate stack has. */
static void recover_in_large_frame(int signal) {
    volatile char locals[300000];
    for (int at = sizeof locals - 1; at >= 0; at -= 512) locals[at] = 1;
    CHECK(mprotect(guarded, 1, PROT_READ | PROT_WRITE) == 0);
}

static void interrupt_report(const char *line, size_t size, void *data) { raise(SIGALRM); }

static void *crash_with_the_others(void *unused) {
    sigset_t deaf;
    sigemptyset(&deaf);
    sigaddset(&deaf, SIGURG);
    pthread_sigmask(SIG_BLOCK, &deaf, 0);
    pthread_barrier_wait(&start);
    fault();
    return 0;
}

static void handle(int signal, void (*handler)(int), int flags) {
    CHECK(sigaction(signal, &(struct sigaction){.sa_handler = handler, .sa_flags = flags}, 0) == 0);
}

int main(int count, char **arguments) {
#define IS(scene) (!strcmp(arguments[1], scene))
    unwind_cursor_crash_settings settings = {sizeof settings};
    guarded = mmap(0, 1, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (IS("exit")) handle(SIGSEGV, call_exit, SA_ONSTACK);
    if (IS("raise")) handle(SIGSEGV, raise_again, 0);
    if (IS("once")) handle(SIGSEGV, do_nothing, SA_RESETHAND);
    if (IS("large-frame")) handle(SIGSEGV, recover_in_large_frame, 0);
    if (IS("alarm")) handle(SIGALRM, call_exit, 0), settings.callback = interrupt_report;
    if (IS("crowd")) {
        int ends[2];
        CHECK(pipe2(ends, O_NONBLOCK) == 0);
        while (write(ends[1], "x", 1) > 0) {}
        CHECK(fcntl(ends[1], F_SETFL, 0) == 0);
        settings.descriptor = ends[1];
        settings.watchdog_ms = 1000;
    }
    CHECK(unwind_cursor_install_crash_handler_with(&settings, 0) == 0);

    if (IS("raise") || IS("large-frame")) return *(volatile char *)guarded = 0;
    if (IS("crowd")) {
        pthread_t thread;
        pthread_barrier_init(&start, 0, 64);
        for (int number = 0; number < 64; number++) CHECK(!pthread_create(&thread, 0, crash_with_the_others, 0));
        pthread_join(thread, 0);
    }
    fault();
}
