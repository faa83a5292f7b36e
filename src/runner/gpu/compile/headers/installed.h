// Starts a kernel that hipRTC compiles with the installed C++ library. ROCm 6's built-in header
// declares its own `std` and 64-bit integers, which clash with that library's. Macros have renamed
// them for the length of that header.
#undef std
#undef int64_t
#undef uint64_t

#if __has_include(<type_traits>) && __has_include(<stddef.h>)
#include <stddef.h>
#include <cstdint>
#include <type_traits>
#else
namespace std { using namespace hiprtc_std; }
typedef long long int64_t;
typedef unsigned long long uint64_t;
#endif

// The built-in header has the contents of these two, but not their guards.
#define HIP_INCLUDE_HIP_AMD_DETAIL_HOST_DEFINES_H
#define HIP_INCLUDE_HIP_AMD_DETAIL_HIP_VECTOR_TYPES_H
