/* Prints each size, offset and constant, for a comparison of two sets of headers. */

#include "check.h"

#define VALUE(expression) printf("%s %ld\n", #expression, (long)(expression));
#define TYPE(type) VALUE(sizeof(type)) VALUE(_Alignof(type))
#define FIELD(type, field) VALUE(offsetof(type, field)) VALUE(sizeof(((type *)0)->field))

int main(void) {
    TYPE(unw_cursor_t) TYPE(unw_context_t) TYPE(unw_fpreg_t) TYPE(unw_proc_info_t) TYPE(unw_save_loc_t)
    TYPE(unw_accessors_t) TYPE(unw_dyn_info_t) TYPE(unw_dyn_info_list_t) TYPE(unw_dyn_region_info_t)
    FIELD(unw_context_t, uc_stack) FIELD(unw_context_t, uc_sigmask) FIELD(unw_context_t, uc_mcontext)
    FIELD(unw_save_loc_t, type) FIELD(unw_save_loc_t, u.addr) FIELD(unw_save_loc_t, u.regnum)
#define F(field) FIELD(unw_proc_info_t, field)
    F(start_ip) F(end_ip) F(lsda) F(handler) F(gp) F(flags) F(format) F(unwind_info_size) F(unwind_info)
#undef F
#define F(field) FIELD(unw_accessors_t, field)
    F(find_proc_info) F(put_unwind_info) F(get_dyn_info_list_addr) F(access_mem) F(access_reg)
    F(access_fpreg) F(resume) F(get_proc_name)
#undef F
#define F(field) FIELD(unw_dyn_info_t, field)
    F(start_ip) F(end_ip) F(gp) F(format) F(load_offset) F(u.pi.name_ptr) F(u.pi.handler) F(u.pi.flags)
    F(u.pi.regions) F(u.ti.segbase) F(u.ti.table_len) F(u.ti.table_data) F(u.rti.table_data)
#undef F
#define F(field) FIELD(unw_dyn_region_info_t, field)
    F(insn_count) F(op_count) F(op[0].tag) F(op[0].qp) F(op[0].reg) F(op[0].when) F(op[0].val)
#ifdef __aarch64__
    FIELD(unw_context_t, uc_mcontext.regs) FIELD(unw_context_t, uc_mcontext.sp) FIELD(unw_context_t, uc_mcontext.pc)
#endif
    VALUE(UNW_VERSION) VALUE(UNW_NUM_EH_REGS) VALUE(_U_dyn_region_info_size(3))
    /* A VALUE for each enumerator that libunwind's headers have. */
#include "enumerators.h"
}
