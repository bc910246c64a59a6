/* Accessors for a thread that the caller has stopped with ptrace. Nothing here is signal-safe. */
#ifndef LIBUNWIND_PTRACE_H
#define LIBUNWIND_PTRACE_H

#include <libunwind.h>
#include <sys/types.h>

#ifdef __cplusplus
extern "C" {
#endif

/* The result is the last argument for unw_init_remote, and for each accessor. */
void *_UPT_create(pid_t thread);
void _UPT_destroy(void *);

int _UPT_find_proc_info(unw_addr_space_t, unw_word_t, unw_proc_info_t *, int, void *);
void _UPT_put_unwind_info(unw_addr_space_t, unw_proc_info_t *, void *);
int _UPT_get_dyn_info_list_addr(unw_addr_space_t, unw_word_t *, void *);
int _UPT_access_mem(unw_addr_space_t, unw_word_t, unw_word_t *, int, void *);
int _UPT_access_reg(unw_addr_space_t, unw_regnum_t, unw_word_t *, int, void *);
int _UPT_access_fpreg(unw_addr_space_t, unw_regnum_t, unw_fpreg_t *, int, void *);
int _UPT_resume(unw_addr_space_t, unw_cursor_t *, void *);
int _UPT_get_proc_name(unw_addr_space_t, unw_word_t, char *, size_t, unw_word_t *, void *);
int _UPT_get_elf_filename(unw_addr_space_t, unw_word_t, char *, size_t, unw_word_t *, void *);
extern unw_accessors_t _UPT_accessors;

#ifdef __cplusplus
}
#endif

#endif
