/* Local cursors. */

#include "check.h"

#include "../../tests/fixtures/pusher.c"

#include <dlfcn.h>
#include <execinfo.h>

#define START(cursor) \
    unw_context_t context; \
    unw_cursor_t cursor; \
    CHECK(unw_getcontext(&context) == 0 && unw_init_local(&cursor, &context) == 0)

static int keep_state(void *token, void *state, size_t size, unw_word_t start, unw_word_t end) {
    unw_cursor_t *cursor = token;
    unw_word_t ip = reg(cursor, UNW_REG_IP);
    return start < ip && ip <= end && size > 0 ? unw_apply_reg_state(cursor, state) : 0;
}

FRAME static void walks_and_describes(void) {
    START(cursor);
    void *ips[64];
    int count = unw_backtrace(ips, 64);
    CHECK(count > 3 && (unw_word_t)ips[1] == RETURN_ADDRESS && unw_backtrace(ips, 1) == 1);
    CHECK(unw_backtrace(ips, 0) == 0 && is_named(&cursor, "walks_and_describes"));

    unw_cursor_t copy = cursor;
    for (int n = 1; n < count; n++)
        CHECK(unw_step(&copy) > 0 && reg(&copy, UNW_REG_IP) == (unw_word_t)ips[n]);
    CHECK(unw_step(&copy) == 0 && reg(&copy, UNW_REG_IP) == 0 && unw_step(&copy) == 0 && unw_step(&cursor) > 0);
    CHECK(reg(&cursor, UNW_REG_SP) == (unw_word_t)__builtin_dwarf_cfa() && reg(&cursor, SAVED) == 77);

    char name[4];
    unw_word_t offset, value;
    unw_proc_info_t info, by_ip;
    CHECK(unw_get_proc_name(&cursor, name, sizeof name, &offset) == -UNW_ENOMEM && !strcmp(name, "hol"));
    CHECK((unw_word_t)holder + offset == RETURN_ADDRESS);
    CHECK(unw_get_proc_info(&cursor, &info) == 0 && info.start_ip == (unw_word_t)holder);
    CHECK(unw_get_proc_info_by_ip(unw_local_addr_space, RETURN_ADDRESS, &by_ip, 0) == 0);
    CHECK(by_ip.end_ip == info.end_ip && info.end_ip > RETURN_ADDRESS && info.lsda == 0);
    CHECK(unw_get_proc_info_by_ip(unw_local_addr_space, 16, &by_ip, 0) == -UNW_ENOINFO);
    CHECK(unw_get_reg(&cursor, SCRATCH, &value) == -UNW_EBADREG && unw_get_reg(&cursor, -1, &value) == -UNW_EBADREG);
    CHECK(unw_set_reg(&cursor, UNW_REG_SP, 0) == -UNW_EREADONLYREG && !unw_is_signal_frame(&cursor));
    CHECK(unw_reg_states_iterate(&cursor, keep_state, &cursor) > 0 && is_named(&cursor, "main"));
}

FRAME static void write_through(void) {
    __asm__ volatile("" : : : SAVED_NAME);
    START(cursor);
    unw_save_loc_t location;
    CHECK(unw_get_save_loc(&cursor, SAVED, &location) == 0);
    CHECK(location.type == UNW_SLT_REG && location.u.regnum == SAVED);
    step_to(&cursor, "holder");
    CHECK(unw_get_save_loc(&cursor, SAVED, &location) == 0 && location.type == UNW_SLT_MEMORY);
    CHECK(*(unw_word_t *)location.u.addr == 1 && unw_set_reg(&cursor, SAVED, 2) == 0);
}

FRAME static void resume_holder(void) {
    START(cursor);
    step_to(&cursor, "holder");
    CHECK(unw_set_reg(&cursor, SAVED, 3) == 0);
    CHECK(!unw_resume(&cursor) && !"it returns");
}

static int lands;

FRAME static void resume_pusher(void) {
    START(cursor);
    step_to(&cursor, "pusher");
    CHECK(!lands || unw_set_reg(&cursor, UNW_REG_IP, (unw_word_t)pusher_pad) == 0);
    CHECK(!unw_resume(&cursor) && !"it returns");
}

FRAME static void handler(int number, siginfo_t *info, void *interrupted) {
    START(cursor);
    unw_cursor_t direct;
    CHECK(unw_init_local2(&direct, interrupted, UNW_INIT_SIGNAL_FRAME) == 0 && unw_step(&cursor) > 0);
    int is_trampoline_flagged = unw_is_signal_frame(&cursor) > 0;
    CHECK(unw_step(&cursor) > 0 && reg(&cursor, UNW_REG_IP) == reg(&direct, UNW_REG_IP));
    CHECK(reg(&cursor, SCRATCH) == reg(&direct, SCRATCH));
#ifdef __x86_64__
    CHECK(!is_trampoline_flagged && unw_is_signal_frame(&cursor) > 0);
#else
    CHECK(is_trampoline_flagged && !unw_is_signal_frame(&cursor));
#endif
    CHECK(unw_init_local2(&direct, interrupted, 2) == -UNW_EINVAL);
    resume_holder();
}

FRAME static void raise_signal(void) {
    raise(SIGUSR1);
    CHECK(!"the handler returns");
}

#ifdef __aarch64__
FRAME static void change_d8(void) {
    __asm__ volatile("fmov d8, xzr" : : : "d8");
    START(cursor);
    union { unw_fpreg_t whole; double lower; } value;
    CHECK(unw_step(&cursor) > 0 && unw_get_fpreg(&cursor, UNW_AARCH64_V8, &value.whole) == 0 && value.lower == 1.5);
    value.lower = 2.5;
    CHECK(unw_set_fpreg(&cursor, UNW_AARCH64_V8, value.whole) == 0);
}

FRAME static void floating_point(void) {
    register double held __asm__("d8") = 1.5;
    __asm__ volatile("" : "+w"(held));
    change_d8();
    __asm__ volatile("" : "+w"(held));
    CHECK(held == 2.5 && unw_is_fpreg(UNW_AARCH64_V8) && !strcmp(unw_regname(UNW_AARCH64_V8), "v8"));
}
#else
static void floating_point(void) {
    START(cursor);
    unw_fpreg_t value;
    CHECK(unw_get_fpreg(&cursor, 17, &value) == -UNW_EBADREG && unw_set_fpreg(&cursor, 17, 1) == -UNW_EBADREG);
}
#endif

/* It has no unwind table. */
void bare(void);
__asm__(".pushsection .text.bare, \"ax\"\n .globl bare\n .balign 8\n nop\n .balign 8\n bare: nop\n .popsection");

static void describes_code_without_tables(void) {
    START(cursor);
    unw_proc_info_t info;
    CHECK(unw_set_reg(&cursor, UNW_REG_IP, (unw_word_t)bare) == 0 && unw_get_proc_info(&cursor, &info) == 0);
    CHECK(info.start_ip == (unw_word_t)bare && info.end_ip == info.start_ip + 1 && !info.lsda && !info.handler);
}

int main(void) {
    void *ip;
    Dl_info definer;
    CHECK(dladdr(dlsym(RTLD_DEFAULT, "backtrace"), &definer) && strstr(definer.dli_fname, "libunwind.so"));
    CHECK(backtrace(&ip, 1) == 1);
    describes_code_without_tables();
    holder(walks_and_describes, 77);
    CHECK(holder(write_through, 1) == 2 && holder(resume_holder, 1) == 3);
    CHECK(pusher(resume_pusher) == 16);
    lands = 1;
    CHECK(pusher(resume_pusher) == 1000);

    struct sigaction action = {.sa_sigaction = handler, .sa_flags = SA_SIGINFO};
    sigaction(SIGUSR1, &action, 0);
    /* The second time shows that resuming has unblocked the signal. */
    CHECK(holder(raise_signal, 1) == 3 && holder(raise_signal, 1) == 3);

    floating_point();
    CHECK(!strcasecmp(unw_regname(SAVED), SAVED_NAME) && !strcmp(unw_regname(999), "???") && !unw_is_fpreg(SAVED));
    CHECK(strcmp(unw_strerror(-UNW_ENOINFO), unw_strerror(-UNW_EBADREG)) && unw_strerror(-99));
    CHECK(unw_set_caching_policy(unw_local_addr_space, UNW_CACHE_PER_THREAD) == 0);
    CHECK(unw_set_cache_size(unw_local_addr_space, 1024, 0) == 0);
    unw_flush_cache(unw_local_addr_space, 0, 0);
}
