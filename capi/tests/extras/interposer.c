/* Another stand-in for pthread_create, as a sanitizer has. Ours must pass each call on to it. */

#define _GNU_SOURCE
#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>

int pthread_create(pthread_t *thread, const pthread_attr_t *attributes, void *(*start)(void *),
                   void *argument) {
    __typeof__(pthread_create) *next = dlsym(RTLD_NEXT, "pthread_create");
    puts("interposed");
    return next(thread, attributes, start, argument);
}
