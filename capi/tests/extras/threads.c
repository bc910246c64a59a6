/* With -lunwind-threads, threads start and end as ever, and each has an alternate stack. */

#include "../check.h"
#include <errno.h>
#include <pthread.h>

static void *body(void *way) {
    stack_t alternate;
    CHECK(sigaltstack(NULL, &alternate) == 0 && !(alternate.ss_flags & SS_DISABLE));
    if (!strcmp(way, "exit")) pthread_exit(way);
    while (!strcmp(way, "cancel")) pause();
    return way;
}

int main(void) {
    char *ways[] = {"return", "exit", "cancel"};
    pthread_t thread;
    for (int way = 0; way < 3; way++) {
        void *result;
        CHECK(pthread_create(&thread, NULL, body, ways[way]) == 0);
        if (way == 2) pthread_cancel(thread);
        CHECK(pthread_join(thread, &result) == 0);
        CHECK(result == (way == 2 ? PTHREAD_CANCELED : ways[way]));
    }
    pthread_attr_t huge;
    pthread_attr_init(&huge);
    pthread_attr_setstacksize(&huge, 1ul << 60);
    CHECK(pthread_create(&thread, &huge, body, ways[0]) == EAGAIN);
}
