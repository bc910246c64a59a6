/* Remote cursors with a client's own accessors, which here lead back to this process. */

#include "check.h"

#include <link.h>
#include <sys/mman.h>

int UNW_OBJ(dwarf_search_unwind_table)(unw_addr_space_t, unw_word_t, unw_dyn_info_t *, unw_proc_info_t *, int, void *);
void __gcc_personality_v0(void);

static int searches, releases;
static unw_word_t forbidden;

/* As perf does it. */
static int find_proc_info(unw_addr_space_t space, unw_word_t ip, unw_proc_info_t *info, int need, void *arg) {
    struct dl_find_object found;
    if (ip == forbidden)
        return -UNW_ESTOPUNWIND;
    if (_dl_find_object((void *)ip, &found))
        return -UNW_ENOINFO;
    unw_word_t header = (unw_word_t)found.dlfo_eh_frame;
    unw_dyn_info_t table = {
        .start_ip = (unw_word_t)found.dlfo_map_start,
        .end_ip = (unw_word_t)found.dlfo_map_end,
        .format = UNW_INFO_FORMAT_REMOTE_TABLE,
        .u.rti = {.segbase = header, .table_data = header + 12, .table_len = *(uint32_t *)(header + 8)},
    };
    searches++;
    return UNW_OBJ(dwarf_search_unwind_table)(space, ip, &table, info, need, arg);
}

static void put_unwind_info(unw_addr_space_t space, unw_proc_info_t *info, void *arg) {
    releases++;
}

static unw_addr_space_t space;

static void compare_walks(unw_context_t *context) {
    unw_cursor_t local, remote;
    CHECK(unw_init_local(&local, context) == 0 && unw_init_remote(&remote, space, context) == 0);
    for (int status = 1; status > 0;) {
        unw_proc_info_t ours, theirs;
        CHECK(reg(&local, UNW_REG_IP) == reg(&remote, UNW_REG_IP) && reg(&local, SAVED) == reg(&remote, SAVED));
        CHECK(unw_get_proc_info(&local, &ours) == 0 && unw_get_proc_info(&remote, &theirs) == 0);
        CHECK(ours.start_ip == theirs.start_ip && ours.lsda == theirs.lsda && ours.handler == theirs.handler);
        CHECK(unw_step(&remote) == (status = unw_step(&local)) && status >= 0);
    }
}

static void clean_up(int *value) {
    KEEP(value);
}

FRAME static void walk_remotely(void) {
    /* This gives the function a personality. */
    __attribute__((cleanup(clean_up))) int value = 0;
    __asm__ volatile("" : : : SAVED_NAME);
    unw_context_t context;
    unw_cursor_t cursor;
    unw_proc_info_t info;
    CHECK(unw_getcontext(&context) == 0);
    compare_walks(&context);
    int uncached = searches;
    compare_walks(&context);
    CHECK(searches == 2 * uncached && releases == searches);

    unw_set_caching_policy(space, UNW_CACHE_GLOBAL);
    compare_walks(&context);
    compare_walks(&context);
    CHECK(searches == 3 * uncached);

    CHECK(unw_init_remote(&cursor, space, &context) == 0 && is_named(&cursor, "walk_remotely"));
    CHECK(unw_get_proc_info(&cursor, &info) == 0 && info.handler == (unw_word_t)__gcc_personality_v0);
    CHECK(unw_step(&cursor) > 0 && unw_set_reg(&cursor, SAVED, 6) == 0 && reg(&cursor, SAVED) == 6);
    forbidden = RETURN_ADDRESS - 1;
    unw_flush_cache(space, 0, 0);
    CHECK(unw_step(&cursor) == -UNW_ESTOPUNWIND);
    /* A failure is not cached. */
    forbidden = 0;
    CHECK(unw_init_remote(&cursor, space, &context) == 0);
    step_to_end(&cursor);
    CHECK(unw_init_remote(&cursor, unw_local_addr_space, &context) == 0 && is_named(&cursor, "walk_remotely"));
}

FRAME static void walk_with_local_accessors(void) {
    unw_context_t context;
    CHECK(unw_getcontext(&context) == 0);
    compare_walks(&context);
}

/* Code without a frame pointer that calls its argument, then a CIE, an FDE and a search table. */
extern const char generated[], generated_table[], generated_end[];
__asm__(
    ".section .rodata\n .globl generated, generated_table, generated_end\n .balign 8\n generated:\n"
#ifdef __x86_64__
    "push %rax\n call *%rdi\n pop %rax\n ret\n .set .Lsp, 7\n .set .Lra, 16\n .set .Lslot, 1\n"
#else
    "str x30, [sp, -16]!\n blr x0\n ldr x30, [sp], 16\n ret\n .set .Lsp, 31\n .set .Lra, 30\n .set .Lslot, 2\n"
#endif
    ".balign 16\n"
    "1: .long 2f - 1b - 4, 0\n .byte 1, 'z', 'R', 0, 1, 0x78, .Lra, 1, 0x1b\n .balign 4\n"
    "2: .long 3f - 2b - 4, 2b + 4 - 1b\n .long generated - .\n .long 16\n"
    ".byte 0, 0x0c, .Lsp, 16, 0x80 + .Lra, .Lslot\n .balign 8\n"
    "3: generated_table: .long 0, 2b - generated\n generated_end:\n .text");

FRAME static void walk_generated(void) {
    unw_context_t context;
    unw_cursor_t cursor;
    CHECK(unw_getcontext(&context) == 0 && unw_init_local(&cursor, &context) == 0);
    CHECK(unw_step(&cursor) > 0 && is_named(&cursor, "query_17"));
    CHECK(unw_step(&cursor) > 0 && is_named(&cursor, "register_code"));
    step_to_end(&cursor);
}

FRAME static void register_code(void) {
    char *code = mmap(0, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    memcpy(code, generated, generated_end - generated);
    __builtin___clear_cache(code, code + 16);
    unw_word_t start = (unw_word_t)code;
    unw_dyn_info_t info = {
        .start_ip = start,
        .end_ip = start + 16,
        .format = UNW_INFO_FORMAT_REMOTE_TABLE,
        .u.rti = {(unw_word_t)"query_17", start, 1, start + (generated_table - generated)},
    };
    unw_proc_info_t found;
    _U_dyn_register(&info);
    ((void (*)(void (*)(void)))code)(walk_generated);
    _U_dyn_cancel(&info);
    CHECK(unw_get_proc_info_by_ip(unw_local_addr_space, start, &found, 0) == -UNW_ENOINFO);
}

int main(void) {
    unw_accessors_t accessors = *unw_get_accessors(unw_local_addr_space);
    CHECK(!unw_create_addr_space(&accessors, __BIG_ENDIAN) && (space = unw_create_addr_space(&accessors, 0)));
    walk_with_local_accessors();
    unw_destroy_addr_space(space);

    accessors.find_proc_info = find_proc_info;
    accessors.put_unwind_info = put_unwind_info;
    space = unw_create_addr_space(&accessors, __LITTLE_ENDIAN);
    CHECK(unw_get_accessors(space)->find_proc_info == find_proc_info && holder(walk_remotely, 5) == 6);
    unw_destroy_addr_space(space);
    register_code();
}
