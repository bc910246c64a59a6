/* The part of <libunwind.h> that is particular to x86-64. */
#include "libunwind.h"
#if defined LIBUNWIND_H && !defined UNW_TARGET

#define UNW_TARGET x86_64
#define UNW_TARGET_X86_64 1
#define UNW_TDEP_CURSOR_LEN 127
#define UNW_TDEP_NUM_EH_REGS 2

typedef enum {
    UNW_X86_64_RAX, UNW_X86_64_RDX, UNW_X86_64_RCX, UNW_X86_64_RBX, UNW_X86_64_RSI,
    UNW_X86_64_RDI, UNW_X86_64_RBP, UNW_X86_64_RSP, UNW_X86_64_R8, UNW_X86_64_R9,
    UNW_X86_64_R10, UNW_X86_64_R11, UNW_X86_64_R12, UNW_X86_64_R13, UNW_X86_64_R14,
    UNW_X86_64_R15, UNW_X86_64_RIP, UNW_X86_64_CFA,

    UNW_TDEP_IP = UNW_X86_64_RIP,
    UNW_TDEP_SP = UNW_X86_64_RSP,
    UNW_TDEP_BP = UNW_X86_64_RBP,
    UNW_TDEP_EH = UNW_X86_64_RAX,
    UNW_TDEP_LAST_REG = UNW_X86_64_RIP
} x86_64_regnum_t;

typedef ucontext_t unw_tdep_context_t;
#define UNW_TDEP_EXTRA struct { char unused; } extra;

#endif
