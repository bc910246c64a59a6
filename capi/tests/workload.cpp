/* What libunwind's clients watch: `workload write|spin|allocate|crash ROUNDS`. Each round goes down
   a stack of about 40 frames. First it throws an exception through one. */

#include <alloca.h>
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string>
#include <unistd.h>

#define KEEP(value) __asm__ volatile("" : : "r"(value) : "memory")
#define FRAME extern "C" __attribute__((noipa))

static std::string mode;

FRAME void work() {
    if (mode == "write") {
        KEEP(write(1, "", 0));
    } else if (mode == "allocate") {
        void *block = malloc(100);
        KEEP(block);
        free(block);
    } else if (mode == "crash") {
        KEEP(*(volatile int *)16);
    } else {
        for (int n = 0; n < 1000000; n++)
            KEEP(n);
    }
}

FRAME int compare(const void *, const void *) {
    work();
    return 0;
}

FRAME void descend(int levels, bool should_throw) {
    int pair[2] = {};
    if (levels % 8 == 1)
        KEEP(alloca(levels));
    if (levels > 0)
        descend(levels - 1, should_throw);
    else if (should_throw)
        throw 17;
    else
        qsort(pair, 2, sizeof(int), compare);
    KEEP(pair);
}

int main(int, char **arguments) {
    mode = arguments[1];
    if (void *install = dlsym(RTLD_DEFAULT, "_ZN6google27InstallFailureSignalHandlerEv"))
        ((void (*)())install)();
    try {
        descend(32, true);
    } catch (int) {
        puts("caught");
        fflush(stdout);
    }
    for (long left = atol(arguments[2]); left > 0; left--)
        descend(32, false);
}
