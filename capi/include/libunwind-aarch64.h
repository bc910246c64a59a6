/* The part of <libunwind.h> that is particular to aarch64. */
#include "libunwind.h"
#if defined LIBUNWIND_H && !defined UNW_TARGET

#define UNW_TARGET aarch64
#define UNW_TARGET_AARCH64 1
#define UNW_TDEP_CURSOR_LEN 250
#define UNW_TDEP_NUM_EH_REGS 4

typedef enum {
    UNW_AARCH64_X0, UNW_AARCH64_X1, UNW_AARCH64_X2, UNW_AARCH64_X3, UNW_AARCH64_X4,
    UNW_AARCH64_X5, UNW_AARCH64_X6, UNW_AARCH64_X7, UNW_AARCH64_X8, UNW_AARCH64_X9,
    UNW_AARCH64_X10, UNW_AARCH64_X11, UNW_AARCH64_X12, UNW_AARCH64_X13, UNW_AARCH64_X14,
    UNW_AARCH64_X15, UNW_AARCH64_X16, UNW_AARCH64_X17, UNW_AARCH64_X18, UNW_AARCH64_X19,
    UNW_AARCH64_X20, UNW_AARCH64_X21, UNW_AARCH64_X22, UNW_AARCH64_X23, UNW_AARCH64_X24,
    UNW_AARCH64_X25, UNW_AARCH64_X26, UNW_AARCH64_X27, UNW_AARCH64_X28, UNW_AARCH64_X29,
    UNW_AARCH64_X30, UNW_AARCH64_SP, UNW_AARCH64_PC, UNW_AARCH64_PSTATE,

    /* The length of an SVE vector, in words. An accessor is asked only if a frame needs it. */
    UNW_AARCH64_VG = 46,

    UNW_AARCH64_V0 = 64,
    UNW_AARCH64_V1, UNW_AARCH64_V2, UNW_AARCH64_V3, UNW_AARCH64_V4, UNW_AARCH64_V5,
    UNW_AARCH64_V6, UNW_AARCH64_V7, UNW_AARCH64_V8, UNW_AARCH64_V9, UNW_AARCH64_V10,
    UNW_AARCH64_V11, UNW_AARCH64_V12, UNW_AARCH64_V13, UNW_AARCH64_V14, UNW_AARCH64_V15,
    UNW_AARCH64_V16, UNW_AARCH64_V17, UNW_AARCH64_V18, UNW_AARCH64_V19, UNW_AARCH64_V20,
    UNW_AARCH64_V21, UNW_AARCH64_V22, UNW_AARCH64_V23, UNW_AARCH64_V24, UNW_AARCH64_V25,
    UNW_AARCH64_V26, UNW_AARCH64_V27, UNW_AARCH64_V28, UNW_AARCH64_V29, UNW_AARCH64_V30,
    UNW_AARCH64_V31, UNW_AARCH64_FPSR, UNW_AARCH64_FPCR,

    UNW_AARCH64_CFA = UNW_AARCH64_SP,
    /* To a cursor this number is the instruction pointer. To an accessor it is x30. */
    UNW_TDEP_IP = UNW_AARCH64_X30,
    UNW_TDEP_SP = UNW_AARCH64_SP,
    UNW_TDEP_EH = UNW_AARCH64_X0,
    UNW_TDEP_LAST_REG = UNW_AARCH64_FPCR
} aarch64_regnum_t;

/* The start of a ucontext_t, up to the end of its vector registers. */
struct unw_sigcontext {
    uint64_t fault_address, regs[31], sp, pc, pstate;
    uint8_t __reserved[528] __attribute__((aligned(16)));
};
typedef struct {
    unsigned long uc_flags;
    void *uc_link;
    stack_t uc_stack;
    sigset_t uc_sigmask;
    struct unw_sigcontext uc_mcontext;
} unw_tdep_context_t;

/* libunwind's member is an empty struct here, whose size differs between C and C++. */
#define UNW_TDEP_EXTRA

#endif
