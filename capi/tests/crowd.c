/* For strace to follow: 200 threads, each of which makes one call of getsid while all are alive. */

#include <pthread.h>
#include <semaphore.h>
#include <unistd.h>

static sem_t arrived;

static void *member(void *unused) {
    getsid(0);
    sem_post(&arrived);
    pause();
    return NULL;
}

int main(void) {
    sem_init(&arrived, 0, 0);
    for (int n = 0; n < 200; n++) {
        pthread_t thread;
        if (pthread_create(&thread, NULL, member, NULL) || sem_wait(&arrived))
            return 1;
    }
}
