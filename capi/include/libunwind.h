/* libunwind's API, as unwind-cursor provides it: that of 1.6 with the functions that 1.8 adds.
 *
 * Unless a comment says otherwise, a function returns 0, or a negated unw_error_t. On a local
 * cursor every function is signal-safe, from the first call on. On a remote one none is.
 */
#ifndef LIBUNWIND_H
#define LIBUNWIND_H

#include <inttypes.h>
#include <stddef.h>
#include <ucontext.h>

#ifdef __cplusplus
extern "C" {
#endif

/* The layouts are those of this version. */
#define UNW_VERSION_MAJOR 1
#define UNW_VERSION_MINOR 6
#define UNW_VERSION_EXTRA 2
#define UNW_VERSION_CODE(major, minor) ((major) << 16 | (minor))
#define UNW_VERSION UNW_VERSION_CODE(UNW_VERSION_MAJOR, UNW_VERSION_MINOR)

typedef uint64_t unw_word_t;
typedef int64_t unw_sword_t;
typedef long double unw_fpreg_t;
typedef int unw_regnum_t;

#if defined __x86_64__
#include "libunwind-x86_64.h"
#elif defined __aarch64__
#include "libunwind-aarch64.h"
#else
#error "unwind-cursor supports x86-64 and aarch64"
#endif

/* With UNW_LOCAL_ONLY a program needs only -lunwind, and otherwise -lunwind-generic too. */
#define UNW_JOIN_(a, b, c, d) a##b##c##d
#define UNW_JOIN(a, b, c, d) UNW_JOIN_(a, b, c, d)
#define UNW_ARCH_OBJ(name) UNW_JOIN(_U, UNW_TARGET, _, name)
#ifdef UNW_LOCAL_ONLY
#define UNW_OBJ(name) UNW_JOIN(_UL, UNW_TARGET, _, name)
#else
#define UNW_OBJ(name) UNW_ARCH_OBJ(name)
#endif

typedef enum {
    UNW_ESUCCESS, UNW_EUNSPEC, UNW_ENOMEM, UNW_EBADREG, UNW_EREADONLYREG, UNW_ESTOPUNWIND,
    UNW_EINVALIDIP, UNW_EBADFRAME, UNW_EINVAL, UNW_EBADVERSION, UNW_ENOINFO
} unw_error_t;

typedef enum {
    UNW_REG_IP = UNW_TDEP_IP,
    UNW_REG_SP = UNW_TDEP_SP,
    UNW_REG_EH = UNW_TDEP_EH,
    UNW_REG_LAST = UNW_TDEP_LAST_REG
} unw_frame_regnum_t;
#define UNW_NUM_EH_REGS UNW_TDEP_NUM_EH_REGS

typedef enum { UNW_CACHE_NONE, UNW_CACHE_GLOBAL, UNW_CACHE_PER_THREAD } unw_caching_policy_t;
typedef enum { UNW_INIT_SIGNAL_FRAME = 1 } unw_init_local2_flags_t;

/* It may be copied, and needs no destruction. */
typedef struct unw_cursor {
    unw_word_t opaque[UNW_TDEP_CURSOR_LEN];
} unw_cursor_t;
typedef unw_tdep_context_t unw_context_t;
typedef struct unw_addr_space *unw_addr_space_t;

typedef struct unw_proc_info {
    unw_word_t start_ip, end_ip;
    unw_word_t lsda, handler; /* zero if there is none */
    unw_word_t gp, flags;     /* always zero */
    /* Private to the functions that a find_proc_info accessor calls. */
    int format, unwind_info_size;
    void *unwind_info;
    UNW_TDEP_EXTRA
} unw_proc_info_t;
#define UNW_PI_FLAG_FIRST_TDEP_BIT 16
#define UNW_PI_FLAG_DEBUG_FRAME 32

typedef enum unw_save_loc_type { UNW_SLT_NONE, UNW_SLT_MEMORY, UNW_SLT_REG } unw_save_loc_type_t;
typedef struct unw_save_loc {
    unw_save_loc_type_t type;
    union {
        unw_word_t addr;
        unw_regnum_t regnum;
    } u;
    UNW_TDEP_EXTRA
} unw_save_loc_t;

/* How a remote cursor reaches its target. `arg` is that of unw_init_remote. Any may be null. */
typedef struct unw_accessors {
    /* It must fill `info` by calling unw_get_proc_info_in_range, or another find_proc_info. */
    int (*find_proc_info)(unw_addr_space_t, unw_word_t ip, unw_proc_info_t *info,
                          int need_unwind_info, void *arg);
    void (*put_unwind_info)(unw_addr_space_t, unw_proc_info_t *, void *arg);
    /* Never called. */
    int (*get_dyn_info_list_addr)(unw_addr_space_t, unw_word_t *, void *arg);
    int (*access_mem)(unw_addr_space_t, unw_word_t address, unw_word_t *, int write, void *arg);
    int (*access_reg)(unw_addr_space_t, unw_regnum_t, unw_word_t *, int write, void *arg);
    int (*access_fpreg)(unw_addr_space_t, unw_regnum_t, unw_fpreg_t *, int write, void *arg);
    int (*resume)(unw_addr_space_t, unw_cursor_t *, void *arg);
    int (*get_proc_name)(unw_addr_space_t, unw_word_t address, char *name, size_t size,
                         unw_word_t *offset, void *arg);
} unw_accessors_t;

/* Starting */

/* Stores the caller's registers, and makes no system call. Signal-safe. */
#define unw_getcontext(context) unw_tdep_getcontext(context)
#define unw_tdep_getcontext UNW_ARCH_OBJ(getcontext)
int unw_tdep_getcontext(unw_context_t *);

/* The context must outlive the cursor. With UNW_INIT_SIGNAL_FRAME it is a handler's third argument. */
#define unw_init_local UNW_OBJ(init_local)
#define unw_init_local2 UNW_OBJ(init_local2)
#define unw_init_remote UNW_OBJ(init_remote)
int unw_init_local(unw_cursor_t *, unw_context_t *);
int unw_init_local2(unw_cursor_t *, unw_context_t *, int flags);
int unw_init_remote(unw_cursor_t *, unw_addr_space_t, void *arg);

/* Moving */

/* Positive if it has moved to the caller. At the end of the stack it is 0, and so is UNW_REG_IP. */
#define unw_step UNW_OBJ(step)
int unw_step(unw_cursor_t *);

/* Goes on in the cursor's frame. On a local cursor it returns only to report an error. */
#define unw_resume UNW_OBJ(resume)
int unw_resume(unw_cursor_t *);

/* Each writes at most `size` addresses, from its caller's or the context's on, and returns how
   many. Signal-safe. */
int unw_backtrace(void **ips, int size);
int unw_backtrace2(void **ips, int size, unw_context_t *, int flags);

/* A procedure has one state, and applying it is a step. */
typedef int (*unw_reg_states_callback)(void *token, void *state, size_t state_size,
                                       unw_word_t start_ip, unw_word_t end_ip);
#define unw_reg_states_iterate UNW_OBJ(reg_states_iterate)
#define unw_apply_reg_state UNW_OBJ(apply_reg_state)
int unw_reg_states_iterate(unw_cursor_t *, unw_reg_states_callback, void *token);
int unw_apply_reg_state(unw_cursor_t *, void *state);

/* Registers */

/* One that cannot be known in this frame is UNW_EBADREG. Setting one writes to where it is kept. */
#define unw_get_reg UNW_OBJ(get_reg)
#define unw_set_reg UNW_OBJ(set_reg)
#define unw_get_fpreg UNW_OBJ(get_fpreg)
#define unw_set_fpreg UNW_OBJ(set_fpreg)
#define unw_get_save_loc UNW_OBJ(get_save_loc)
int unw_get_reg(unw_cursor_t *, unw_regnum_t, unw_word_t *);
int unw_set_reg(unw_cursor_t *, unw_regnum_t, unw_word_t);
int unw_get_fpreg(unw_cursor_t *, unw_regnum_t, unw_fpreg_t *);
int unw_set_fpreg(unw_cursor_t *, unw_regnum_t, unw_fpreg_t);
int unw_get_save_loc(unw_cursor_t *, unw_regnum_t, unw_save_loc_t *);

/* All three are signal-safe. */
#define unw_is_fpreg(number) unw_tdep_is_fpreg(number)
#define unw_tdep_is_fpreg UNW_ARCH_OBJ(is_fpreg)
#define unw_regname UNW_ARCH_OBJ(regname)
#define unw_strerror UNW_ARCH_OBJ(strerror)
int unw_tdep_is_fpreg(int);
const char *unw_regname(unw_regnum_t);
const char *unw_strerror(int code);

/* Procedures */

/* Positive for yes. The signal frame is the interrupted one on x86-64, and the trampoline on aarch64. */
#define unw_is_signal_frame UNW_OBJ(is_signal_frame)
#define unw_is_plt_entry UNW_OBJ(is_plt_entry)
int unw_is_signal_frame(unw_cursor_t *);
int unw_is_plt_entry(unw_cursor_t *);

/* A name that does not fit is cut off, with UNW_ENOMEM. `offset` may be null. It counts from the
   procedure's start, and for a file it is the address that addr2line takes. By an address, these
   are signal-safe in unw_local_addr_space. For a frame without tables, unw_get_proc_info gives the
   one byte at its instruction pointer. */
#define unw_get_proc_name UNW_OBJ(get_proc_name)
#define unw_get_proc_name_by_ip UNW_OBJ(get_proc_name_by_ip)
#define unw_get_elf_filename UNW_OBJ(get_elf_filename)
#define unw_get_elf_filename_by_ip UNW_OBJ(get_elf_filename_by_ip)
#define unw_get_proc_info UNW_OBJ(get_proc_info)
#define unw_get_proc_info_by_ip UNW_OBJ(get_proc_info_by_ip)
int unw_get_proc_name(unw_cursor_t *, char *name, size_t size, unw_word_t *offset);
int unw_get_proc_name_by_ip(unw_addr_space_t, unw_word_t ip, char *name, size_t size,
                            unw_word_t *offset, void *arg);
int unw_get_elf_filename(unw_cursor_t *, char *path, size_t size, unw_word_t *offset);
int unw_get_elf_filename_by_ip(unw_addr_space_t, unw_word_t ip, char *path, size_t size,
                               unw_word_t *offset, void *arg);
int unw_get_proc_info(unw_cursor_t *, unw_proc_info_t *);
int unw_get_proc_info_by_ip(unw_addr_space_t, unw_word_t ip, unw_proc_info_t *, void *arg);

/* For a find_proc_info accessor: searches the target's .eh_frame_hdr. Not signal-safe. */
#define unw_get_proc_info_in_range UNW_OBJ(get_proc_info_in_range)
int unw_get_proc_info_in_range(unw_word_t start_ip, unw_word_t end_ip, unw_word_t eh_frame_hdr,
                               unw_word_t eh_frame_hdr_size, unw_word_t exidx, unw_word_t exidx_size,
                               unw_addr_space_t, unw_word_t ip, unw_proc_info_t *,
                               int need_unwind_info, void *arg);

/* Address spaces */

#define unw_local_addr_space UNW_OBJ(local_addr_space)
extern unw_addr_space_t unw_local_addr_space;

/* Null unless the byte order is 0 or little-endian. Neither is signal-safe. */
#define unw_create_addr_space UNW_OBJ(create_addr_space)
#define unw_destroy_addr_space UNW_OBJ(destroy_addr_space)
unw_addr_space_t unw_create_addr_space(unw_accessors_t *, int byte_order);
void unw_destroy_addr_space(unw_addr_space_t);

/* The rest are signal-safe. A new space does not cache, and one that does must be flushed when code
   goes. The local one always caches, and never needs a flush. The last two have no effect,
   and a local cursor never calls an accessor. */
#define unw_get_accessors UNW_ARCH_OBJ(get_accessors)
#define unw_flush_cache UNW_ARCH_OBJ(flush_cache)
#define unw_set_caching_policy UNW_OBJ(set_caching_policy)
#define unw_set_cache_size UNW_OBJ(set_cache_size)
#define unw_set_iterate_phdr_function UNW_OBJ(set_iterate_phdr_function)
struct dl_phdr_info;
typedef int (*unw_iterate_phdr_callback_t)(struct dl_phdr_info *, size_t, void *);
typedef int (*unw_iterate_phdr_func_t)(unw_iterate_phdr_callback_t, void *);
unw_accessors_t *unw_get_accessors(unw_addr_space_t);
void unw_flush_cache(unw_addr_space_t, unw_word_t start, unw_word_t end);
int unw_set_caching_policy(unw_addr_space_t, unw_caching_policy_t);
int unw_set_cache_size(unw_addr_space_t, size_t, int flags);
void unw_set_iterate_phdr_function(unw_addr_space_t, unw_iterate_phdr_func_t);

#include "libunwind-dynamic.h"

#ifdef __cplusplus
}
#endif

#endif
