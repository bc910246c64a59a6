/* The object behind -lunwind-threads, which gives every thread an alternate stack for signals.
   It becomes part of the program, since a shared library that nothing calls falls to --as-needed. */

#define _GNU_SOURCE
#include <dlfcn.h>
#include <pthread.h>
#include <threads.h>
#include <unwind-cursor.h>

int _UC_create_thread(void *next, pthread_t *thread, const pthread_attr_t *attributes,
                      void *(*start)(void *), void *argument);

/* A static program has no next definition to look up. There glibc's goes by this name too, and
   thrd_create, which calls it, draws it out of the archive. */
extern __typeof__(pthread_create) __pthread_create_2_1 __attribute__((weak));
__attribute__((used)) static __typeof__(thrd_create) *const draws_it_in = thrd_create;

/* Weak, so that the flag may be given twice. Not signal-safe. */
__attribute__((weak)) int pthread_create(pthread_t *thread, const pthread_attr_t *attributes,
                                         void *(*start)(void *), void *argument) {
    static void *cached;
    void *next = __atomic_load_n(&cached, __ATOMIC_RELAXED);
    if (!next) {
        /* RTLD_NEXT starts after its caller. From libunwind.so.8 it would skip a sanitizer's
           pthread_create and any that is preloaded. */
        next = __pthread_create_2_1 ? (void *)__pthread_create_2_1 : dlsym(RTLD_NEXT, "pthread_create");
        __atomic_store_n(&cached, next, __ATOMIC_RELAXED);
    }
    return _UC_create_thread(next, thread, attributes, start, argument);
}

/* The main thread need not be the one that installs the handler. Not signal-safe. */
__attribute__((constructor)) static void prepare_main_thread(void) {
    unwind_cursor_install_alternate_stack();
}
