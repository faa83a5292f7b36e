// Stands in for <stddef.h>, <stdlib.h>, <stdio.h>, <string.h> and <sys/types.h>. Both compilers
// declare the functions that a kernel can call, such as printf and memcpy.
#ifndef NULL
#define NULL 0
#endif
#ifndef offsetof
#ifdef __clang__
#define offsetof(type, member) __builtin_offsetof(type, member)
#else
#define offsetof(type, member) ((size_t)__INTADDR__(&((type*)0)->member))
#endif
#endif

typedef unsigned short ushort;
typedef unsigned int uint;

namespace std {
using ::size_t; using ::ptrdiff_t; using ::abs; using ::memcpy; using ::memset; using ::printf;
typedef decltype(nullptr) nullptr_t;
}
