/* The part of <libunwind.h> that describes generated code. */
#include "libunwind.h"
#if defined LIBUNWIND_H && !defined _U_QP_TRUE

/* With any of the three tables, code is walked by its FDEs. Otherwise it has its name, and is walked
   by its frame pointer: regions are not read. */
typedef enum {
    UNW_INFO_FORMAT_DYNAMIC, UNW_INFO_FORMAT_TABLE, UNW_INFO_FORMAT_REMOTE_TABLE,
    UNW_INFO_FORMAT_ARM_EXIDX, UNW_INFO_FORMAT_IP_OFFSET
} unw_dyn_info_format_t;

typedef enum {
    UNW_DYN_STOP, UNW_DYN_SAVE_REG, UNW_DYN_SPILL_FP_REL, UNW_DYN_SPILL_SP_REL, UNW_DYN_ADD,
    UNW_DYN_POP_FRAMES, UNW_DYN_LABEL_STATE, UNW_DYN_COPY_STATE, UNW_DYN_ALIAS
} unw_dyn_operation_t;

typedef struct unw_dyn_op {
    int8_t tag, qp;
    int16_t reg;
    int32_t when;
    unw_word_t val;
} unw_dyn_op_t;

typedef struct unw_dyn_region_info {
    struct unw_dyn_region_info *next;
    int32_t insn_count;
    uint32_t op_count;
    unw_dyn_op_t op[1];
} unw_dyn_region_info_t;

typedef struct unw_dyn_proc_info {
    unw_word_t name_ptr, handler;
    uint32_t flags;
    int32_t pad0;
    unw_dyn_region_info_t *regions;
} unw_dyn_proc_info_t;

/* A table has `table_len` pairs of 32-bit offsets from `segbase`, as in .eh_frame_hdr. */
typedef struct unw_dyn_table_info {
    unw_word_t name_ptr, segbase, table_len, *table_data;
} unw_dyn_table_info_t;
typedef struct unw_dyn_remote_table_info {
    unw_word_t name_ptr, segbase, table_len, table_data;
} unw_dyn_remote_table_info_t;

typedef struct unw_dyn_info {
    struct unw_dyn_info *next, *prev;
    unw_word_t start_ip, end_ip, gp;
    int32_t format, pad;
    unw_word_t load_offset;
    union {
        unw_dyn_proc_info_t pi;
        unw_dyn_table_info_t ti;
        unw_dyn_remote_table_info_t rti;
    } u;
} unw_dyn_info_t;

typedef struct unw_dyn_info_list {
    uint32_t version, generation;
    unw_dyn_info_t *first;
} unw_dyn_info_list_t;

/* The name and the FDEs are copied. Neither is signal-safe, but walks may go on meanwhile. */
void _U_dyn_register(unw_dyn_info_t *);
void _U_dyn_cancel(unw_dyn_info_t *);

#define _U_QP_TRUE 0
#define _U_dyn_region_info_size(count) (offsetof(unw_dyn_region_info_t, op) + (count) * sizeof(unw_dyn_op_t))

static __inline__ unw_dyn_op_t _U_dyn_op(int tag, int qp, int when, int reg, unw_word_t val) {
    unw_dyn_op_t op = {(int8_t)tag, (int8_t)qp, (int16_t)reg, when, val};
    return op;
}
#define _U_dyn_op_save_reg(op, ...) (*(op) = _U_dyn_op(UNW_DYN_SAVE_REG, __VA_ARGS__))
#define _U_dyn_op_spill_fp_rel(op, ...) (*(op) = _U_dyn_op(UNW_DYN_SPILL_FP_REL, __VA_ARGS__))
#define _U_dyn_op_spill_sp_rel(op, ...) (*(op) = _U_dyn_op(UNW_DYN_SPILL_SP_REL, __VA_ARGS__))
#define _U_dyn_op_add(op, ...) (*(op) = _U_dyn_op(UNW_DYN_ADD, __VA_ARGS__))
#define _U_dyn_op_pop_frames(op, qp, when, count) (*(op) = _U_dyn_op(UNW_DYN_POP_FRAMES, qp, when, 0, count))
#define _U_dyn_op_alias(op, qp, when, address) (*(op) = _U_dyn_op(UNW_DYN_ALIAS, qp, when, 0, address))
#define _U_dyn_op_label_state(op, label) (*(op) = _U_dyn_op(UNW_DYN_LABEL_STATE, 0, -1, 0, label))
#define _U_dyn_op_copy_state(op, label) (*(op) = _U_dyn_op(UNW_DYN_COPY_STATE, 0, -1, 0, label))
#define _U_dyn_op_stop(op) (*(op) = _U_dyn_op(UNW_DYN_STOP, 0, -1, 0, 0))

#endif
