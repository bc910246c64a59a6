/* Accessors for a core file of this architecture. Nothing here is signal-safe. */
#ifndef LIBUNWIND_COREDUMP_H
#define LIBUNWIND_COREDUMP_H

#include <libunwind.h>
#include <sys/types.h>

#ifdef __cplusplus
extern "C" {
#endif

/* The result is the last argument for unw_init_remote, and for each accessor. It is null if the
   file is not a usable core. */
struct UCD_info;
struct UCD_info *_UCD_create(const char *path);
void _UCD_destroy(struct UCD_info *);

/* Thread 0 is the one that crashed, and is selected at first. The ID is the selected thread's. */
int _UCD_get_num_threads(struct UCD_info *);
void _UCD_select_thread(struct UCD_info *, int number);
pid_t _UCD_get_pid(struct UCD_info *);
int _UCD_get_cursig(struct UCD_info *);

/* Needed only for a file that has moved. It is matched by its build ID, or where the core has
   none, by the address or else by its name. Negative if it is unreadable or matches nothing. */
int _UCD_add_backing_file_at_segment(struct UCD_info *, int segment, const char *path);
int _UCD_add_backing_file_at_vaddr(struct UCD_info *, unsigned long address, const char *path);

int _UCD_find_proc_info(unw_addr_space_t, unw_word_t, unw_proc_info_t *, int, void *);
void _UCD_put_unwind_info(unw_addr_space_t, unw_proc_info_t *, void *);
int _UCD_get_dyn_info_list_addr(unw_addr_space_t, unw_word_t *, void *);
int _UCD_access_mem(unw_addr_space_t, unw_word_t, unw_word_t *, int, void *);
int _UCD_access_reg(unw_addr_space_t, unw_regnum_t, unw_word_t *, int, void *);
int _UCD_access_fpreg(unw_addr_space_t, unw_regnum_t, unw_fpreg_t *, int, void *);
int _UCD_resume(unw_addr_space_t, unw_cursor_t *, void *);
int _UCD_get_proc_name(unw_addr_space_t, unw_word_t, char *, size_t, unw_word_t *, void *);
int _UCD_get_elf_filename(unw_addr_space_t, unw_word_t, char *, size_t, unw_word_t *, void *);
extern unw_accessors_t _UCD_accessors;

#ifdef __cplusplus
}
#endif

#endif
