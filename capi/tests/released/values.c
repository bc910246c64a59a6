/* Prints the value, under our headers, of each expression in values.h. */

#include <libunwind-coredump.h>
#include <libunwind-ptrace.h>
#include <libunwind.h>
#include <stdio.h>
#include <unwind-cursor.h>

#define VALUE(...) printf("value %s = %ld\n", #__VA_ARGS__, (long)(__VA_ARGS__));
#define field_size(type, field) sizeof(((type *)0)->field)

int main(void) {
#include "values.h"
}
