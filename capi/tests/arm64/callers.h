/* A shadow stack, for the tests of this directory. */

#include "../check.h"

enum { DEPTH = 24 };

/* Calls `innermost` under DEPTH frames, each of which notes its return address in `callers`. */
FRAME static void descend(unw_word_t *callers, int left, void (*innermost)(void)) {
    callers[left] = RETURN_ADDRESS;
    if (left) descend(callers, left - 1, innermost);
    else innermost();
    KEEP(0);
}

static inline int has_all_callers(const unw_word_t *ips, int count, const unw_word_t *callers) {
    return memmem(ips, count * sizeof *ips, callers, DEPTH * sizeof *ips) != 0;
}

static inline int cursor_finds_callers(unw_cursor_t *cursor, const unw_word_t *callers) {
    unw_word_t ips[64];
    int count = 0;
    while (count < 64 && unw_step(cursor) > 0) ips[count++] = reg(cursor, UNW_REG_IP);
    return has_all_callers(ips, count, callers);
}
