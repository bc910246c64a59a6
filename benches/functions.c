/* 4,096 functions that call each other along a given path. They differ in the length of their
   code, the size of their frame and the registers that they save, and 1 in 32 uses alloca.
   Linking this object several times gives as many copies of them. */

#include <alloca.h>
#include <stdint.h>

/* `Step` in src/stack.rs. */
struct step {
    void (*function)(struct step *);
    void *return_address;
    void *frame;
};

#define MIX(n, salt) (((n) * 2654435761u + (salt) * 40503u) * 2246822519u >> 16)
#define KEEP(value) __asm__ volatile("" : : "r"(value) : "memory")
#define LIVE_ACROSS_CALL(n, k) long value##k = 0; if (MIX(n, 1) % 7 > k) __asm__ volatile("" : "=r"(value##k))

#ifdef FRAME_POINTERS
#define FRAME __builtin_frame_address(0)
#else
#define FRAME 0
#endif

#ifdef LOCALS
#define SIZE(n) LOCALS
#else
#define SIZE(n) (1 + MIX(n, 2) % 16 * 16)
#endif

#define FUNCTION(n)                                                                          \
    static void function_##n(struct step *step) {                                            \
        char locals[SIZE(n)];                                                                \
        LIVE_ACROSS_CALL(n, 0); LIVE_ACROSS_CALL(n, 1); LIVE_ACROSS_CALL(n, 2);              \
        LIVE_ACROSS_CALL(n, 3); LIVE_ACROSS_CALL(n, 4); LIVE_ACROSS_CALL(n, 5);              \
        KEEP(n % 32 == 0 ? alloca(16 + (uintptr_t)step % 64) : locals);                      \
        step->return_address = __builtin_return_address(0);                                  \
        step->frame = FRAME;                                                                 \
        if (__builtin_expect(step[1].function == 0, 0))                                      \
            __asm__ volatile(".skip %c0" : : "n"(4 + MIX(n, 3) % 128 * 4));                  \
        step[1].function(step + 1);                                                          \
        KEEP(value0); KEEP(value1); KEEP(value2); KEEP(value3); KEEP(value4); KEEP(value5);  \
    }
#define ADDRESS(n) function_##n,

#define TIMES_8(each, n) \
    each(n##0) each(n##1) each(n##2) each(n##3) each(n##4) each(n##5) each(n##6) each(n##7)
#define TIMES_64(each, n) \
    TIMES_8(each, n##0) TIMES_8(each, n##1) TIMES_8(each, n##2) TIMES_8(each, n##3) \
    TIMES_8(each, n##4) TIMES_8(each, n##5) TIMES_8(each, n##6) TIMES_8(each, n##7)
#define TIMES_512(each, n) \
    TIMES_64(each, n##0) TIMES_64(each, n##1) TIMES_64(each, n##2) TIMES_64(each, n##3) \
    TIMES_64(each, n##4) TIMES_64(each, n##5) TIMES_64(each, n##6) TIMES_64(each, n##7)
#define TIMES_4096(each) \
    TIMES_512(each, 00) TIMES_512(each, 01) TIMES_512(each, 02) TIMES_512(each, 03) \
    TIMES_512(each, 04) TIMES_512(each, 05) TIMES_512(each, 06) TIMES_512(each, 07)

TIMES_4096(FUNCTION)

typedef void function(struct step *);

/* The linker joins the copies' tables into one. */
__attribute__((section("function_table"), used, retain))
static function *table[] = {TIMES_4096(ADDRESS)};

__attribute__((visibility("hidden")))
extern function *__start_function_table[], *__stop_function_table[];

__attribute__((weak)) function **all_functions(long *count) {
    *count = __stop_function_table - __start_function_table;
    return __start_function_table;
}
